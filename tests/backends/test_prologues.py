"""The CPU's kernels take over the scales, biases, casts and clamps before a pool."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from programs import assert_same, compiled

import jaxpool
from jaxpool import _tuning

pytestmark = pytest.mark.cpu


@pytest.fixture(autouse=True)
def small_arrays_too(monkeypatch):
    monkeypatch.setattr(_tuning, "MIN_PROLOGUE_ELEMENTS", 0)


def arrays(shape, term_shape, dtype="float32"):
    """Sixteenths, so that no product rounds and many elements tie. A few are not finite."""
    random = np.random.default_rng(0)
    x, *terms = (random.integers(-40, 40, s) / 16 for s in (shape, *[term_shape] * 3))
    if not jnp.issubdtype(dtype, jnp.floating):
        return (x * 16).astype(int).astype(dtype), *np.float32(terms)
    for array in (x, *terms):
        for odd in (np.nan, np.inf, -np.inf, 0, -0.0):
            array[random.random(array.shape) < min(2 / array.size, 0.02)] = odd
    return x.astype(jnp.dtype(dtype)), *np.float32(terms)


def batch_norm_relu(x, mean, scale, bias):
    """As Flax writes them."""
    y = (x - mean) * scale + bias
    return jax.nn.relu(y.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else y)


def in_bfloat16(x, *terms):
    x, a, b, c = (array.astype(jnp.bfloat16) for array in (x, *terms))
    return jax.nn.relu6(a * x + b) - c


def read_through(function, *args):
    """How many of its pools have a prologue."""
    return len(re.findall(r"load\([^)]*prologue", jaxpool.explain(function, *args, details=True)))


def pools(axes, valid):
    options = {"axes": axes, "backend": "native"}
    return [
        functools.partial(jaxpool.max_pool, window_shape=3, strides=2, padding=1, **options),
        lambda x: jaxpool.min_pool(x, 5, 1, "REFLECT", return_indices=True, **options),
        lambda x: jaxpool.avg_pool(x, 2, 2, 1, where=valid, **options),
        functools.partial(jaxpool.global_max_pool, **options),
        lambda x: jaxpool.global_avg_pool(x, where=valid, **options),
    ]


@pytest.mark.parametrize(
    ("prologue", "shape", "axes", "term_shape", "dtype"),
    [
        (batch_norm_relu, (2, 13, 17, 40), (1, 2), (40,), "float32"),
        (batch_norm_relu, (2, 9, 10, 300), (1, 2), (2, 1, 1, 300), "bfloat16"),
        (batch_norm_relu, (3, 5, 13, 17), (2, 3), (5, 1, 1), "float16"),
        (batch_norm_relu, (2, 13, 17, 3), (1, 2), (), "uint8"),
        (batch_norm_relu, (2, 13, 17, 24), (1, 2), (13, 1, 1), "int8"),
        (in_bfloat16, (2, 13, 17, 16), (1, 2), (16,), "float32"),
        (lambda x, a, *_: jnp.clip(x * a, -1, 2), (9, 20, 16), (1,), (9, 20, 1), "float32"),
    ],
)
def test_the_results_are_those_of_the_program_as_written(prologue, shape, axes, term_shape, dtype):
    args = arrays(shape, term_shape, dtype)
    mask_shape = [size if dim in axes else 1 for dim, size in enumerate(shape)]
    each = pools(axes, np.random.default_rng(1).random(mask_shape) > 0.3)

    def program(apart, *args):
        return [pool(apart(prologue(*args))) for pool in each]

    fused = functools.partial(program, lambda x: x)
    assert read_through(fused, *args) == len(each)
    wanted = jax.jit(functools.partial(program, lax.optimization_barrier))(*args)
    assert_same(jax.jit(fused)(*args), wanted, 1e-6)


def in_a_shard_map(function, *args):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), "batch")
    rows, whole = jax.P("batch"), jax.P()
    return jax.shard_map(function, mesh=mesh, in_specs=(rows, *[whole] * 3), out_specs=rows)(*args)


@pytest.mark.parametrize(
    "context",
    [
        in_a_shard_map,
        lambda f, x, *terms: jax.vmap(lambda x, t: f(x, t, t, t))(x[:, None], jnp.stack(terms[1:])),
        lambda f, x, *terms: lax.map(lambda x: jax.checkpoint(f)(x, *terms), x[:, None]),
    ],
)
def test_a_prologue_inside_a_transformation(context):
    def program(apart, *args):
        return context(lambda *args: jaxpool.max_pool(apart(batch_norm_relu(*args)), 3), *args)

    args, fused = arrays((2, 9, 9, 16), (16,)), functools.partial(program, lambda x: x)
    assert read_through(fused, *args)
    wanted = jax.jit(functools.partial(program, lax.optimization_barrier))(*args)
    assert_same(jax.jit(fused)(*args), wanted)


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_maxima_of_short_integers_take_no_wider_copy(dtype):
    x = np.random.default_rng(0).integers(0, 2**16, (2, 30, 30, 40)).astype(dtype)
    pool = compiled(lambda x: jaxpool.max_pool(x, 2, 2), x)
    assert pool.memory_analysis().temp_size_in_bytes == 0
    np.testing.assert_array_equal(pool(x), x.reshape(2, 15, 2, 15, 2, 40).max((2, 4)))


def test_training_keeps_no_copy_of_the_activations_and_has_the_same_gradient():
    args = [np.nan_to_num(x, posinf=1, neginf=-1) for x in arrays((2, 32, 32, 16), (16,))]

    def pooled(apart, *args):
        return jaxpool.max_pool(apart(batch_norm_relu(*args)), 3, 2)

    def gradient(apart):
        return jax.grad(lambda args: pooled(apart, *args).sum())

    forward = compiled(functools.partial(pooled, lambda x: x), *args)
    assert forward.memory_analysis().temp_size_in_bytes < args[0].nbytes / 100
    assert read_through(gradient(lambda x: x), args)
    wanted = jax.jit(gradient(lax.optimization_barrier))(args)
    assert_same(jax.jit(gradient(lambda x: x))(args), wanted)


def test_a_comparison_with_the_pooled_values_finds_every_peak():
    random = np.random.default_rng(0)
    x, a, b = (random.standard_normal(s, np.float32) for s in ((2, 30, 30, 16), 16, 16))

    def peaks(x, a, b):
        scores = x * a + b
        return jaxpool.max_pool(jax.nn.relu(scores), 3, 1, 1) == scores

    assert not read_through(peaks, x, a, b)
    np.testing.assert_array_equal(jax.jit(peaks)(x, a, b), peaks(x, a, b))


@pytest.mark.parametrize(
    "prologue",
    [
        lambda x: jnp.maximum(x, np.nan),
        lambda x: jnp.maximum(x, x[0, 0, 0]),
        lambda x: 1 - x,
        lambda x: x + x[::-1],
        lambda x: jax.nn.relu(jnp.tanh(x)),
        lambda x: x.astype(np.float16) * 3,
        lambda x: x * x[0],
    ],
)
def test_what_is_left_to_xla(prologue):
    x = jax.ShapeDtypeStruct((2, 13, 17, 16), np.float32)
    assert read_through(lambda x: jaxpool.max_pool(x * 2, 3), x)
    assert not read_through(lambda x: jaxpool.max_pool(prologue(x), 3), x)
