"""What is particular to a GPU: cuDNN's results, CUDA graphs, and large arrays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same, every_call, run, tied

import jaxpool
from jaxpool._backends import extension
from jaxpool._check import families, programs, speed
from jaxpool._check.check import LAYOUTS, Outcome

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
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("pool", "sign"), [(jaxpool.max_pool, 1), (jaxpool.min_pool, -1)])
def test_windows_at_the_bottom_of_the_range(pool, sign, dtype, backend):
    """cuDNN starts a maximum from the lowest finite number."""
    inf, lowest = np.inf, float(jnp.finfo(dtype).min)
    windows = [[-inf, -inf], [lowest, -inf], [-inf, lowest], [-inf, 3], [np.nan, -inf], [5, 4]]
    x = sign * jnp.asarray(windows, dtype).reshape(1, 1, -1, 1)
    y, gradient = with_gradient(pool, x, window_shape=(1, 2), strides=(1, 2), backend=backend)
    np.testing.assert_array_equal(sign * np.float32(y).ravel(), np.max(np.float32(windows), 1))
    gradient = np.float32(gradient).reshape(-1, 2)
    assert sorted(gradient[0]) == [0, 1]  # a tie, which cuDNN may settle in its own way
    np.testing.assert_array_equal(gradient[[1, 2, 3, 5]], [[1, 0], [0, 1], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("backend", "window", "axes"),
    [
        ("cudnn", (1, 28), (1, 2)),
        ("cudnn_nondeterministic", (1, 28), (2, 3)),
        *(
            pytest.param(backend, window, axes, marks=pytest.mark.card)
            for backend in ("native", "cudnn", "cudnn_nondeterministic")
            for window in ((2, 2), (3, 2049))
            for axes in ((1, 2), (2, 3))
        ),
    ],
    ids=str,
)
def test_more_than_2_to_the_23_maxima(backend, window, axes):
    """One call of cuDNN 9.2 is reported to get these wrong, for a long window."""
    shape = 2, window[0] + 13, 160_000, 2
    rising = jnp.moveaxis(jnp.arange(np.prod(shape), dtype=np.float32).reshape(shape), (1, 2), axes)
    y = jaxpool.max_pool(rising, window, axes=axes, backend=backend)
    assert y.size > 2**23
    last_of_each_window = jnp.moveaxis(rising, axes, (1, 2))[:, window[0] - 1 :, window[1] - 1 :]
    assert jnp.array_equal(jnp.moveaxis(y, axes, (1, 2)), last_of_each_window)


def test_cudnn_refuses_that_many_in_one_image():
    x = jax.ShapeDtypeStruct((1, 2100, 2100, 2), np.float32)
    pool = functools.partial(jaxpool.max_pool, backend="cudnn")
    assert jax.eval_shape(functools.partial(pool, window_shape=(3, 3)), x).size > 2**23
    with pytest.raises(ValueError, match=r"may be wrong for more than 2\^23 results in one image"):
        jax.eval_shape(functools.partial(pool, window_shape=(7, 7)), x)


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
    axes = range(1, len(shape) - 1)
    y = jax.jit(lambda: pool(jnp.full(shape, 0.1), axes=axes, backend="native"))()
    np.testing.assert_allclose(y, 0.1, rtol=2e-6)


@pytest.mark.parametrize("pool", [jaxpool.max_pool, jaxpool.sum_pool])
@pytest.mark.parametrize(
    ("size", "window", "rank"), [(3, 10**5, 1), (50_000, 50_000, 1), (200, 200, 1), (60, 60, 2)]
)
def test_long_gradients_are_within_2e_6(pool, size, window, rank):
    x = np.zeros((1, *[size] * rank, 1), np.float32)
    middle = (0, *[size // 2] * rank, 0)
    x[middle] = 1
    y, pull_back = jax.vjp(lambda x: pool(x, (window,) * rank, 1, window - 1, backend="native"), x)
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


def checks_for_a_gpu():
    """Those of `python -m jaxpool check` that a CPU leaves out, and one dtype of the others."""
    native = (check for check in families.checks("native") if "bfloat16" in check.column)
    for check in *programs.checks(is_on_gpu=True), *families.checks("cudnn"), *native:
        needs_card = check.row in ("scratch on two streams", "in a CUDA graph")
        yield pytest.param(check, id=check.label, marks=[pytest.mark.card] * needs_card)


@pytest.mark.parametrize("check", list(checks_for_a_gpu()))
def test_the_installed_check(check):
    check.run(Outcome(*check[:3]))


@pytest.mark.parametrize("layer", speed.layers(is_on_gpu=False), ids=str)
def test_the_installed_check_times_the_same_pool_on_cudnn(layer):
    x = np.random.default_rng(0).random((1, layer.size, layer.size, 4), np.float32)
    pools = speed.pools(layer, LAYOUTS["NHWC"]).values()
    first, *others = (with_gradient(pool, x) for pool in pools)
    assert_same(others, [first] * 2)
