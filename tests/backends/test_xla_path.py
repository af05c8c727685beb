"""The XLA path's own machinery. `test_kernels.py` holds its results against the reference."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from programs import assert_same, compiled, lowered_for, run, tied, with_derivatives

import jaxpool
from jaxpool._backends.xla import extrema, indexing, tables
from jaxpool._backends.xla.style import Style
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
        (Axis.sliding(9, 20, 1, 1, (19, 19)), Axis.bins(8, 150)),
    ],
    ids=["sliding", "adaptive", "in many windows"],
)
def test_the_gradient_for_gpus_equals_the_plain_one(axes):
    geometry = Geometry((1, 2), axes)

    def both(x, dy):
        options = {"geometry": geometry, "minimum": False, "activation": "relu"}
        _, offsets = extrema.extremum_offsets(x, **options, style=Style())
        styles = Style(on_cpu=False), Style(on_cpu=True)
        return [indexing.scatter(dy, offsets, geometry=geometry, style=style) for style in styles]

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
        return jaxpool.max_pool(x, (70_000,), 70_000, [(70_000, 0)], **options)

    values, indices = run(pool, x)
    lowest = {jnp.float8_e4m3fn: -448, jnp.bfloat16: -np.inf, np.int8: -128, np.uint16: 0}[dtype]
    assert values.dtype == dtype
    assert values.ravel().tolist() == [lowest, 3]
    assert indices.ravel().tolist() == [-1, 69_000]


@pytest.mark.parametrize(
    ("window", "stride"), [(2**20, 2**19), (2**20, 2**20), ((256, 256), (128, 128)), (1000, 999)]
)
def test_long_sums_are_accurate(window, stride):
    def pool(x):
        return jaxpool.avg_pool(x, window, stride, axes=range(x.ndim), backend="xla")

    x = np.full((512, 512) if isinstance(window, tuple) else 2**21, 0.1, np.float32)
    np.testing.assert_allclose(jax.jit(pool)(x), x.flat[0], 1e-5)


def test_a_long_sum_keeps_infinities_and_nan_in_their_windows():
    x = np.ones(3000, np.float32)
    x[[100, 1000, 1200, 2900]] = np.inf, -np.inf, np.inf, np.nan
    found, expected = (jaxpool.sum_pool(x, 300, 7, axes=0, backend=b) for b in ("xla", "native"))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("pool", [jaxpool.max_pool, jaxpool.sum_pool])
@pytest.mark.parametrize(("window", "stride", "dilation"), [(1002, 1, 1), (5000, 3, 2)])
def test_a_window_longer_than_its_series(pool, window, stride, dilation):
    def results(backend):
        options = {"dilation": dilation, "backend": backend}
        return with_derivatives(lambda x: pool(x, (window,), stride, "CAUSAL", **options))

    x = tied(8, 1000, 8)
    executable = compiled(results("xla"), x)
    assert executable.memory_analysis().temp_size_in_bytes < 12 * x.nbytes
    assert_same(executable(x), run(results("native"), x))


@pytest.mark.parametrize("size", [3, 41, 47, 55, 61, 82, 83, 97])
def test_the_mean_of_ones_is_one(backend, size):
    def means(x):
        options = {"count_include_pad": False, "axes": 1, "backend": backend}
        return [
            jaxpool.avg_pool(x, size, 1, "SAME", **options),
            jaxpool.avg_pool(x, size, size, **options),
            jaxpool.global_avg_pool(x[:, :size] * x[:, :size], axes=1, backend=backend),
        ]

    for mean in jax.jit(means)(np.ones((4, 3 * size, 64), np.float32)):
        np.testing.assert_array_equal(mean, 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("divisor", [1e-50, -1e50, 3e-39, 1e-310, 1e308])
def test_a_divisor_beyond_the_range_of_the_sums(backend, dtype, divisor):
    with jax.enable_x64(dtype == "float64"), np.errstate(over="ignore"):
        x = np.array([0, 2.0**-100, 2.0**100, np.inf], jnp.dtype(dtype))
        y = jaxpool.avg_pool(x, 1, axes=0, divisor_override=divisor, backend=backend)
        expected = (np.float64(x) / divisor).astype(x.dtype)
    limits = jnp.finfo(dtype)
    np.testing.assert_allclose(*np.float64([y, expected]), float(limits.eps), float(limits.tiny))


@pytest.mark.parametrize(
    ("window", "stride", "dilation"), [(10_000, 3, 1), (1000, 3, 2), (9, 7, 1)]
)
def test_the_gradient_of_an_average_needs_memory_like_its_array(window, stride, dilation):
    def total(x):
        return (
            jaxpool.avg_pool(x, window, stride, dilation=dilation, axes=0, backend="xla") ** 2
        ).sum()

    x = jax.ShapeDtypeStruct((10**6,), np.float32)
    assert compiled(jax.grad(total), x).memory_analysis().temp_size_in_bytes < 3 * 4 * x.size


@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_a_max_gradient_off_the_cpu_has_no_atomics_and_a_small_one_no_loop(platform):
    def text(window):
        slope = jax.grad(lambda x: jaxpool.max_pool(x, window, 2, 1, backend="xla").sum())
        return lowered_for(platform, slope, jax.ShapeDtypeStruct((2, 40, 40, 3), np.float32))

    assert "stablehlo.scatter" not in text(3) + text(17)
    assert "while" not in text(3)
