"""The XLA path's own machinery. `test_kernels.py` holds its results against the reference."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from programs import assert_same, run, tied, with_derivatives

import jaxpool
from jaxpool._backends.xla import indexing, reductions, tables
from jaxpool._geometry import Axis, Geometry


def rows(runs):
    assert runs.length.max(initial=0) <= runs.longest
    return [
        list(range(first, first + length * runs.step, runs.step))
        for first, length in zip(runs.first, runs.length, strict=True)
    ]


def axes_and_windows():
    for size, out in itertools.product(range(1, 14), repeat=2):
        yield Axis.bins(size, out), reference.bins(size, out)
    pads = (-3, 0, 2, 9)
    for size, window, stride, dilation, low, high, ceil_mode in itertools.product(
        (1, 7, 12), (1, 2, 5), (1, 2, 4, 6), (1, 3, 4), pads, pads, (False, True)
    ):
        axis = Axis.sliding(size, window, stride, dilation, (low, high), ceil_mode)
        if axis.out > 0:
            yield axis, reference.sliding(size, window, stride, (low, high), dilation, ceil_mode)


def test_tables_list_every_member_and_owner():
    for axis, windows in axes_and_windows():
        assert rows(tables.members(axis)) == [window.real for window in windows], axis
        holders = [[o for o, w in enumerate(windows) if i in w.real] for i in range(axis.size)]
        assert rows(tables.owners(axis)) == holders, axis


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
@pytest.mark.parametrize("pool", [jaxpool.max_pool, jaxpool.avg_pool])
@pytest.mark.parametrize("padding", ["SAME", -1])
def test_program_size_does_not_depend_on_the_window(pool, padding, platform):
    def text(window):
        function = with_derivatives(lambda x: pool(x, window, 1, padding, backend="xla"))
        traced = jax.jit(function).trace(jax.ShapeDtypeStruct((1, 2000, 2000, 1), np.float32))
        return traced.lower(lowering_platforms=(platform,)).as_text()

    small, large = text(17), text(200)
    assert large.count("\n") == small.count("\n")
    assert len(large) < 1.05 * len(small)  # constants included


@pytest.mark.parametrize(
    "axes",
    [
        (Axis.sliding(9, 3, 2, 1, (1, 1)), Axis.sliding(8, 3, 2, 3, (4, -1), True)),
        (Axis.bins(9, 5), Axis.bins(8, 11)),
    ],
    ids=["sliding", "adaptive"],
)
def test_the_gradient_for_gpus_equals_the_plain_one(axes):
    geometry = Geometry((1, 2), axes)

    def both(x, dy):
        _, offsets = reductions.extremum_offsets(
            x, geometry=geometry, minimum=False, activation="relu"
        )
        scatters = indexing.scatter_in_order, indexing.scatter
        return [scatter(dy, offsets, geometry=geometry) for scatter in scatters]

    x = tied(2, 9, 8, 3)
    dy = tied(*geometry.out_shape(x.shape), seed=1)
    dy[0, 2, 2] = np.inf
    assert_same(*run(both, x, dy))


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.bfloat16, np.int8, np.uint16])
def test_empty_windows_of_narrow_types_with_wide_offsets(backend, dtype):
    x = np.zeros((1, 70_000, 1), dtype)
    x[0, 69_000] = 3

    def pool(x):
        options = {"return_indices": True, "backend": backend}
        return jaxpool.max_pool(x, 70_000, 70_000, [(70_000, 0)], **options)

    values, indices = run(pool, x)
    lowest = {jnp.float8_e4m3fn: -448, jnp.bfloat16: -np.inf, np.int8: -128, np.uint16: 0}[dtype]
    assert values.dtype == dtype
    assert values.ravel().tolist() == [lowest, 3]
    assert indices.ravel().tolist() == [-1, 69_000]
