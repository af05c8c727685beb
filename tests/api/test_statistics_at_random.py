"""Each window statistic, with its tangent and its gradient, on random geometries."""

import math
import os

import jax
import numpy as np
import pytest
import statistic_reference as reference
from programs import compiled

import jaxpool
from jaxpool._backends import extension

pytestmark = pytest.mark.cpu

MODES = ("constant", "constant", "constant", "wrap", "reflect", "symmetric", "edge")
METHODS = ("linear", "midpoint", "lower", "higher", "nearest")
FUNCTIONS = ("avg_pool", "sum_pool", "max_pool", "var_pool", "std_pool", "quantile_pool")
# The XLA path takes far longer to compile.
ROUNDS = int(os.getenv("JAXPOOL_TEST_ROUNDS", "1"))
SEEDS = {"native": 10 * ROUNDS, "xla": 2 * ROUNDS}


def random_axis(rng, longest_window):
    while True:
        window = int(rng.integers(1, longest_window + 1))
        size = int(rng.integers(1, 2 * longest_window + 4))
        stride, dilation = (int(rng.choice([1, 1, 1, 2, 3])) for _ in range(2))
        padding = tuple(int(rng.choice([0, window // 2, window - 1, window + 1, -1])) for _ in "lh")
        if size + sum(padding) > (window - 1) * dilation and size > -min(*padding, sum(padding)):
            return size, window, stride, padding, dilation, str(rng.choice(MODES))


def random_windows(rng):
    count = int(rng.integers(1, 4))
    axes = [
        random_axis(rng, rng.choice([[5, 70], [4, 12], [3, 4]][count - 1])) for _ in range(count)
    ]
    sizes, windows, strides, paddings, dilations, modes = zip(*axes, strict=True)
    channels = [[], [1], [3], [17]][rng.integers(4 if count < 3 else 3)]
    ceil_mode, dims = bool(rng.integers(2)), tuple(range(1, 1 + count))
    lines = [reference.line(*axis[:5], ceil_mode, axis[5]) for axis in axes]
    options = {"strides": strides, "padding": paddings, "dilation": dilations, "axes": dims}
    options |= {"window_shape": windows, "padding_mode": modes, "ceil_mode": ceil_mode}
    return reference.Windows((2, *sizes, *channels), dims, lines), options


def random_call(rng, name, windows, options, x):
    """Adds to the options, and returns what they should give."""

    def sometimes(option, value):
        return options.setdefault(option, value) if rng.integers(2) else None

    def broadcastable():
        return [size if rng.integers(4) else 1 for size in windows.shape]

    mask = sometimes("where", rng.random(broadcastable()) < 0.7)
    x, weights = windows.of(x), windows.of(1 if mask is None else mask)
    min_count = sometimes("min_count", int(rng.integers(math.prod(options["window_shape"]) + 1)))
    taps = 1
    if name not in ("max_pool", "quantile_pool"):
        least = -2 if name == "sum_pool" else 0
        vectors = [rng.integers(least, 5, n) / 2 for n in options["window_shape"]]
        taps = windows.tap_weights(vectors) if sometimes("window_weights", vectors) else 1
    if name in ("avg_pool", "sum_pool") and not rng.integers(3):
        options["weights"] = rng.integers(4, size=broadcastable()).astype(np.float32)
        weights = weights * windows.of(options["weights"])
    weights = weights * taps

    match name:
        case "sum_pool":
            result = reference.weighted_sum(x, weights)
        case "avg_pool":
            options["count_include_pad"] = counts_padding = not rng.integers(3)
            divisors = (weights + counts_padding * windows.is_padding * taps).sum(1, keepdims=True)
            result = reference.weighted_sum(x, weights, divisors)
        case "max_pool":
            min_count = options["min_count"] = min_count or 1
            result = reference.extremum(x, weights, 1)
        case "quantile_pool":
            options |= {"q": rng.choice([0.5, 0.5, 0, 1, 0.3, 0.75]), "method": rng.choice(METHODS)}
            result = reference.quantile(x, weights, options["q"], options["method"])
        case _:
            options["ddof"] = 0 if "window_weights" in options else int(rng.integers(3))
            result = reference.variance(x, weights, options["ddof"], name == "std_pool")
    return reference.with_min_count(result, weights, min_count)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("backend", "seed"), [(backend, seed) for backend in SEEDS for seed in range(SEEDS[backend])]
)
def test_against_float64(name, backend, seed):
    rng = np.random.default_rng([seed, FUNCTIONS.index(name), backend == "xla"])
    windows, options = random_windows(rng)
    x, dx = rng.integers(-20, 20, (2, *windows.shape)).astype(np.float32) / 4  # with many ties
    y, slopes = random_call(rng, name, windows, options, x)
    y = windows.result(y)
    dy = rng.integers(-4, 5, y.shape).astype(np.float32)
    expected = y, windows.tangent(slopes, dx), windows.gradient(slopes, dy)
    x = np.where(options.get("where", True), x, np.float32(np.nan))

    def program(x, dx, dy):
        def pool(x):
            return getattr(jaxpool, name)(x, **options, backend=backend)

        return pool(x), jax.jvp(pool, (x,), (dx,))[1], *jax.vjp(pool, x)[1](dy)

    executable, best = compiled(program, x, dx, dy), extension.cpu.instruction_set()
    for isa in extension.cpu.instruction_sets() if backend == "native" else [best]:
        try:
            extension.cpu.use_instruction_set(isa)
            found = jax.device_get(executable(x, dx, dy))
        finally:
            extension.cpu.use_instruction_set(best)
        for a, b, what in zip(found, expected, ("value", "tangent", "gradient"), strict=True):
            scale = np.nan_to_num(np.abs(b)).max(initial=1)
            np.testing.assert_allclose(
                a, b, 1e-5, 1e-5 * scale, err_msg=f"{what}, {isa}: {options}"
            )
