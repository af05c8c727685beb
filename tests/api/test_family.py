"""Indices, unpooling, bins and activations under each transformation, against plain `jnp`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference

import jaxpool

SHAPE = (7, 3)
WINDOWS = reference.sliding(7, 3, 2, (1, 1))
BINS = reference.bins(7, 4)
INDICES = np.array([[4, 0, -1], [4, 1, 2], [0, 5, 2], [1, 2, 2], [3, 3, 9], [2, 1, 0], [0, 4, 1]])
KEY = jax.random.key(0)


def over(windows, reduce):
    return lambda x: jnp.stack([reduce(x[np.array(w.real)], axis=0) for w in windows])


def plain_unpool(x):
    kept = reference.survivors(INDICES, (0,), (5,))
    return jnp.where(np.arange(5)[:, None, None] == kept, x, 0).sum(1)  # a product may be TF32


def plain_fractional(x):
    ramp = np.broadcast_to(np.arange(7)[:, None], SHAPE)
    last = jaxpool.fractional_max_pool(ramp, 2, 4, key=KEY, axes=0, backend="xla")
    return jnp.maximum(*(jnp.take_along_axis(x, at, 0) for at in (last - 1, last)))


def max_with_indices(x, **where):
    y, indices = jaxpool.max_pool(x, 3, 2, 1, return_indices=True, activation="relu", **where)
    return y * (indices + 1)


def plain_max_with_indices(x):
    starts = np.array([[window.real[0]] for window in WINDOWS])
    return jax.nn.relu(over(WINDOWS, jnp.max)(x)) * (over(WINDOWS, jnp.argmax)(x) + starts + 1)


FAMILY = {
    "indices": (max_with_indices, plain_max_with_indices),
    "relu6": (
        lambda x, **where: jaxpool.sum_pool(x * 3, 3, 2, 1, activation="relu6", **where),
        lambda x: jax.nn.relu6(over(WINDOWS, jnp.sum)(x * 3)),
    ),
    "unpool": (
        functools.partial(jaxpool.max_unpool, indices=INDICES, output_shape=5),
        plain_unpool,
    ),
    "adaptive_max": (
        functools.partial(jaxpool.adaptive_max_pool, output_shape=4),
        over(BINS, jnp.max),
    ),
    "adaptive_avg": (
        functools.partial(jaxpool.adaptive_avg_pool, output_shape=4),
        over(BINS, jnp.mean),
    ),
    "global_max": (jaxpool.global_max_pool, lambda x: x.max(0)),
    "global_avg": (jaxpool.global_avg_pool, lambda x: x.mean(0)),
    "lp": (
        functools.partial(jaxpool.lp_pool, window_shape=3, strides=2, padding=1, p=3),
        over(WINDOWS, functools.partial(jnp.linalg.norm, ord=3)),
    ),
    "fractional": (
        functools.partial(jaxpool.fractional_max_pool, window_shape=2, output_shape=4, key=KEY),
        plain_fractional,
    ),
}


def loss_of(pool):
    return lambda x: jnp.sin(pool(x) / 2 + 1).sum()


def first_order(pool, x):
    batch = jnp.stack([x, -x], 1)
    return jax.jvp(pool, (x,), (x[::-1],)), jax.vmap(jax.grad(loss_of(pool)), 1)(batch)


def composed(pool, x):
    loss = loss_of(pool)

    def looped(x):
        def step(total, scale):
            return total + jax.lax.cond(scale > 0, jax.checkpoint(loss), jnp.sum, x * scale), None

        return jax.lax.scan(step, 0.0, jnp.array([1.0, -1.0, 0.5]))[0]

    nested = jnp.stack([jnp.stack([x, 2 * x], 0), jnp.stack([-x, x + 1], 0)], 2)
    mapped = jax.vmap(jax.vmap(pool, 1, -1))(nested)
    return mapped, jax.hessian(loss)(x), jax.grad(looped)(x)


@pytest.mark.parametrize("transform", [first_order, pytest.param(composed, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FAMILY)
def test_transformations(name, transform, backend):
    ours, plain = FAMILY[name]
    pools = functools.partial(ours, axes=0, backend=backend), plain
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    found, expected = jax.jit(lambda x: [jax.tree.leaves(transform(f, x)) for f in pools])(x)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("activation", ["relu", "relu6"])
def test_activations_equal_those_of_jax_nn_at_their_corners(activation, backend):
    x = np.float32([-np.inf, -1, -0.0, 0, 1, 6, 7, np.inf, np.nan])
    where = {"window_shape": 1, "padding": 1, "axes": 0, "backend": backend}

    def both(pool, x):
        fused = jax.vjp(lambda x: pool(x, activation=activation, **where), x)
        apart = jax.vjp(lambda x: getattr(jax.nn, activation)(pool(x, **where)), x)
        return [(y, *pullback(jnp.arange(11.0))) for y, pullback in (fused, apart)]

    pools = jaxpool.max_pool, jaxpool.min_pool, jaxpool.avg_pool, jaxpool.sum_pool
    for fused, apart in jax.jit(lambda x: [both(pool, x) for pool in pools])(x):
        jax.tree.map(np.testing.assert_array_equal, fused, apart)


@pytest.mark.parametrize("name", ["lp", "fractional"])
@pytest.mark.parametrize("mode", ["explicit", "manual"])
def test_composed_pools_keep_a_batch_sharded(name, mode, backend):
    pool = functools.partial(FAMILY[name][0], axes=1, backend=backend)
    x = np.random.default_rng(0).normal(size=(4, *SHAPE)).astype(np.float32)
    x[0] *= 1e20

    def results(x):
        y, pullback = jax.vjp(pool, x)
        return y, *pullback(jnp.ones_like(y))

    mesh = jax.make_mesh(
        (2,), ("batch",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu")[:2]
    )
    whole = jax.device_put(x, mesh.devices[0])  # a GPU would take another path, and round otherwise
    if mode == "explicit":
        sharded, expected = results, jax.jit(results)(whole)
    else:
        sharded = jax.shard_map(results, out_specs=jax.P("batch"))
        expected = jax.tree.map(
            lambda *y: np.concatenate(y), *map(jax.jit(results), (whole[:2], whole[2:]))
        )
    with jax.set_mesh(mesh):
        found = jax.jit(sharded)(jax.device_put(x, jax.P("batch")))
    for a, b in zip(found, expected, strict=True):
        assert a.sharding.spec[0] == "batch"
        np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("name", ["lp", "fractional"])
def test_composed_pools_export_with_symbolic_sizes(name):
    pool = jax.jit(functools.partial(FAMILY[name][0], axes=0))
    shape = jax.export.symbolic_shape("n, c", constraints=["n >= 5"])
    exported = jax.export.export(pool)(jax.ShapeDtypeStruct(shape, np.float32))
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32) * [[1e20, 1, 1]]
    same_path = FAMILY[name][0](x, axes=0, backend="xla")
    np.testing.assert_allclose(exported.call(np.float32(x)), same_path, rtol=1e-6)
