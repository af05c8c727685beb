"""Layers that users pickled with a release open in this one, and keep their meaning."""

import copy
import pathlib
import pickle

import jax
import numpy as np
import pytest
from programs import assert_same

from jaxpool import nn

KEY = jax.random.key(0)


def stored(release):
    return pickle.loads(
        pathlib.Path(__file__).with_name(release).joinpath("layers.pickle").read_bytes()
    )


def test_the_first_release():
    layers, calls, results = stored("release_1")
    assert len(layers) == 11
    for layer, call, expected in zip(layers, calls, results, strict=True):
        assert {layer} == {type(layer)(**vars(layer))}
        assert_same(layer(call, key=KEY), expected)


def test_the_first_release_on_sequences():
    layers, (x, *_), _ = stored("release_1")
    layer = next(layer for layer in layers if isinstance(layer, nn.GlobalAvgPool))
    assert_same(layer(x[:, 0]), x[:, 0].mean(1))


def test_the_second_release_on_images_and_sequences():
    calls, results = stored("release_2")
    assert len({type(layer) for layer, _, _ in calls}) == 15
    for (layer, x, options), expected in zip(calls, results, strict=True):
        assert_same(layer(x, key=KEY, **options), expected)


def test_storing_a_layer_again_changes_nothing():
    old = [layer for layer, _, _ in stored("release_2")[0]]
    assert pickle.loads(pickle.dumps(old)) == copy.deepcopy(old) == old
    assert b"_api" not in pickle.dumps(old)
    with pytest.raises(ValueError, match="a batch of sequences or one image"):
        pickle.loads(pickle.dumps(nn.MaxPool(2)))(np.ones((4, 4, 4)))
