"""The CPU's window statistics on arrays of many tiles, by each method and instruction set."""

import functools
import re

import jax
import numpy as np
import pytest
import scipy.ndimage
from programs import compiled
from test_handlers import Call, X, Y

import jaxpool
from jaxpool._backends import extension

pytestmark = pytest.mark.cpu

SCIPY_MODES = {"wrap": "wrap", "reflect": "mirror", "symmetric": "reflect", "edge": "nearest"}


def on_each_instruction_set(function, *args):
    executable, best = compiled(function, *args), extension.cpu.instruction_set()
    try:
        for name in extension.cpu.instruction_sets():
            extension.cpu.use_instruction_set(name)
            yield jax.device_get(executable(*args))
    finally:
        extension.cpu.use_instruction_set(best)


def require_plan(function, x, method):
    plan = jaxpool.explain(function, x, details=True)
    assert int(re.search(method + r" on a canvas, (\d+) task", plan)[1]) > 1, plan


def with_gradient(pool):
    def both(x, dy):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(dy)

    return both


@pytest.mark.parametrize(
    ("shape", "window", "mode"),
    [
        ((300, 701, 1), (11, 5), "reflect"),
        ((150, 130, 3), (35, 41), "symmetric"),
        ((2, 50_001, 1), (2, 70), "edge"),
        ((40, 33, 130), (3, 3), "wrap"),
    ],
)
def test_weighted_sums_and_variances(shape, window, mode):
    rng = np.random.default_rng(0)
    x, dy = rng.normal(size=(2, *shape)).astype(np.float32)
    weights = [own / own.sum() for own in map(rng.random, window)]
    options = {"axes": (0, 1), "padding_mode": mode, "backend": "native"}
    options |= {"window_shape": window, "padding": "SAME_LOWER"}

    def mean(z, weights):
        for axis, own in enumerate(weights):
            z = scipy.ndimage.correlate1d(np.float64(z), own, axis, mode=SCIPY_MODES[mode])
        return z

    box = [np.full(n, 1 / n) for n in window]
    along = rng.normal(size=shape)
    for pool, value, tangent in (
        (
            functools.partial(jaxpool.avg_pool, window_weights=weights, **options),
            mean(x, weights),
            mean(along, weights),
        ),
        (
            functools.partial(jaxpool.var_pool, **options),
            mean(x * np.float64(x), box) - mean(x, box) ** 2,
            2 * (mean(x * along, box) - mean(x, box) * mean(along, box)),
        ),
    ):
        require_plan(pool, x, "folds")
        for y, dx in on_each_instruction_set(with_gradient(pool), x, dy):
            np.testing.assert_allclose(y, value, 1e-5, 1e-6)
            np.testing.assert_allclose(np.vdot(dx, along), np.vdot(dy, tangent), 1e-5, 1e-4)


@pytest.mark.parametrize(
    ("shape", "window", "dilation", "dtype"),
    [((1, 200_003, 1), 1000, 1, "f4"), ((300, 90, 3), 7, 2, "f4"), ((2, 700, 37), 50, 1, "f8")],
)
@pytest.mark.parametrize("name", ["avg_pool", "std_pool"])
def test_rolling(name, shape, window, dilation, dtype):
    rng = np.random.default_rng(0)
    x, dy, along = (rng.normal(size=shape).astype(dtype) for _ in range(3))
    x, valid, least = 290 + x / 20, rng.random(shape) < 0.8, window // 2
    options = {"dilation": dilation, "axes": 1, "where": valid, "min_count": least}
    pool = functools.partial(
        getattr(jaxpool, name), window_shape=window, padding="CAUSAL", backend="native", **options
    )

    def total(z):
        running = np.pad(valid * np.float64(z), [(0, 0), (window * dilation, 0), (0, 0)])
        for phase in range(dilation):
            running[:, phase::dilation] = running[:, phase::dilation].cumsum(1)
        return running[:, window * dilation :] - running[:, : shape[1]]

    counts, near = np.where(total(1) >= least, total(1), np.nan), np.float64(x) - 290
    mean, slope = total(near) / counts, total(along) / counts
    value, tangent = 290 + mean, slope
    if name == "std_pool":
        value = np.sqrt(total(near**2) / counts - mean**2)
        tangent = (total(near * along) / counts - mean * slope) / value
    with jax.enable_x64(dtype == "f8"):
        require_plan(pool, x, "rolling")
        for y, dx in on_each_instruction_set(with_gradient(pool), np.where(valid, x, np.nan), dy):
            np.testing.assert_allclose(y, value, 1e-5 if name == "std_pool" else 1e-6)
            np.testing.assert_allclose(
                np.vdot(dx, np.float64(along)), np.nansum(dy * tangent), 1e-4
            )


def test_a_long_weighted_sum_is_accurate():
    pool = functools.partial(jaxpool.sum_pool, axes=0, window_weights=np.full(10**5, 0.1))
    for y in on_each_instruction_set(lambda x: pool(x, 10**5), np.ones(10**5 + 40, np.float32)):
        np.testing.assert_allclose(y, 1e4, 2e-6)


@pytest.mark.parametrize(
    ("shape", "window", "dtype", "method"),
    [
        ((303, 151, 1), (3, 3), "float32", "median network"),
        ((123, 99, 3), (5, 5), "float32", "median network"),
        ((401, 333, 1), (3, 3), "uint8", "median network"),
        ((55, 37, 70), (5, 5), "uint8", "median network"),
        ((190, 130, 1), (3, 5), "int32", "sorting network"),
        ((120, 130, 1), (5, 3), "float64", "sorting network"),
        ((90, 70, 2), (13, 11), "float32", "sliding ranks"),
        ((70, 80, 1), (17, 17), "uint8", "sliding ranks"),
        ((4000, 1, 1), (261, 1), "float64", "sliding ranks"),
        ((1, 3000, 1), (1, 131), "int32", "sliding ranks"),
    ],
)
def test_medians(shape, window, dtype, method):
    """The border is that of constant padding, so its counts vary."""
    rng = np.random.default_rng(0)
    x = (rng.integers(-100, 100, shape) / (1 if "int" in dtype else 3)).astype(dtype)
    options = {"method": "lower", "axes": (0, 1), "backend": "native"}
    pool = functools.partial(jaxpool.median_pool, window_shape=window, padding="SAME", **options)

    margins = [(n // 2, n // 2) for n in window] + [(0, 0)]
    windows, places = (
        np.lib.stride_tricks.sliding_window_view(
            np.pad(np.float64(z), margins, constant_values=np.inf), window, (0, 1)
        ).reshape(*shape, -1)
        for z in (x, np.arange(x.size).reshape(shape))
    )
    ranks = (np.isfinite(windows).sum(-1, keepdims=True) - 1) // 2
    medians = np.take_along_axis(np.sort(windows), ranks, -1)
    winners = np.take_along_axis(places, (windows == medians).argmax(-1, keepdims=True), -1)
    dy = rng.integers(1, 9, shape).astype(dtype)
    expected = [
        medians[..., 0],
        np.bincount(np.int64(winners).ravel(), dy.ravel(), x.size).reshape(shape),
    ]

    with jax.enable_x64(dtype == "float64"):
        require_plan(pool, x, method)
        program = with_gradient(pool) if "float" in dtype else lambda x, _: [pool(x)]
        for results in on_each_instruction_set(program, x, dy):
            for found, wanted in zip(results, expected, strict=False):
                np.testing.assert_array_equal(found, wanted)


ATTRIBUTES = {
    "first_axis": np.int64(1),
    "axes": np.array([7, 4, 3, 2, 1, 1, 1, 0, 6, 3, 2, 2, 1, 0, 0, 0], np.int64),
    "modes": np.array([2, 0], np.int64),
}
x, y, mask, taps = (X, "float32"), (Y, "float32"), (X, "uint8"), (Y, "uint8")
SUM = Call("weighted_sum", [x], [y], ATTRIBUTES | {"weights": np.ones(5), "counted": np.int64(2)})
SELECT = Call("select", [x, mask], [y], ATTRIBUTES | {"q": 0.5, "roundings": np.zeros(1, np.int64)})
PUT = Call("put", [y, taps], [x], ATTRIBUTES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (SUM.changed(weights=np.ones(4)), "a weight for each tap"),
        (SUM.changed(weights=np.ones(6)), "a weight for each tap"),
        (SUM.changed(modes=np.array([5, 0])), "a padding mode must be"),
        (SUM.changed(modes=np.array([1])), "a mode for each pooled axis"),
        (SUM._replace(operands=[x, mask]), "the number of operands"),
        (SUM.with_field(0, 8), "must have size 8"),
        (SELECT.changed(q=np.nan), "q must be from 0 to 1"),
        (SELECT.changed(finds_taps=True), "the number of results"),
        (SELECT.changed(footprint=np.zeros(6, np.uint8)), "not all 0"),
        (SELECT._replace(operands=[x, taps]), "the shape of the pool's input"),
        (PUT._replace(operands=[y, (Y, "int32")]), "taps must be the narrowest"),
    ],
)
def test_a_handler_refuses_an_unsound_call(call, message):
    with pytest.raises(Exception, match=message):
        call()


def test_a_tap_outside_the_window_moves_nothing():
    ones, outside = np.ones(Y, np.float32), np.full(Y, 6, np.uint8)
    for target, shapes in {"put": (Y, X), "take": (X, Y)}.items():
        call = jax.ffi.ffi_call(f"jaxpool_{target}", jax.ShapeDtypeStruct(shapes[1], np.float32))
        assert not call(np.ones(shapes[0], ones.dtype), outside, **ATTRIBUTES).any()
