"""`where` and `padding_mode` against the float64 reference, SciPy, Bottleneck and Flax."""

import functools

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import scipy.ndimage
from programs import assert_same, compiled, kernels, run, tied

import jaxpool
from jaxpool import _tuning
from jaxpool._core.windows import transforms
from jaxpool._core.windows.modes import strips

NAN, INF = np.nan, np.inf
MODES = ["wrap", "reflect", "symmetric", "edge"]
# For each: the function's name, its options, and the reference's.
POOLS = [
    ("max", {"return_indices": True}, ("max", 1)),
    ("min", {}, ("min", 1)),
    ("sum", {}, ("sum", 1)),
    ("avg", {"count_include_pad": True}, ("sum", "padded")),
    ("avg", {"count_include_pad": False}, ("sum", "real")),
    ("avg", {"divisor_override": 4}, ("sum", 4)),
]


def check(calls, x, mask, dims, axes):
    """Each call's values, indices, gradient and tangent, in one program."""
    shape = reference.windowed_sum(np.zeros(x.shape), dims, axes).shape
    dx, dy = tied(*x.shape, dtype=x.dtype, seed=1), tied(*shape, dtype=x.dtype, seed=2)

    def differentiate(call, x, mask):
        def values(x):
            results = jax.tree.leaves(call(x, where=mask))
            return results[0], results[1:]

        y, pull_back, indices = jax.vjp(values, x, has_aux=True)
        tangent = jax.jvp(values, (x,), (dx,), has_aux=True)[1]
        return values(x)[0], y, indices, *pull_back(dy), tangent

    found = run(lambda *args: [differentiate(call, *args) for call, _ in calls], x, mask)
    tolerance = max(float(jnp.finfo(x.dtype).eps) / 2 * 1.01, 2e-6)
    close = functools.partial(np.testing.assert_allclose, rtol=tolerance, atol=1e-5)
    valid = True if mask is None else mask
    for (_, (op, divisor)), (plain, y, indices, gradient, tangent) in zip(
        calls, found, strict=True
    ):
        values, winners, pull_back = reference.masked_pool(op, x, valid, dims, axes, divisor)
        assert plain.dtype == y.dtype == x.dtype
        close(plain.astype(float), values, err_msg=op)
        close(y.astype(float), values, err_msg=op)
        close(gradient.astype(float), pull_back(dy), err_msg=op)
        for own in indices:
            np.testing.assert_array_equal(own, winners)
        if op == "sum":
            wanted = reference.masked_pool(op, dx, valid, dims, axes, divisor)[0]
        else:
            wanted = reference.take(dx, winners, dims)
        close(tangent.astype(float), wanted, err_msg=op)


def check_sliding(backend, x, mask, dims, windows, ceil_mode=False, pools=POOLS):
    """`windows` has, for each axis: mode, window, stride, padding and dilation."""
    axes = [
        reference.padded_with(mode, x.shape[dim], *rest, ceil_mode)
        for dim, (mode, *rest) in zip(dims, windows, strict=True)
    ]
    names = "padding_mode", "window_shape", "strides", "padding", "dilation"
    common = dict(zip(names, zip(*windows, strict=True), strict=True))
    common |= {"ceil_mode": ceil_mode, "axes": dims, "backend": backend}
    calls = [
        (functools.partial(getattr(jaxpool, f"{name}_pool"), **options, **common), wanted)
        for name, options, wanted in pools
    ]
    check(calls, x, mask, dims, axes)


def masked_data(shape, mask_shape, dtype=np.float32):
    """Ties, valid infinities, windows with nothing valid, and NaN or infinity under the mask."""
    random = np.random.default_rng(0)
    mask = random.random(mask_shape) < 0.6
    mask.flat[: mask.size // 4] = False
    x = tied(*shape, dtype=dtype)
    x[random.random(shape) < 0.1] = -INF
    x[random.random(shape) < 0.01] = NAN
    hidden = random.choice([NAN, INF, -INF, 100], shape).astype(dtype)
    return np.where(mask, x, hidden), mask


@pytest.mark.parametrize(
    ("shape", "mask_shape", "dims", "dtype"),
    [
        ((2, 7, 8, 19), (2, 7, 8, 1), (1, 2), "float32"),
        ((2, 19, 7, 8), (2, 1, 7, 8), (2, 3), "bfloat16"),
        ((2, 7, 3, 8), (7, 3, 1), (1, 3), "float32"),
    ],
)
def test_masks_on_sliding_windows(backend, shape, mask_shape, dims, dtype):
    windows = [("constant", 3, 2, (1, 1), 1), ("constant", 2, 2, (3, 0), 2)]
    x, mask = masked_data(shape, mask_shape, jnp.dtype(dtype))
    check_sliding(backend, x, mask, dims, windows, ceil_mode=True)


@pytest.mark.parametrize("mask_shape", [(3, 9, 7, 1), (3, 9, 7, 5)])
def test_masks_on_bins(backend, mask_shape):
    x, mask = masked_data((3, 9, 7, 5), mask_shape)
    mask[1] = False
    for kind, out, options in (
        ("adaptive", (4, 9), {"output_shape": (4, 9)}),
        ("global", (1, 1), {"keepdims": True}),
    ):
        calls = [
            (
                functools.partial(
                    getattr(jaxpool, f"{kind}_{name}_pool"), backend=backend, **options
                ),
                op,
            )
            for name, op in (("max", ("max", 1)), ("avg", ("sum", "real")))
        ]
        check(calls, x, mask, (1, 2), list(map(reference.bins, (9, 7), out)))


def test_masks_leave_the_dtype_alone(backend):
    x, mask = np.int8([-128, 5, 7, -128, 9, 9]), [0, 1, 0, 1, 0, 0]
    options = {"axes": 0, "backend": backend}
    for where in (mask, np.bool_(mask), jnp.array(mask, jnp.uint8)):
        y, indices = jaxpool.max_pool(x, 2, 2, where=where, return_indices=True, **options)
        assert (y.dtype, y.tolist(), indices.tolist()) == (np.int8, [5, -128, -128], [1, 3, -1])
    assert jaxpool.min_pool(x.astype(np.int16), 2, 2, where=mask, **options)[2] == 2**15 - 1
    assert jaxpool.max_pool(x > 0, 2, 2, where=mask, **options).tolist() == [True, False, False]
    assert jaxpool.sum_pool(x, 3, 3, where=mask, **options).tolist() == [5, -128]
    assert jaxpool.global_avg_pool(x * 1j, where=mask, **options) == -61.5j
    assert jaxpool.avg_pool(x, 2, 2, where=mask, activation="relu", **options).tolist() == [5, 0, 0]
    assert jaxpool.global_avg_pool(x, where=False, **options) == 0


def test_a_masked_float16_mean_has_no_sum_to_overflow(backend):
    x, mask = np.full((1, 300, 16), 60000, np.float16), np.arange(300)[:, None] % 3 > 0
    assert (jaxpool.global_avg_pool(x, axes=1, where=mask, backend=backend) == x[0, 0]).all()


def test_lp_pool(backend):
    x, mask = masked_data((2, 9, 3), (2, 9, 1))
    x[mask[..., 0]] = tied(mask.sum(), 3) * 1e30

    def ours(x):
        return jaxpool.lp_pool(
            x, (3,), 2, 2, p=3, padding_mode="reflect", where=mask, backend=backend
        )

    def composed(x):
        padded = jnp.pad(jnp.where(mask, x, 0), [(0, 0), (2, 2), (0, 0)], "reflect")
        return jaxpool.lp_pool(padded, (3,), 2, p=3, backend=backend)

    both = run(
        lambda x: [(f(x), jax.grad(lambda x, f=f: f(x).sum())(x)) for f in (ours, composed)], x
    )
    for found, wanted in zip(*both, strict=True):
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.cpu
def test_skipping_nan_as_bottleneck_does(backend):
    import bottleneck

    x = np.random.default_rng(0).normal(size=(3, 60)).astype(np.float32)
    x[np.random.default_rng(1).random(x.shape) < 0.5] = NAN
    options = {"padding": "CAUSAL", "axes": 1, "backend": backend}
    counts = jaxpool.sum_pool(~np.isnan(x), 5, **options)
    for ours, theirs in (
        (jaxpool.max_pool, bottleneck.move_max),
        (jaxpool.min_pool, bottleneck.move_min),
        (jaxpool.sum_pool, bottleneck.move_sum),
        (functools.partial(jaxpool.avg_pool, count_include_pad=False), bottleneck.move_mean),
    ):
        found = jnp.where(counts >= 2, ours(x, 5, where=~np.isnan(x), **options), NAN)
        np.testing.assert_allclose(found, theirs(x.astype(float), 5, min_count=2), atol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_modes_at_any_width(backend, mode):
    windows = [(mode, 2, 1, (2, 1), 1), (mode, 4, 3, (8, 7), 2), (mode, 2, 2, (-1, 2), 1)]
    check_sliding(backend, tied(2, 1, 3, 6), None, (1, 2, 3), windows, True, POOLS[::3])


def test_a_mode_for_each_axis_with_a_mask(backend):
    x, mask = masked_data((2, 7, 8, 3), (2, 7, 8, 1))
    windows = [("constant", 3, 2, (1, 1), 1), ("wrap", 3, 1, (2, 1), 1)]
    check_sliding(backend, x, mask, (1, 2), windows)


@pytest.mark.parametrize(
    ("windows", "channels", "dtype"),
    [
        ([("wrap", 3, 1, (1, 1), 1), ("reflect", 3, 2, (1, 1), 1)], (), "bfloat16"),
        ([("edge", 2, 1, (3, 0), 1), ("symmetric", 2, 1, (0, 4), 3)], (), "float32"),
        ([("constant", 3, 2, (1, 1), 1), ("wrap", 2, 3, (2, 2), 1)], (), "float32"),
        ([("reflect", 5, 1, (2, 2), 1), ("wrap", 7, 1, (3, 3), 1)], (32,), "float32"),
    ],
)
def test_large_arrays_redo_only_their_borders(backend, monkeypatch, windows, channels, dtype):
    monkeypatch.setattr(transforms, "has_loads", lambda _: False)  # as on a GPU
    monkeypatch.setattr(_tuning, "MIN_ELEMENTS_FOR_STRIPS", 0)
    suits, calls = strips._suits_strips, []
    monkeypatch.setattr(strips, "_suits_strips", lambda *a: calls.append(suits(*a)) or calls[-1])
    x = tied(2, 43, 61, *channels, dtype=jnp.dtype(dtype))
    check_sliding(backend, x, None, (1, 2), windows, pools=POOLS[::4])
    assert sum(calls) >= 6


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("shape", "mask_shape", "axes", "dtype"),
    [
        ((2, 70, 40, 64), (70, 40, 1), (1, 2), "bfloat16"),
        ((2, 40, 50, 60), (2, 1, 50, 60), (2, 3), "float32"),
    ],
)
@pytest.mark.cpu
def test_the_cpu_kernels_take_large_arrays_with_no_copy_of_them(shape, mask_shape, axes, dtype):
    x, mask = masked_data(shape, mask_shape, jnp.dtype(dtype))

    def pools(backend, x, mask):
        options = {"axes": axes, "where": mask, "backend": backend}
        modes = {"padding_mode": ("wrap", "reflect"), **options}
        results = []
        for pool in (
            lambda x: jaxpool.max_pool(x, 3, 2, 1, **modes),
            lambda x: jaxpool.avg_pool(x, 3, 1, 1, **modes),
            lambda x: jaxpool.global_avg_pool(x, **options),
        ):
            y, pull_back = jax.vjp(pool, x)
            results += [y, *pull_back(y)]
        return results

    executable = compiled(functools.partial(pools, "auto"), x, mask)
    assert {"extremum_offsets", "scatter", "spread"} < set(kernels(executable))
    assert executable.memory_analysis().temp_size_in_bytes < x.nbytes / 2
    wanted = run(functools.partial(pools, "xla"), x, mask)
    assert_same(executable(x, mask), wanted, 1e-5 if dtype == "float32" else 2**-7)


def test_modes_as_scipy_has_them(backend):
    x = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    for mode, theirs in zip(MODES, ["wrap", "mirror", "reflect", "nearest"], strict=True):
        options = {"padding": "SAME", "padding_mode": mode, "axes": (0, 1), "backend": backend}
        for pool, peer in (
            (jaxpool.max_pool, scipy.ndimage.maximum_filter),
            (jaxpool.avg_pool, scipy.ndimage.uniform_filter),
        ):
            found = run(lambda x, pool=pool, options=options: pool(x, (3, 11), **options), x)
            np.testing.assert_allclose(found, peer(x, (3, 11), mode=theirs), atol=1e-6)


@pytest.mark.parametrize("padding", ["CAUSAL", "CIRCULAR", "REFLECT"])
def test_the_paddings_of_flax_s_conv(padding):
    x = tied(2, 11, 1)
    conv = flax.linen.Conv(1, (4,), 2, padding, kernel_dilation=3, use_bias=False)
    wanted = conv.apply({"params": {"kernel": np.ones((4, 1, 1), np.float32)}}, x)
    np.testing.assert_array_equal(jaxpool.sum_pool(x, (4,), 2, padding.lower(), dilation=3), wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"where": np.ones((2, 8, 8), bool)},
            "where must be of a shape that broadcasts to that of inputs",
        ),
        ({"where": np.ones((1, 2, 8, 8, 3), bool)}, "where must be of a shape that broadcasts"),
        ({"where": "all"}, "where must be an array of numbers"),
        ({"where": True, "backend": "cudnn"}, "has no masks and no padding modes"),
        ({"padding": "CIRCULAR", "backend": "cudnn"}, "has no masks and no padding modes"),
        ({"padding_mode": "mirror"}, "padding_mode must be one of 'constant', 'wrap'"),
        ({"padding_mode": ["wrap"] * 3}, "padding_mode must be a name or one per pooled axis"),
        (
            {"padding": "CIRCULAR", "padding_mode": "edge"},
            "padding_mode must be left out or 'wrap'",
        ),
        ({"padding": 2**30, "strides": 2**30, "padding_mode": "wrap"}, "padding must be such"),
        (
            {"padding": 2**28, "strides": 2**30, "padding_mode": "wrap"},
            "padding must be such that the padded input",
        ),
        ({"inputs": np.ones((2, 0, 8, 3)), "padding": 2, "padding_mode": "edge"}, "non-empty"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=f"max_pool: .*{message}"):
        jaxpool.max_pool(**{"inputs": np.ones((2, 8, 8, 3)), "window_shape": 3} | arguments)
