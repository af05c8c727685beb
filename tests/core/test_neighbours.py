"""A pool gives the same results whatever XLA may fuse it with."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import relu
from programs import assert_same

import jaxpool

pytestmark = pytest.mark.cpu


def compile_for(route, function, *args):
    """`function(backend, *args)`, by one of the ways in which XLA comes to run a pool."""
    jitted = jax.jit(functools.partial(function, "xla" if route == "xla" else "auto"))
    return jax.export.export(jitted)(*args).call if route == "exported" else jitted


ROUTES = pytest.mark.parametrize("route", ["auto", "xla", "exported"])
POOLS = [
    jaxpool.global_avg_pool,
    jaxpool.global_max_pool,
    *(
        functools.partial(pool, window_shape=window, strides=window, padding=padding)
        for pool in (jaxpool.avg_pool, jaxpool.max_pool)
        for window, padding in ((1, 0), (2, 0), (5, "SAME"), (8, 0))
    ),
    functools.partial(jaxpool.adaptive_avg_pool, output_shape=5),
    lambda x, **k: jaxpool.adaptive_max_pool(x, 1, return_indices=True, **k)[0],
]


@ROUTES
def test_nan_passes_the_activations_on_both_sides(route):
    """On arrays large enough for XLA's CPU library, which older releases let drop NaN."""
    x = np.random.default_rng(0).integers(-8, 8, (2, 48, 48, 16)).astype(np.float32)
    x[0, 7, 9, 3] = np.nan

    def program(backend, x):
        # Each has an activation of its own, which XLA is then free to fuse.
        return [relu(pool(relu(x + i), backend=backend) - 1) for i, pool in enumerate(POOLS)]

    expected = program("native", x)
    assert all(np.isnan(y).any() for y in expected)
    assert_same(compile_for(route, program, x)(x), expected)


@pytest.mark.parametrize("route", ["auto", "xla"])
def test_a_loss_is_nan_where_its_gradient_is(route):
    x, kernel = np.ones((2, 32, 32, 32), np.float32), np.ones((3, 3, 32, 32), np.float32)
    x[0, 3, 3, 0] = np.nan

    def program(backend, x, kernel):
        def loss(kernel, pool):
            y = lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
            )
            return pool(relu(y), backend=backend).sum()

        return [jax.value_and_grad(loss)(kernel + i, pool) for i, pool in enumerate(POOLS[:4])]

    found = compile_for(route, program, x, kernel)(x, kernel)
    assert all(np.isnan(loss) for loss, _ in found)
    expected = jax.jit(functools.partial(program, "native"))(x, kernel)
    assert_same(*(jax.tree.map(np.isnan, results) for results in (found, expected)))


@ROUTES
def test_a_long_mean_is_accurate_after_an_elementwise_operation(route):
    x = np.full((1, 65536, 8), 0.1, np.float32)

    def program(backend, x):
        options = {"axes": 1, "backend": backend}
        return [
            jaxpool.global_avg_pool(x * 2, **options) / 2,
            jaxpool.global_avg_pool((x * 4).swapaxes(1, 2), axes=2, backend=backend) / 4,
            jaxpool.avg_pool(x * 8, 32768, 32768, **options) / 8,
            jaxpool.adaptive_avg_pool(x * 16, 3, **options) / 16,
        ]

    for mean in compile_for(route, program, x)(x):
        np.testing.assert_allclose(mean, x.flat[0], 2e-6)


@ROUTES
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_crop_is_not_merged_into_the_padding(route, dtype):
    lowest = -np.inf if dtype == np.float32 else np.iinfo(dtype).min

    def program(backend, x, is_taken):
        def pools(sums, maxima):
            options = {"padding": ((1, 0),), "axes": 1, "backend": backend}
            return [
                pool(cropped, window, **options)[0, 0]
                for pool, cropped in ((jaxpool.sum_pool, sums), (jaxpool.max_pool, maxima))
                for window in (2, 40)
            ]

        def crop(x):
            return [lax.pad(x, dtype(fill), ((0, 0, 1), (-1, 0, 0))) for fill in (0, lowest)]

        return [
            pools(*crop(x)),
            jax.jit(pools)(*crop(x + 0)),
            pools(*lax.cond(True, crop, lambda x: crop(-x), x)),
            pools(*lax.cond(is_taken, crop, lambda x: crop(-x), x)),
        ]

    x = dtype([[100] + [1] * 40])
    assert compile_for(route, program, x, True)(x, True) == [[1, 39, 1, 1]] * 4


@pytest.mark.parametrize("size", [8, 8192])
@pytest.mark.parametrize("route", ["auto", "xla", "exported"])
def test_a_maximum_over_devices_keeps_nan(route, size):
    x = np.random.default_rng(0).normal(size=(4, size, 3)).astype(np.float32)
    x[range(4), np.arange(4) * size // 4, 0] = np.nan  # on each device in turn

    def program(backend, x):
        with jaxpool.patch():
            whole = lax.reduce_window(relu(x - 1), -jnp.inf, lax.max, (1, size, 1))
        return [
            jaxpool.global_max_pool(relu(x), axes=1, backend=backend),
            jaxpool.gem_pool(x, axes=1, backend=backend),
            whole,
        ]

    mesh = jax.sharding.Mesh(jax.devices("cpu"), ("a",))
    split = jax.device_put(x, jax.NamedSharding(mesh, jax.P(None, "a")))
    assert_same(jax.jit(compile_for(route, program, x))(split), program("native", x), 1e-5)
