"""`jaxpool.compat.torchvision` against torchvision's results, both stored and live."""

import inspect

import jax
import numpy as np
import pytest
import torchvision_record as record
from programs import assert_same, run

from jaxpool.compat import torchvision as ours

X, BOXES, _ = record.inputs(0)


def by_jaxpool(seed):
    def every_call(x, boxes, numbers):
        for name, arguments in record.CALLS:
            y, pull_back = jax.vjp(lambda x, n=name, a=arguments: getattr(ours, n)(x, boxes, *a), x)
            yield from (y, *pull_back(numbers[: y.size].reshape(y.shape)))

    return run(lambda *arrays: list(every_call(*arrays)), *record.inputs(seed))


def test_stored_results(backend, monkeypatch):
    monkeypatch.setenv("JAXPOOL_BACKEND", backend)
    assert_same(by_jaxpool(0), list(np.load(record.STORED).values()), 2e-5)


@pytest.mark.torchvision
@pytest.mark.parametrize("seed", range(20))
def test_live_results(seed):
    assert_same(by_jaxpool(seed), list(record.by_torchvision(seed)), 2e-5)


@pytest.mark.torchvision
@pytest.mark.parametrize("name", ours.__all__)
def test_signatures(name):
    import torchvision

    found, expected = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (ours, torchvision.ops)
    )
    assert found == expected


@pytest.mark.torchvision
def test_levels_are_those_of_multiscale_roi_align():
    import torch
    import torchvision

    import jaxpool

    random = np.random.default_rng(0)
    levels = [
        random.normal(size=(2, 3, 512 // s, 512 // s)).astype(np.float32) for s in (4, 8, 16, 32)
    ]
    boxes = np.float32(np.sort(random.uniform(0, 512, (2, 200, 2, 2)), 2).reshape(2, 200, 4))
    boxes[0, :3] = [[0, 0, side, side] for side in (112, 224, 448)]
    features = dict(zip("abcd", map(torch.tensor, levels), strict=True))
    pool = torchvision.ops.MultiScaleRoIAlign(list(features), 7, 2)
    wanted = pool(features, list(torch.tensor(boxes)), [(512, 512)] * 2).numpy()
    options = {"spatial_scales": 0.5 ** np.arange(2, 6), "sampling_ratio": 2, "aligned": False}
    found = jaxpool.multiscale_roi_align(levels, boxes, 7, axes=(2, 3), **options)
    assert_same(found.reshape(wanted.shape), wanted, 1e-4)


@pytest.mark.parametrize("pool", [ours.roi_align, ours.roi_pool])
def test_box_forms_and_image_numbers_out_of_range(backend, monkeypatch, pool):
    monkeypatch.setenv("JAXPOOL_BACKEND", backend)
    table = BOXES[np.argsort(BOXES[:, 0])]
    strays = np.float32([[number, 1, 1, 5, 5] for number in (-1, 2, 1e20, np.nan, -np.inf)])
    lists = [table[table[:, 0] == image, 1:] for image in (0, 1)] + [strays[:, 1:]]
    y, pull_back = jax.vjp(lambda x: pool(x, np.concatenate([table, strays]).tolist(), 2), X)
    np.testing.assert_array_equal(y, pool(X, lists, 2))
    assert y[:40].any()
    assert not y[40:].any()
    assert not pull_back(np.ones_like(y) * (np.arange(45) >= 40)[:, None, None, None])[0].any()
    assert pool(X, [], 2).shape == pool(X, np.zeros((0, 5)), 2).shape == (0, 2, 2, 2)
    assert not pool(X[:0], strays, 2).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0], BOXES, 2), r"input must be of shape \(N, C, H, W\)"),
        ((X, BOXES[:, 1:], 2), r"boxes must be of shape \(K, 5\)"),
        ((X, [BOXES], 2), r"boxes must be of shape \(K, 5\)"),
        ((X, BOXES, 0), "output_size must be at least 1"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(ValueError, match=f"roi_pool: {message}"):
        ours.roi_pool(*arguments)
