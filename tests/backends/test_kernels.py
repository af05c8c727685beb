"""Every backend and instruction set against the reference and `lax`, on seeded geometries.

`native/` tries thousands more on the kernels alone; these go all the way from the public functions.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax import lax
from planning import plans
from programs import compiled

import jaxpool
from jaxpool._backends import extension

FLOATS = ["float32", "bfloat16", "float16", "float64", "float8_e4m3fn", "float8_e5m2"]
# Below, at and above the 4 to 32 lanes of every vector width.
CHANNELS = [1, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 70]


@st.composite
def pools(draw, plain=False):
    """A shape, its pooled axes, and a call's arguments. `lax` can take the `plain` ones."""
    rank = draw(st.sampled_from([2, 1, 3]))

    def per_axis(strategy):
        return draw(st.tuples(*[strategy] * rank))

    side = st.integers(0 if plain else -2, 4)
    options = {
        "window_shape": per_axis(st.sampled_from([3, 2, 1, 5, 9])),
        "strides": per_axis(st.sampled_from([1, 2, 3])),
        "padding": draw(st.sampled_from(["SAME", "VALID", "SAME_LOWER", None, None, None]))
        or per_axis(st.tuples(side, side)),
        "dilation": (1,) * rank if plain else per_axis(st.sampled_from([1, 1, 2, 3])),
        "ceil_mode": not plain and draw(st.booleans()),
    }
    sizes = per_axis(st.integers(3, {1: 70, 2: 20, 3: 9}[rank]))
    batch, channels = draw(st.sampled_from([2, 1, 5])), draw(st.sampled_from(CHANNELS))
    first = draw(st.sampled_from([1, 2]))
    shape = (batch, *sizes, channels) if first == 1 else (batch, channels, *sizes)
    dims = tuple(range(first, first + rank))
    padding = options["padding"]
    axes = [
        reference.sliding(
            sizes[i],
            options["window_shape"][i],
            options["strides"][i],
            padding if isinstance(padding, str) else padding[i],
            options["dilation"][i],
            options["ceil_mode"],
        )
        for i in range(rank)
    ]
    assume(all(axes))
    return shape, dims, axes, options | {"axes": dims}


def numbers(shape, dtype, seed, odd=()):
    """Quarters, so that they tie and add up exactly, with a few `odd` values among them."""
    random = np.random.default_rng(seed)
    values = random.integers(-6, 7, shape) / 4
    for value in odd:
        values[random.random(shape) < 0.02] = value
    return values.astype(jnp.dtype(dtype))


def on_each_instruction_set(function, *args):
    executable = compiled(function, *args)
    in_use = extension.cpu.instruction_set()
    uses_simd = jax.default_backend() == "cpu" and "jaxpool_" in executable.as_text()
    try:
        for name in extension.cpu.instruction_sets() if uses_simd else [in_use]:
            extension.cpu.use_instruction_set(name)
            yield jax.device_get(executable(*args))
    finally:
        extension.cpu.use_instruction_set(in_use)


def derivatives(pool):
    def function(x, dx, dy):
        y, pull_back = jax.vjp(pool, x)
        return pool(x), y, jax.jvp(pool, (x,), (dx,))[1], *pull_back(dy)

    return function


def assert_rounded_once(actual, exact, dtype):
    """Within half a unit in the last place, and the error of a float32 or float64 sum."""
    assert actual.dtype == dtype
    unit = float(jnp.finfo(dtype).eps) / 2
    slack = 1e-14 if dtype == "float64" else 2e-6
    least = float(jnp.finfo(dtype).smallest_subnormal) / 2
    np.testing.assert_allclose(actual.astype(np.float64), exact, unit + slack, least + slack)


def odd_values(dtype):
    return (math.nan, -0.0) + (() if dtype == "float8_e4m3fn" else (math.inf, -math.inf))


@pytest.mark.parametrize("dtype", FLOATS)
@settings(max_examples=10)
@given(pools(), st.booleans(), st.integers(0, 99))
def test_extrema(backend, dtype, pool, minimum, seed):
    shape, dims, axes, options = pool
    x, dx = (numbers(shape, dtype, seed + i, odd_values(dtype)) for i in range(2))
    y, indices = reference.extremum(x, dims, axes, minimum)
    y = np.clip(y, -448, 448) if dtype == "float8_e4m3fn" else y
    dy = numbers(y.shape, dtype, seed + 2, odd_values(dtype))
    zeros = ((x == 0) & (np.signbit(x) == sign) for sign in (False, True))
    ties_both_zeros = np.logical_and(*(reference.windowed_sum(z, dims, axes) > 0 for z in zeros))

    def call(x, **more):
        function = jaxpool.min_pool if minimum else jaxpool.max_pool
        return function(x, backend=backend, **options, **more)

    def everything(x, dx, dy):
        return *derivatives(call)(x, dx, dy), *call(x, return_indices=True)

    with jax.enable_x64(dtype == "float64"):
        for *values, tangent, gradient, paired, located in on_each_instruction_set(
            everything, x, dx, dy
        ):
            for value in (*values, paired):
                np.testing.assert_array_equal(value.astype(np.float64), y)
                # On the XLA path, a tie of both zeros may give either.
                is_signed = (y == 0) & ((backend == "native") | ~ties_both_zeros)
                np.testing.assert_array_equal(
                    np.signbit(value)[is_signed], np.signbit(y)[is_signed]
                )
            np.testing.assert_array_equal(located, indices)
            assert_rounded_once(tangent, reference.take(dx, indices, dims), dtype)
            assert_rounded_once(gradient, reference.put(dy, indices, dims, shape), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@settings(max_examples=16)
@given(pools(), st.sampled_from(["padded", "real", 1, -2.5]), st.integers(0, 99))
def test_sums_and_averages(backend, dtype, pool, divisor, seed):
    shape, dims, axes, options = pool
    x, dx = numbers(shape, dtype, seed, odd_values(dtype)), numbers(shape, dtype, seed + 1)
    y = reference.windowed_sum(x, dims, axes, divisor)
    dy = numbers(y.shape, dtype, seed + 2, odd_values(dtype))
    expected = (
        y,
        y,
        reference.windowed_sum(dx, dims, axes, divisor),
        reference.spread(dy, dims, axes, shape, divisor),
    )

    def call(x):
        if divisor == 1:
            return jaxpool.sum_pool(x, backend=backend, **options)
        more = {"divisor_override": divisor}
        if isinstance(divisor, str):
            more = {"count_include_pad": divisor == "padded"}
        return jaxpool.avg_pool(x, backend=backend, **options, **more)

    with jax.enable_x64(dtype == "float64"):
        for results in on_each_instruction_set(derivatives(call), x, dx, dy):
            for actual, exact in zip(results, expected, strict=True):
                assert_rounded_once(actual, exact, dtype)


@pytest.mark.cpu
@pytest.mark.parametrize("divisor", [None, 3, 49, 2.5, 1e15, 1e30, math.inf, 0.3, 1e-30, -7])
def test_the_cpu_kernels_round_a_mean_and_its_gradient_as_a_division_does(divisor):
    random = np.random.default_rng(0)
    y = random.uniform(-2, 2, (4, 64, 48)) * 2.0 ** random.integers(-100, 127, (4, 64, 48))
    y[:, :, :6] = np.inf, -np.inf, np.nan, 0, np.finfo(np.float32).max, 1
    y = y.astype(np.float32)
    # The windows at the ends hold 4 and 5 elements and the others 7, all zero but one.
    x = np.zeros((4, 443, 48), np.float32)
    x[:, :-1:7] = y
    counts = np.float32([[4]] + [[7]] * 62 + [[5]] if divisor is None else divisor)

    def both(x, dy):
        options = {"count_include_pad": False, "divisor_override": divisor, "backend": "native"}
        means, pull_back = jax.vjp(lambda x: jaxpool.avg_pool(x, (7,), 7, ((3, 2),), **options), x)
        return means, pull_back(dy)[0][:, :-1:7]

    with np.errstate(all="ignore"):
        expected = y / counts
    for results in on_each_instruction_set(both, x, y):
        for actual in results:
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("shape", "window", "dilation"), [((2, 19, 22, 139), 7, 1), ((1, 15, 14, 16, 40), 4, 2)]
)
def test_a_gradient_gathered_axis_by_axis_goes_to_the_first_of_a_tie(
    shape, window, dilation, dtype
):
    dims = tuple(range(1, len(shape) - 1))
    axes = [reference.sliding(shape[dim], window, 1, "SAME", dilation, False) for dim in dims]
    x, dy = numbers(shape, dtype, 0, (-0.0,)), numbers(shape, dtype, 1)
    x.flat[::211] = np.nan

    def pool(x):
        return jaxpool.max_pool(x, window, 1, "SAME", dilation=dilation, backend="native")

    def gradient(x, dy):
        return jax.vjp(pool, x)[1](dy)[0]

    for vector_bytes in (32, 64):
        _, (kernel, _) = plans(pool, shape, dtype, True, vector_bytes)
        assert "gather gradient H + gather gradient W" in kernel
    expected = reference.put(dy, reference.extremum(x, dims, axes)[1], dims, shape)
    for actual in on_each_instruction_set(gradient, x, dy):
        assert_rounded_once(actual, expected, dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
@settings(max_examples=10)
@given(pools(), st.integers(0, 99))
def test_integers(backend, dtype, pool, seed):
    shape, dims, axes, options = pool
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = (
        np.random.default_rng(seed)
        .choice([low, low + 1, 0, 1, high - 1, high], shape)
        .astype(dtype)
    )

    def everything(x):
        return (
            jaxpool.max_pool(x, return_indices=True, backend=backend, **options),
            jaxpool.min_pool(x, backend=backend, **options),
            jaxpool.sum_pool(x, backend=backend, **options),
        )

    greatest, indices = reference.extremum(x, dims, axes)
    least, _ = reference.extremum(x, dims, axes, minimum=True)
    sums = reference.windowed_sum(x, dims, axes).astype(np.int64)
    for (maxima, located), minima, totals in on_each_instruction_set(everything, x):
        np.testing.assert_array_equal(maxima, np.clip(greatest, low, high))
        np.testing.assert_array_equal(located, indices)
        np.testing.assert_array_equal(minima, np.clip(least, low, high))
        np.testing.assert_array_equal(totals, sums.astype(totals.dtype))


@pytest.mark.parametrize(
    ("pool", "identity", "combine"),
    [
        (jaxpool.max_pool, -math.inf, lax.max),
        (jaxpool.min_pool, math.inf, lax.min),
        (jaxpool.sum_pool, 0.0, lax.add),
    ],
    ids=["max", "min", "sum"],
)
@settings(max_examples=12)
@given(pools(plain=True), st.integers(0, 99))
def test_values_and_gradients_are_those_of_lax(pool, identity, combine, drawn, seed):
    shape, dims, _, options = drawn

    def every_axis(values, other):
        named = dict(zip(dims, values, strict=True))
        return [named.get(dim, other) for dim in range(len(shape))]

    def theirs(x):
        padding = options["padding"]
        padding = padding if isinstance(padding, str) else every_axis(padding, (0, 0))
        window, strides = (every_axis(options[name], 1) for name in ("window_shape", "strides"))
        return lax.reduce_window(x, identity, combine, window, strides, padding)

    def with_gradient(function):
        return lambda x, dy: (function(x), *jax.vjp(function, x)[1](dy))

    x = numbers(shape, "float32", seed)
    dy = numbers(jax.eval_shape(theirs, x).shape, "float32", seed + 1)
    expected = jax.jit(with_gradient(theirs))(x, dy)
    ours = with_gradient(lambda x: pool(x, backend="native", **options))
    for results in on_each_instruction_set(ours, x, dy):
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_every_short_float_orders_and_rounds_as_numpy_says(dtype):
    bits = np.dtype(f"u{jnp.dtype(dtype).itemsize}")
    every = np.arange(2 ** (8 * bits.itemsize), dtype=bits).view(jnp.dtype(dtype))
    others = [np.roll(every, shift) for shift in (1, 3, 40, every.size // 2, every.size // 2 + 1)]
    x = np.stack([np.stack([every, other]) for other in others])

    def everything(x):
        pools = jaxpool.max_pool, jaxpool.min_pool, jaxpool.sum_pool
        return [pool(x, (2,), backend="native")[:, 0] for pool in pools]

    with np.errstate(invalid="ignore", over="ignore"):
        a, b = x.astype(np.float32).swapaxes(0, 1)
        expected = np.maximum(a, b), np.minimum(a, b), (a + b).astype(x.dtype).astype(np.float32)
        for results in on_each_instruction_set(everything, x):
            for actual, wanted in zip(results, expected, strict=True):
                np.testing.assert_array_equal(actual.astype(np.float32), wanted)


def with_cotangent(pool, value):
    def gradient(x):
        y, pull_back = jax.vjp(functools.partial(pool, backend="native"), x)
        return pull_back(jnp.full_like(y, value))[0]

    return gradient


def native(pool, *arguments, **options):
    def call(x, backend="native"):
        return pool(x, *arguments, axes=range(1, x.ndim - 1), backend=backend, **options)

    return call


def masked_mean(x):
    is_even = jnp.arange(x.shape[1])[:, None] % 2 == 0
    return jaxpool.global_avg_pool(x, axes=1, where=is_even, backend="native")


TENTH = float(np.float32(0.1))
LONG_SUMS = {
    "global": ((1, 3_000_017, 1), native(jaxpool.global_avg_pool), TENTH),
    "global rgb": ((1, 1_000_003, 3), native(jaxpool.global_avg_pool), TENTH),
    "global channels": ((1, 2**18, 16), native(jaxpool.global_avg_pool), TENTH),
    "masked": ((1, 3_000_017, 1), masked_mean, TENTH),
    "masked channels": ((1, 2**20, 3), masked_mean, TENTH),
    "strided": ((1, 2_000_000, 1), native(jaxpool.avg_pool, 10**6, 10**4), TENTH),
    "sliding": ((1, 1_000_000, 1), native(jaxpool.avg_pool, 765_432), TENTH),
    "sliding channels": ((1, 100_000, 16), native(jaxpool.avg_pool, 50_000), TENTH),
    "box": ((1, 1100, 1100, 1), native(jaxpool.avg_pool, 1001, 1, "SAME", False), TENTH),
    "upsampling gradient": (
        (1, 3, 1),
        with_cotangent(native(jaxpool.adaptive_avg_pool, 3_000_000), 0.1),
        TENTH * 10**6,
    ),
}


@pytest.mark.parametrize(("shape", "function", "expected"), LONG_SUMS.values(), ids=LONG_SUMS)
def test_a_long_sum_keeps_its_digits(shape, function, expected):
    for result in on_each_instruction_set(function, np.full(shape, 0.1, np.float32)):
        np.testing.assert_allclose(result, expected, rtol=2e-6)


def test_the_winner_of_many_windows_keeps_its_digits():
    x = np.zeros((1, 301, 301, 1), np.float32)
    x[0, 150, 150] = 1
    gradient = with_cotangent(native(jaxpool.max_pool, 301, 1, "SAME"), 0.1)
    for dx in on_each_instruction_set(gradient, x):
        np.testing.assert_allclose(dx, x * TENTH * 301**2, rtol=2e-6)


@pytest.mark.parametrize("length", [384, 1024, 1025, 1061])
@pytest.mark.parametrize(
    ("dtype", "rest", "winner", "tie"),
    [
        *(
            (dtype, *values)
            for dtype in ("float32", "bfloat16", "float8_e5m2")
            for values in [(-1, -0.0, 0.0), (-1, 0.0, -0.0), (np.inf, np.nan, np.nan)]
        ),
        ("float32", -np.inf, -np.inf, -np.inf),
        ("float16", -np.inf, -np.inf, -np.inf),
        ("int8", -127, 5, 5),
        ("int32", -127, 5, 5),
    ],
)
@pytest.mark.parametrize("sign", [1, -1], ids=["max", "min"])
def test_a_long_row_gives_its_first_winner_wherever_it_lies(sign, dtype, rest, winner, tie, length):
    row, column = np.ogrid[:length, :length]
    x = sign * np.select([column < row, column == row], [rest, winner], tie)
    x = x.astype(jnp.dtype(dtype))
    pool = jaxpool.max_pool if sign > 0 else jaxpool.min_pool

    def everything(x):
        options = {"axes": (1,), "backend": "native"}
        return pool(x, length, **options), *pool(x, length, return_indices=True, **options)

    for *values, indices in on_each_instruction_set(everything, x):
        np.testing.assert_array_equal(indices[:, 0], row[:, 0] * (rest != winner))
        for actual in values:
            actual, expected = np.float32(actual[:, 0]), np.float32(x.diagonal())
            np.testing.assert_array_equal(actual, expected)
            assert winner != 0 or np.array_equal(np.signbit(actual), np.signbit(expected))
