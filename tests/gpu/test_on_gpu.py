"""What only a GPU can show: cuDNN's results, CUDA graphs, and very large arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same, every_call, tied

import jaxpool

pytestmark = pytest.mark.gpu

POOLS = {
    "max": lambda x, **k: jaxpool.max_pool(x, 3, 2, 1, **k),
    "min": lambda x, **k: jaxpool.min_pool(x, 2, 2, activation="relu", **k),
    "padded average": lambda x, **k: jaxpool.avg_pool(x, 3, 1, 1, **k),
    "real average": lambda x, **k: jaxpool.avg_pool(x, 3, 2, 1, False, **k),
    "sum": lambda x, **k: jaxpool.sum_pool(x, 2, **k),
    "global": lambda x, **k: jaxpool.global_avg_pool(x, **k),
}


def with_gradient(pool, x, **options):
    y, pull_back = jax.vjp(lambda x: pool(x, **options), x)
    return y, *pull_back(jnp.ones_like(y))


def test_the_default_device_is_a_gpu():
    assert jax.default_backend() == "gpu"


@pytest.mark.parametrize("cudnn", ["cudnn", "cudnn_nondeterministic"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("first", [1, 2], ids=["channels last", "channels first"])
@pytest.mark.parametrize("shape", [(2, 7, 8), (2, 5, 4, 6), (1, 3, 4, 5, 4)], ids=str)
def test_cudnn_agrees_with_the_xla_path(cudnn, dtype, first, shape):
    size = np.prod(shape)
    # No ties, which cuDNN may settle in its own way.
    x = ((np.random.default_rng(0).permutation(2 * size) - size) / 16).reshape(2, *shape)
    axes = range(first, first + len(shape) - 2)

    def everything(x, backend):
        return {k: with_gradient(pool, x, axes=axes, backend=backend) for k, pool in POOLS.items()}

    with jax.enable_x64(dtype == "float64"):
        x = jnp.asarray(x, dtype)
        results = (jax.jit(jax.vmap(lambda x, b=b: everything(x, b)))(x) for b in (cudnn, "xla"))
        assert_same(*results, tolerance=32 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("backend", ["native", "cudnn"])
@pytest.mark.parametrize("shape", [(70_000, 4, 4, 2), (2, 4, 4, 70_000)], ids=str)
def test_more_than_65535_images_or_channels(backend, shape):
    pool, x = POOLS["real average"], tied(*shape)
    assert_same(*(with_gradient(pool, x, backend=name) for name in (backend, "xla")), 1e-5)


def test_in_a_cuda_graph():
    options = {
        "xla_gpu_graph_min_graph_size": 1,
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
    }
    captured = jax.jit(every_call("native"), compiler_options=options)
    for seed in range(3):
        x = tied(2, 16, 8, 8, seed=seed)
        assert_same(captured(x), jax.jit(every_call("xla"))(x), 1e-5)


def test_on_every_device():
    x = tied(2, 16, 8, 8)
    expected = with_gradient(POOLS["max"], x, backend="xla")
    for device in jax.devices():
        assert_same(
            with_gradient(POOLS["max"], jax.device_put(x, device), backend="native"), expected
        )
