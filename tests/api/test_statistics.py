"""The cases of window statistics on which other libraries have failed, and the arguments."""

import functools

import bottleneck
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import jet
from numpy.lib.stride_tricks import sliding_window_view
from programs import assert_same, lowered_for, run, targets

import jaxpool
from jaxpool import nn

pytestmark = pytest.mark.cpu

RNG = np.random.default_rng(0)
NAN, INF = np.nan, np.inf


def series(name, x, *args, **options):
    pool = functools.partial(getattr(jaxpool, name), axes=0, **options)
    return run(lambda x: pool(x, *args), np.float32(x))


def slopes(name, x, *args, **options):
    pool = functools.partial(getattr(jaxpool, name), axes=0, **options)
    return run(jax.grad(lambda x: jnp.nansum(pool(x, *args))), np.float32(x))


def equal(found, expected, tolerance=0):
    np.testing.assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [("mean", {}), ("sum", {}), ("max", {}), ("min", {}), ("median", {}), ("std", {"ddof": 1})],
)
def test_a_rolling_statistic_is_bottlenecks(name, options, backend):
    x = RNG.normal(size=(3, 300)).astype(np.float32)
    x[RNG.random(x.shape) < 0.3] = NAN
    pool = getattr(jaxpool, name.replace("mean", "avg") + "_pool")
    options = options | {"min_count": 25}
    found = run(
        lambda x: pool(x, 40, 1, "CAUSAL", axes=1, where=x == x, backend=backend, **options), x
    )
    expected = getattr(bottleneck, f"move_{name}")(np.float64(x), 40, **options)
    assert_same(found, np.float32(expected), 1e-5)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("avg", [NAN, 2, 4]),
        ("median", [NAN, 2, 3]),
        ("var", [NAN, 1, 26 / 3]),
        ("min", [NAN, 1, 1]),
    ],
)
def test_a_window_longer_than_the_series(name, expected, backend):
    found = series(f"{name}_pool", [1, 3, 8], 50, 1, "CAUSAL", min_count=2, backend=backend)
    equal(found, expected, 1e-6)


@pytest.mark.parametrize("weights", [None, jaxpool.gaussian_weights(1.0, 7)], ids=["box", "gauss"])
def test_a_large_mean_costs_a_variance_no_digits(weights, backend):
    x = (290 + 0.05 * RNG.normal(size=(24, 24))).astype(np.float32)
    taps = np.full((7, 7), 1 / 49) if weights is None else np.outer(weights, weights)

    def in_float64(x):
        windows = x[
            (np.arange(18)[:, None] + np.arange(7))[:, None, :, None],
            np.arange(18)[:, None, None] + np.arange(7),
        ]
        means = (windows * taps).sum((2, 3), keepdims=True)
        return ((windows - means) ** 2 * taps).sum((2, 3))

    def with_slopes(pool):
        return lambda x: (pool(x), jax.grad(lambda x: pool(x).sum())(x))

    with jax.enable_x64():
        y, dx = run(with_slopes(in_float64), np.float64(x))
    options = {"axes": (0, 1), "window_weights": weights, "backend": backend}
    found = run(with_slopes(lambda x: jaxpool.var_pool(x, 7, **options)), x)
    equal(found[0], y, 1e-5)
    np.testing.assert_allclose(found[1], dx, atol=1e-5 * np.abs(dx).max())


@pytest.mark.parametrize("name", ["var_pool", "std_pool", "median_pool", "avg_pool"])
def test_a_spike_affects_only_its_own_windows(name, backend):
    x = RNG.normal(size=(100, 4))
    spiked = x.copy()
    spiked[40] = 1e15, 3e38, INF, NAN
    options = {"where": np.ones(x.shape, bool), "min_count": 1, "backend": backend}
    y, expected = (series(name, own, 20, **options) for own in (spiked, x))
    equal(np.delete(y, range(21, 41), 0), np.delete(expected, range(21, 41), 0))
    assert np.isnan(y[21:41, 3]).all()


@pytest.mark.parametrize("name", ["var_pool", "std_pool"])
def test_a_flat_window_gives_0_and_no_gradient(name, backend):
    x = np.repeat([290.1, 0.3], 40)
    y, dx = (f(name, x, 19, backend=backend) for f in (series, slopes))
    assert not y[:22].any() and not y[40:].any() and y[22:40].all()
    assert not dx[:22].any() and not dx[58:].any() and np.isfinite(dx).all()


def test_a_flat_window_still_has_a_curvature(backend):
    hessian = jax.hessian(lambda x: jaxpool.var_pool(x, 4, axes=0, backend=backend)[0])
    equal(run(hessian, np.ones(4, np.float32)), (np.eye(4) - 1 / 4) / 2, 1e-6)


def test_jet(backend):
    x, *terms = RNG.normal(size=(4, 6)).astype(np.float32)

    def by_hand(x):
        windows = jnp.stack([x[:-2], x[1:-1], x[2:]])
        return jnp.sqrt(((windows - windows.mean(0)) ** 2).mean(0))

    found = run(
        lambda x: jet.jet(
            lambda x: jaxpool.std_pool(x, 3, axes=0, backend=backend), (x,), (terms,)
        ),
        x,
    )
    assert_same(found, run(lambda x: jet.jet(by_hand, (x,), (terms,)), x), 1e-3)


@pytest.mark.parametrize("window", [(3, 3), (5, 5), (2, 4), (13, 11)])
def test_a_nan_at_each_position_of_a_median(window, backend):
    taps = window[0] * window[1]
    x = np.where(np.eye(taps), NAN, RNG.normal(size=(taps, taps))).reshape(taps, *window)

    def program(x):
        y, pull_back = jax.vjp(
            lambda x: jaxpool.median_pool(x, window, axes=(1, 2), backend=backend), x
        )
        return y, *pull_back(jnp.ones_like(y))

    y, dx = run(program, np.float32(x))
    assert np.isnan(y).all()
    equal(dx, np.isnan(x))


def test_a_count_is_right_where_positions_near_the_limit_of_int32():
    x = np.float32([1, 2, 3])
    equal(jaxpool.max_pool(x, 3, 1, "CAUSAL", dilation=10**9, min_count=1, axes=0), x)


def test_medians_of_infinities_and_of_even_counts(backend):
    x = np.array([[1, 2, INF], [-INF, -INF, 0], [INF, INF, 1], [3e38, 3e38, 3e38]]).T
    equal(series("median_pool", x, 3, backend=backend), np.float32([[2, -INF, INF, 3e38]]))
    equal(series("median_pool", x, 2, 2, backend=backend), np.float32([[1.5, -INF, INF, 3e38]]))
    equal(slopes("median_pool", [4, 2, 2, 1, 4, 9], 6, backend=backend), [0.5, 0.5, 0, 0, 0, 0])


@pytest.mark.parametrize("method", ["linear", "midpoint", "lower", "higher", "nearest"])
def test_a_quantile_is_numpys(method):
    x = RNG.integers(0, 256, 40, np.uint8)
    for q in (0.1, 0.25, 0.7):
        found = jaxpool.quantile_pool(x, 11, q=q, method=method, axes=0)
        equal(found, np.quantile(sliding_window_view(x, 11), q, 1, method=method), 1e-6)
        assert found.dtype == (np.float32 if method in ("linear", "midpoint") else np.uint8)


@pytest.mark.parametrize("name", ["avg_pool", "sum_pool", "var_pool"])
def test_what_has_a_weight_of_0_is_not_there(name, backend):
    pool = functools.partial(series, name, backend=backend)
    expected = {"avg_pool": 2, "sum_pool": 4, "var_pool": 1}[name]
    ways = ["window_weights"] if name == "var_pool" else ["window_weights", "weights"]
    for way in ways:
        equal(pool([1, NAN, 3], 3, **{way: [1, 0, 1]}), [expected])
        equal(pool([1, NAN, INF], 3, **{way: [0, 0, 0]}), [0])
        equal(slopes(name, [1, NAN, INF], 3, backend=backend, **{way: [0, 0, 0]}), [0, 0, 0])


def test_weights_of_elements_are_those_of_average_and_have_a_gradient(backend):
    x, weights = RNG.random((2, 2, 6, 4, 3), np.float32)
    weights = weights[:1, :, :1, :1]

    def with_slopes(pool):
        return run(jax.value_and_grad(lambda *args: (pool(*args) ** 2).sum(), (0, 1)), x, weights)

    def of_halves(x, weights):
        x, weights = (z.reshape(2, 2, 12, 3) for z in jnp.broadcast_arrays(x, weights))
        return jnp.average(x, 2, weights)

    found = with_slopes(
        lambda x, w: jaxpool.adaptive_avg_pool(x, (2, 1), weights=w, backend=backend)
    )
    assert_same(found, with_slopes(of_halves), 1e-5)
    found = jaxpool.global_avg_pool(x, weights=weights, backend=backend)
    equal(found, np.average(x, (1, 2), np.broadcast_to(weights, x.shape)), 1e-5)


def test_a_constant_field_stays_constant(backend):
    x, mask = np.full((1, 9, 9, 2), 7, np.float32), RNG.random((9, 9, 1)) < 0.8
    options = {"window_weights": jaxpool.gaussian_weights(1.0, 5), "backend": backend}
    for more in ({}, {"where": mask}, {"weights": mask * 0.3}):
        equal(jaxpool.avg_pool(x, 5, 1, "SAME", **options, **more), x, 1e-6)


@pytest.mark.parametrize(
    ("size", "weights"), [(1, [1]), (2, [1, 1]), (4, [1, 3, 3, 1]), (5, [1, 4, 6, 4, 1])]
)
def test_a_blur_is_binomial(size, weights):
    x = RNG.random(12, np.float32)
    padded = np.pad(x, ((size - 1) // 2, size // 2), "reflect")
    equal(series("blur_pool", x, size), np.correlate(padded, weights)[::2] / sum(weights), 1e-6)


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float16", "float8_e4m3fn", "uint8", "int16", "bool"]
)
def test_dtypes_are_those_of_an_average(dtype, backend):
    x = RNG.integers(0, 9, (2, 7, 7, 3)).astype(jnp.dtype(dtype))
    pools = jaxpool.blur_pool, jaxpool.std_pool, jaxpool.median_pool

    def program(x):
        return [pool(x, 2, 1, "SAME", backend=backend) for pool in pools]

    rounded = [y.astype(jnp.mean(x).dtype) for y in run(program, x.astype(np.float32))]
    assert_same(run(program, x), rounded)


def test_integer_and_complex_sums(backend):
    pool = functools.partial(jaxpool.sum_pool, window_shape=3, axes=0, backend=backend)
    assert_same(pool(np.uint8([255, 255, 3, 1]), window_weights=[1, 2, 1]), np.uint32([768, 262]))
    assert_same(pool(np.int32([2**25 + 1, 7, 0]), window_weights=[1, 0, -1]), np.int32([2**25 + 1]))
    assert_same(pool(np.int8([1, 2, 3]), weights=[100, 100, 1]), np.int32([303]))
    equal(pool(np.complex64([1j, 2, 3]), window_weights=[2, 1, 0]), [2 + 2j])


def test_weights_follow_the_order_of_the_axes_however_they_are_typed():
    x = RNG.random((4, 5), np.float32)
    expected = np.einsum("ijab,a,b->ij", sliding_window_view(x, (2, 3)), [1, 2], [3, 4, 5])
    for typed in (list, np.array, jnp.array):
        weights = typed([3, 4, 5]), typed([1, 2])
        equal(jaxpool.sum_pool(x, (3, 2), axes=(1, 0), window_weights=weights), expected, 1e-6)
        equal(nn.SumPool((3, 2), axes=(1, 0), window_weights=weights)(x), expected, 1e-6)


X = np.ones((1, 8, 8, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxpool.avg_pool(X, 3, window_weights=[1, 1]), "as long as the window"),
        (lambda: jaxpool.avg_pool(X, 2, window_weights=[1, -1]), "only sum_pool takes negative"),
        (lambda: jaxpool.avg_pool(X, 2, window_weights=[1, NAN]), "must be finite"),
        (
            lambda: jax.jit(lambda w: jaxpool.avg_pool(X, 2, window_weights=w))(X[0, 0, 0]),
            "convolution",
        ),
        (lambda: jaxpool.avg_pool(X, 2, weights=-X), "weights must be at least 0"),
        (lambda: jaxpool.avg_pool(X, 2, weights=np.ones(3)), "broadcasts"),
        (lambda: jaxpool.sum_pool(X > 0, 2, weights=X), "weights must be integers"),
        (lambda: jaxpool.sum_pool(X > 0, 2, window_weights=[0.5, 1]), "make `inputs` floats"),
        (lambda: jaxpool.max_pool(X > 0, 2, min_count=1), "has no NaN"),
        (lambda: jaxpool.max_pool(X, 2, min_count=1, return_indices=True), "with return_indices"),
        (lambda: jaxpool.avg_pool(X, 2, min_count=5), "at most the 4 elements"),
        (lambda: jaxpool.var_pool(X, 2, ddof=1, window_weights=[1, 1]), "0 with window_weights"),
        (lambda: jaxpool.var_pool(X * 1j, 2), "must be real"),
        (lambda: jaxpool.quantile_pool(X, 2, q=50), "from 0 to 1"),
        (lambda: jaxpool.median_pool(X, 2, method="mean"), "method must be one of"),
        (lambda: jaxpool.median_pool(X, 1025, 1, "SAME"), r"at most 2\^20 elements"),
        (lambda: jaxpool.std_pool(X, 10**6, 1, "SAME"), "the padded input"),
        (lambda: jaxpool.blur_pool(X, backend="cudnn"), "cuDNN has no such pool"),
        (lambda: jaxpool.gaussian_weights(1e9), r"within 2\^20 taps"),
        (lambda: nn.QuantilePool(3, q=2), "QuantilePool: q must be"),
        (lambda: nn.AvgPool(2, window_weights=[1, -1]), "AvgPool: window_weights must be"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("name", ["blur_pool", "std_pool", "median_pool"])
def test_on_an_accelerator_the_program_and_its_memory_follow_the_arrays(name):
    x = jax.ShapeDtypeStruct((1, 256, 256, 1), np.float32)

    def slope(window, backend="auto"):
        return jax.grad(
            lambda x: getattr(jaxpool, name)(x, window, 1, "SAME", backend=backend).sum()
        )

    assert not targets(lowered_for("tpu", slope(3), x))
    with pytest.raises(ValueError, match="on cpu alone"):
        lowered_for("cuda", slope(3, "native"), x)
    small, large = (jax.jit(slope(window, "xla")).lower(x) for window in (21, 101))
    assert large.as_text().count("\n") < 3 * small.as_text().count("\n")
    assert large.compile().memory_analysis().temp_size_in_bytes < 40 * 4 * 356**2
