import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same, compiled, kernels, run

import jaxpool

FLOATS = ["float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"]
INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
ORDERING = {
    "max_pool": (2,),
    "min_pool": (2,),
    "adaptive_max_pool": (3,),
    "global_max_pool": (),
    "fractional_max_pool": (2, 2),
}
AVERAGING = {"avg_pool": (2,), "lp_pool": (2,), "adaptive_avg_pool": (3,), "global_avg_pool": ()}


def result_dtype(name, arguments, dtype):
    options = {"key": jax.random.key(0)} if name == "fractional_max_pool" else {}
    function = functools.partial(getattr(jaxpool, name), axes=0, backend="xla", **options)
    return jax.eval_shape(lambda x: function(x, *arguments), np.zeros(4, dtype)).dtype


def needs_x64(dtype):
    return jax.enable_x64(dtype.endswith("64"))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_result_dtypes(dtype):
    with needs_x64(dtype):
        total, mean = (jax.eval_shape(f, np.zeros(4, dtype)).dtype for f in (jnp.sum, jnp.mean))
        for name, arguments in ORDERING.items():
            assert result_dtype(name, arguments, dtype) == dtype
        for name, arguments in AVERAGING.items():
            assert result_dtype(name, arguments, dtype) == mean
        assert result_dtype("sum_pool", (2,), dtype) == total
        assert result_dtype("max_unpool", ([0, 1, 2, 3], 5), dtype) == dtype


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_extremes_of_each_integer_type(dtype, backend):
    low, high = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([low, low, high, high, low, high], dtype)
    # "auto" for the types that have no kernels, which "native" refuses.
    where = {"axes": 0, "backend": backend if backend == "xla" else "auto"}
    windows = 2, 2, [(0, 2)]

    @jax.jit
    def results(x):
        y, indices = jaxpool.max_pool(x, *windows, return_indices=True, **where)
        restored = jaxpool.max_unpool(y, indices, 6, **where)
        pools = jaxpool.min_pool, jaxpool.sum_pool, jaxpool.avg_pool
        return y, indices, restored, *(pool(x, *windows, **where) for pool in pools)

    with needs_x64(dtype):
        largest, indices, restored, smallest, sums, means = results(x)
    pairs = np.append(x, np.zeros(2, dtype)).reshape(4, 2)
    assert largest.tolist() == [low, high, high, low]
    assert indices.tolist() == [0, 2, 5, -1]
    assert restored.tolist() == [low, 0, high, 0, 0, high]
    assert smallest.tolist() == [low, high, low, high]
    np.testing.assert_array_equal(sums, pairs.sum(1, sums.dtype))
    np.testing.assert_allclose(means, pairs.astype(means.dtype).mean(1), rtol=1e-6)


@pytest.mark.parametrize("dtype", FLOATS[2:])
def test_narrow_floats_accumulate_in_float32(dtype, backend):
    @jax.jit
    def results(x):
        def sliding(x):
            return jaxpool.avg_pool(x, 32, backend=backend)

        y, pullback = jax.vjp(sliding, x)
        return y, pullback(y)[0], jaxpool.lp_pool(x, 32, 32, backend=backend)

    y, gradient, norms = results(np.ones((1, 63, 63, 2), dtype))
    assert {y.dtype.name, gradient.dtype.name} == {dtype}
    np.testing.assert_array_equal(np.float32(y), 1)
    np.testing.assert_array_equal(np.float32(gradient)[0, 31, 31], 1)
    np.testing.assert_array_equal(np.float32(norms), 32)


def test_complex_inputs(backend):
    z = np.complex64([3 + 4j, 12j, 1 - 2j, 2])
    where = {"axes": 0, "backend": backend}
    np.testing.assert_array_equal(jaxpool.sum_pool(z, 2, 2, **where), [3 + 16j, 3 - 2j])
    np.testing.assert_array_equal(jaxpool.global_avg_pool(z, **where), z.mean())
    np.testing.assert_allclose(jaxpool.lp_pool(z, 2, 2, **where), [13, 3], rtol=1e-6)
    for name, arguments in ORDERING.items():
        with pytest.raises(TypeError, match=f"{name}: inputs must be real"):
            result_dtype(name, arguments, "complex64")
    with pytest.raises(TypeError, match="avg_pool: activation must be None"):
        jaxpool.avg_pool(z, 2, activation="relu", **where)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
@pytest.mark.parametrize("shape", [(1, 300, 701, 3), (300, 19, 14, 1), (4, 20, 30, 35)])
def test_the_cpu_kernels_read_bytes_with_no_wide_copy(dtype, shape):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    x = x > 99 if dtype == "bool" else x.view(dtype)
    valid = np.arange(shape[2])[:, None] % 5 > 0

    def pools(backend, x):
        return [
            jaxpool.sum_pool(x, 4, 4, backend=backend),
            jaxpool.avg_pool(x, 5, 4, "SAME", False, backend=backend),
            jaxpool.avg_pool(x, 3, 2, 1, padding_mode="reflect", backend=backend),
            jaxpool.sum_pool(x.astype(np.int32), 3, 3, activation="relu", backend=backend),
            jaxpool.avg_pool(x, 5, 4, 2, where=valid, padding_mode="wrap", backend=backend),
            jaxpool.lp_pool(x, 4, 4, where=valid, backend=backend),
        ]

    executable = compiled(functools.partial(pools, "native"), x)
    assert set(kernels(executable)) == {"sum"}
    as_uint8 = x.nbytes if dtype == "bool" else 0
    masks = x.size // shape[-1]  # one for each image
    assert executable.memory_analysis().temp_size_in_bytes - as_uint8 - masks < x.nbytes
    assert_same(executable(x), run(functools.partial(pools, "xla"), x), 1e-6)


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("masks", [False, True])
def test_a_huge_window_of_short_floats_takes_no_wide_copy(dtype, masks):
    x = np.random.default_rng(0).integers(-99, 9, (2, 256, 257, 3)).astype(jnp.dtype(dtype))
    x[0, :-1] = x[1, 9, 9, 1] = -np.inf
    where = {"where": np.arange(257)[:, None] > 2} if masks else {}

    def gradient(backend, x):
        y, pull_back = jax.vjp(lambda x: jaxpool.global_max_pool(x, backend=backend, **where), x)
        return y, *pull_back(y)

    executable = compiled(functools.partial(gradient, "native"), x)
    assert executable.memory_analysis().temp_size_in_bytes < x.nbytes
    assert_same(executable(x), run(functools.partial(gradient, "xla"), x), 0)
