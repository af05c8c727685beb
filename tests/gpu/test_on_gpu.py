"""What is particular to a GPU: cuDNN's results, CUDA graphs, and large arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same, every_call, run, tied

import jaxpool
from jaxpool._backends import extension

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


@pytest.mark.card
def test_the_default_device_is_a_gpu():
    assert jax.default_backend() == "gpu"


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("first", [1, 2], ids=["channels last", "channels first"])
@pytest.mark.parametrize("shape", [(2, 7, 8), (2, 5, 4, 6), (1, 3, 4, 5, 4)], ids=str)
def test_cudnn_agrees_with_the_xla_path(dtype, first, shape):
    size = np.prod(shape)
    # No ties, which cuDNN may settle in its own way.
    x = ((np.random.default_rng(0).permutation(2 * size) - size) / 16).reshape(2, *shape)
    axes = range(first, first + len(shape) - 2)

    def everything(x, backend):
        return {k: with_gradient(pool, x, axes=axes, backend=backend) for k, pool in POOLS.items()}

    with jax.enable_x64(dtype == "float64"):
        x = jnp.asarray(x, dtype)
        expected, *found = (
            run(jax.vmap(functools.partial(everything, backend=backend)), x)
            for backend in ("xla", "cudnn", "cudnn_nondeterministic")
        )
        assert_same(found, [expected] * 2, tolerance=32 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("backend", ["native", "cudnn"])
@pytest.mark.parametrize("shape", [(70_000, 4, 4, 2), (2, 4, 4, 70_000)], ids=str)
def test_more_than_65535_images_or_channels(backend, shape):
    pool, x = POOLS["real average"], tied(*shape)
    assert_same(*(with_gradient(pool, x, backend=name) for name in (backend, "xla")), 1e-5)


@pytest.mark.parametrize("cudnn", ["cudnn", "cudnn_nondeterministic"])
@pytest.mark.parametrize("window", [(1, 2, 2), (2, 1, 2), (2, 2, 1), (1, 1, 2), (1, 1, 1)], ids=str)
def test_cudnn_with_axes_that_it_leaves_alone(cudnn, window):
    x = np.random.default_rng(0).permutation(576).reshape(2, 4, 6, 4, 3).astype(np.float32)
    pool = functools.partial(jaxpool.max_pool, window_shape=window, strides=window)
    assert_same(*(with_gradient(pool, x, backend=name) for name in (cudnn, "xla")))


@pytest.mark.parametrize("backend", ["native", "cudnn", "cudnn_nondeterministic"])
def test_the_maximum_of_minus_infinity(backend):
    """cuDNN is reported to give the lowest finite number."""
    x = np.full((2, 4, 4, 8), -np.inf, np.float32)
    np.testing.assert_array_equal(jaxpool.max_pool(x, 2, 2, backend=backend), -np.inf)


@pytest.mark.card
@pytest.mark.parametrize("backend", ["native", "cudnn", "cudnn_nondeterministic"])
@pytest.mark.parametrize("axes", [(1, 2), (2, 3)], ids=["channels last", "channels first"])
@pytest.mark.parametrize("window", [(2, 2), (3, 2049)], ids=str)
def test_more_than_2_to_the_23_maxima(backend, axes, window):
    """cuDNN 9.2 is reported to get these wrong, for the long window."""
    x = jnp.moveaxis(jax.random.normal(jax.random.key(0), (2, 16, 200_000, 2)), (1, 2), axes)
    ours, theirs = (jaxpool.max_pool(x, window, axes=axes, backend=b) for b in (backend, "xla"))
    assert ours.size > 2**23
    assert jnp.array_equal(ours, theirs)


LONG_SUMS = {
    "global": ((1, 4096, 4096, 3), jaxpool.global_avg_pool),
    "many global": ((300, 3001, 8), jaxpool.global_avg_pool),
    "overlapping": ((1, 200_000, 1), lambda x, **k: jaxpool.avg_pool(x, 10**5, 10**4, **k)),
    "separable": ((1, 90, 90, 4), lambda x, **k: jaxpool.avg_pool(x, 41, 1, **k)),
    "scan": ((1, 200_000, 1), lambda x, **k: jaxpool.avg_pool(x, 10**5, 1, **k)),
    "upsampling": ((1, 3, 1), lambda x, **k: jaxpool.adaptive_avg_pool(x, 3 * 10**5 + 1, **k)),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_averages_are_within_2e_6(name):
    shape, pool = LONG_SUMS[name]
    y = jax.jit(lambda: pool(jnp.full(shape, 0.1), backend="native"))()
    np.testing.assert_allclose(y, 0.1, rtol=2e-6)


@pytest.mark.parametrize("pool", [jaxpool.max_pool, jaxpool.sum_pool])
@pytest.mark.parametrize(
    ("size", "window", "rank"), [(3, 10**5, 1), (50_000, 50_000, 1), (200, 200, 1), (60, 60, 2)]
)
def test_long_gradients_are_within_2e_6(pool, size, window, rank):
    x = np.zeros((1, *[size] * rank, 1), np.float32)
    middle = (0, *[size // 2] * rank, 0)
    x[middle] = 1
    y, pull_back = jax.vjp(lambda x: pool(x, window, 1, window - 1, backend="native"), x)
    (gradient,) = pull_back(jnp.full_like(y, 0.1))
    np.testing.assert_allclose(gradient[middle], 0.1 * window**rank, rtol=2e-6)


@pytest.mark.card
def test_in_a_cuda_graph():
    options = {
        "xla_gpu_graph_min_graph_size": 1,
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
    }
    captured = jax.jit(every_call("native"), compiler_options=options)
    before = extension.cuda.captured_calls()
    for seed in range(3):
        x = tied(2, 16, 8, 8, seed=seed)
        assert_same(captured(x), jax.jit(every_call("xla"))(x), 1e-5)
    assert extension.cuda.captured_calls() > before


def test_on_every_device():
    x = tied(2, 16, 8, 8)
    expected = with_gradient(POOLS["max"], x, backend="xla")
    for device in jax.devices():
        assert_same(
            with_gradient(POOLS["max"], jax.device_put(x, device), backend="native"), expected
        )
