import dataclasses
import inspect
import pickle
import re
import subprocess
import sys

import equinox as eqx
import flax.linen
import jax
import numpy as np
import pytest
from flax import nnx

import jaxpool
from jaxpool import nn

X = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)
KEY = jax.random.key(0)
LAYERS = [
    nn.MaxPool(2, 2, return_indices=True),
    nn.MaxUnpool(8),
    nn.AvgPool([3, 3], padding="same"),
    nn.GlobalMaxPool(),
]
REQUIRED = {"window_shape": 2, "output_shape": 2, "spatial_scales": (1,), "q": 0.3}


def by_functions(x):
    x = jaxpool.max_unpool(*jaxpool.max_pool(x, 2, 2, return_indices=True), 8)
    return jaxpool.global_max_pool(jaxpool.avg_pool(x, 3, padding="SAME"))


@pytest.mark.parametrize("name", nn.__all__)
def test_a_layer_is_its_function(name):
    function = getattr(jaxpool, re.sub(r"\B(?=[A-Z])", "_", name).lower())
    of_layer, of_function = (
        [p.replace(annotation=p.empty) for p in inspect.signature(f).parameters.values()]
        for f in (getattr(nn, name), function)
    )
    of_call = inspect.signature(getattr(nn, name).__call__).parameters
    wanted = [p for p in of_function[1:] if p.name not in of_call]
    assert set(of_layer) == set(wanted)
    positional = [p for p in wanted if p.kind != p.KEYWORD_ONLY]
    assert of_layer[: len(positional)] == positional

    options = {p.name: REQUIRED[p.name] for p in wanted if p.default is p.empty} | {"axes": (2, 3)}
    data = {
        "key": KEY,
        "indices": np.zeros(X.shape, int),
        "where": X > 0,
        "weights": abs(X),
        "p": 1.5,
        "boxes": X[:, 0, :4].mT,
    }
    data = {p.name: data[p.name] for p in of_function[1:] if p.name in of_call}
    layer = getattr(nn, name)(**options)
    x = [X] if "spatial_scales" in options else X
    found = jax.make_jaxpr(lambda x: layer(x, **data))(x)
    assert str(found) == str(jax.make_jaxpr(lambda x: function(x, **options, **data))(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MaxPool(2.5), "MaxPool: window_shape must be an integer"),
        (lambda: nn.MinPool((2, 2), (1, 1, 1)), "MinPool: strides must be"),
        (lambda: nn.SumPool(2, padding="full"), "SumPool: padding must be"),
        (lambda: nn.AvgPool(2, divisor_override=0), "AvgPool: divisor_override must be"),
        (lambda: nn.LpPool(2, p=-1), "LpPool: p must be above 0"),
        (lambda: nn.AdaptiveAvgPool((None, 0)), "AdaptiveAvgPool: output_shape must be"),
        (lambda: nn.GlobalMaxPool(axes="hw"), "GlobalMaxPool: axes must be"),
        (lambda: nn.GlobalAvgPool(keepdims=2), "GlobalAvgPool: keepdims must be"),
        (lambda: nn.MaxUnpool(4, backend="gpu"), "MaxUnpool: backend must be"),
    ],
)
def test_a_bad_argument_is_an_error_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_layers_are_plain_values():
    layer = nn.MaxPool(np.array([2, 3]), padding=[[0, 1], np.int8(1)])
    assert {layer} == {nn.MaxPool((2, 3), padding=((0, 1), 1)), pickle.loads(pickle.dumps(layer))}
    assert nn.MaxPool(2) != nn.MinPool(2)
    assert jax.tree.leaves(layer) == []
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.strides = 2


@pytest.mark.parametrize(
    "run",
    [
        lambda: nnx.jit(lambda model, x: model(x))(nnx.Sequential(*LAYERS), X),
        lambda: jax.jit(flax.linen.Sequential(LAYERS).apply)({}, X),
        lambda: jax.jit(lambda model, x: model(x, key=KEY))(eqx.nn.Sequential(LAYERS), X),
    ],
    ids=["nnx", "linen", "equinox"],
)
def test_in_sequential(run):
    np.testing.assert_allclose(run(), by_functions(X), rtol=1e-6)


def test_fractional_pooling_takes_the_framework_s_randomness():
    layer = nn.FractionalMaxPool(2, 5)
    for streams in ({"default": 1}, {"pooling": 1, "default": 2}):
        y = nnx.Sequential(layer)(X, rngs=nnx.Rngs(**streams))
        np.testing.assert_array_equal(y, layer(X, key=nnx.Rngs(1)()))
    y = eqx.nn.Sequential([layer])(X, key=KEY)
    np.testing.assert_array_equal(y, layer(X, key=jax.random.split(KEY, 1)[0]))
    with pytest.raises(TypeError, match="key must be one key"):
        layer(X)


def test_importing_loads_no_framework():
    loaded = "{'flax', 'equinox', 'torch'} & set(sys.modules)"
    code = f"import sys, jaxpool.nn, jaxpool.compat.torch; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
