"""Each row of the rule in docs/backends.md, and that no form changes a result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from programs import assert_same, lowered_for, targets

import jaxpool
from jaxpool._jax import mlir

X = jax.ShapeDtypeStruct((8, 32, 32, 32), np.float32)
IN_THE_LIBRARY = ["native" if mlir.NEEDS_FENCES else "xla"]


def conv(x, features=32, layout="NHWC"):
    kernel = jnp.ones((3, 3, 32, features), x.dtype)
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, (layout, "HWIO", layout))


def halve(x, **options):
    return jaxpool.max_pool(x, 2, 2, **options)


def slope(function):
    return jax.grad(lambda x: (function(x) ** 2).sum())


def in_a_loop(function):
    return lambda x: lax.map(function, x.reshape(-1, 1, 8, 8, 4))


def backends(function, *args, platform="cpu"):
    text = jaxpool.explain(function, *args, platform=platform, details=True)
    return [line.split()[1].rstrip(",") for line in text.splitlines() if "backend:" in line]


@pytest.mark.parametrize(
    ("function", "on_cpu", "on_cuda"),
    [
        (halve, ["native"], ["native"]),
        (lambda x: halve(x.astype(jnp.bfloat16).reshape(8, 16, 64, 32)), ["native"], ["native"]),
        (jaxpool.global_avg_pool, ["native"], ["native"]),
        (lambda x: halve(jax.nn.relu(x)), ["native"], ["xla"]),
        (lambda x: halve(jnp.tanh(x)), ["xla"], ["xla"]),
        (lambda x: halve(jnp.tanh(x), backend="native"), ["native"], ["native"]),
        (lambda x: halve(jax.jit(conv)(x)), IN_THE_LIBRARY, ["xla"]),
        (lambda x: conv(halve(x)), IN_THE_LIBRARY, ["native"]),
        (lambda x: jaxpool.global_avg_pool(x * x), IN_THE_LIBRARY, ["xla"]),
        (lambda x: jaxpool.max_pool(jax.nn.relu(conv(x)), 3, 2), ["native"], ["xla"]),
        (lambda x: jaxpool.max_pool(jax.nn.relu(conv(x)), 7), ["native"], ["native"]),
        (lambda x: jaxpool.adaptive_avg_pool(conv(x), 5), ["native"], ["native"]),
        (slope(lambda x: halve(jax.nn.relu(conv(x)))), ["native"] * 2, ["native"] * 2),
        (slope(jaxpool.global_avg_pool), ["native"] * 2, ["native", "xla"]),
        (slope(lambda x: jaxpool.global_avg_pool(2 * x)), [*IN_THE_LIBRARY, "xla"], ["xla"] * 2),
        (slope(lambda x: jaxpool.avg_pool(jax.nn.relu(x), 2, 2)), ["native", "xla"], ["xla"] * 2),
        (slope(lambda x: jaxpool.avg_pool(jax.nn.relu(x), 3, 2)), ["native"] * 2, ["xla"] * 2),
        (in_a_loop(slope(halve)), ["xla"] * 2, ["native"] * 2),
    ],
)
def test_the_rule(function, on_cpu, on_cuda):
    assert backends(function, X) == on_cpu
    assert backends(function, X, platform="cuda") == on_cuda
    assert bool(targets(lowered_for("cpu", function, X))) == ("native" in on_cpu)


def test_the_shapes_of_other_arguments_decide_nothing():
    assert backends(halve, X.update(shape=(32, 32, 32, 32))) == ["native"]


def test_a_gradient_on_a_gpu_takes_the_layout_of_the_convolutions():
    step = slope(lambda x: halve(conv(x, 40, "NCHW"), axes=(2, 3)))
    text = jaxpool.explain(step, X, platform="cuda", details=True)
    assert "float32[8,32,32,40] -> float32[8,16,16,40]" in text
    assert text.count("as it runs in the layout that this card's convolutions use") == 2


@pytest.mark.cpu
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize("exported", [False, True])
def test_every_form_keeps_nan_and_infinity(dtype, exported):
    """On arrays large enough for XLA's CPU library, which drops NaN from a maximum."""
    random = np.random.default_rng(0)
    x = random.integers(-8, 8, (4, 48, 48, 32)).astype(dtype)
    for odd in (np.nan, np.inf, -np.inf):
        x[random.random(x.shape) < 3e-4] = odd

    def program(x, backend):
        def layer(scale):  # a product, so that a pool joins the library's fusion
            return (x[..., None] @ jnp.full((1, 1), scale, dtype))[..., 0] * 2

        options = {"backend": backend}
        return [
            halve(layer(1), **options),
            jaxpool.min_pool(layer(2), 3, 3, "SAME", activation="relu6", **options),
            jaxpool.avg_pool(layer(3), 2, 2, activation="relu", **options),
            halve(x + 1, **options).sum(-1),
            jaxpool.global_max_pool(x - 1, **options),
            *jaxpool.adaptive_max_pool(x, 1, return_indices=True, **options),
            *(jaxpool.max_pool(x, *w, **options) for w in [(3, 2), (7, 1), (17, 1), (2, 3)]),
            jaxpool.adaptive_max_pool(x, (5, 1), **options),
        ]

    ours = jax.jit(lambda x: program(x, "xla"))
    ours = jax.export.export(ours)(x).call if exported else ours
    assert_same(ours(x), jax.jit(lambda x: program(x, "native"))(x))
