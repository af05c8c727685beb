import functools
import inspect
import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool

ORIGINAL = lax.reduce_window
X = np.random.default_rng(0).normal(size=(2, 7, 6, 3)).astype(np.float32)
BYTES = (X * 100).clip(-128, 127).astype(np.int8)
NHWC = (1, 3, 2, 1), (1, 2, 2, 1)


@pytest.fixture
def chosen(backend, monkeypatch):
    """`reduce_window` has no `backend` argument."""
    monkeypatch.setenv("JAXPOOL_BACKEND", backend)


def program(function, x):
    return str(jax.make_jaxpr(lambda x: function(x))(x))


def test_the_signature_is_that_of_lax():
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (jaxpool.reduce_window, ORIGINAL)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("x", "arguments"),
    [
        (X, (-np.inf, lax.max, *NHWC, "same")),
        (X, (jnp.float32(np.inf), lax.min, [1, 1, 2, 2], None, [[0, 0], [0, 0], [3, 1], [-1, 2]])),
        (X, (0, lax.add, (2, 1, 3, 1), (1, 1, 1, 1), "SAME_LOWER", (1, 1, 1, 1), (1, 1, 2, 1))),
        (X, (0.0, jnp.add, (1, 1, 1, 1), (2, 1, 1, 2))),
        (BYTES, (np.int8(0), lax.add, *NHWC)),
        (BYTES, (-np.inf, lax.max, *NHWC)),
        (BYTES.view(np.uint8), (np.uint8(255), lax.min, *NHWC, [(0, 0), (4, 0), (0, 0), (0, 0)])),
        (X > 1, (False, lax.max, *NHWC)),
        (X[0, 0, :, 0], (np.array(-np.inf, np.float32), jnp.maximum, (2,))),
    ],
)
@pytest.mark.usefixtures("chosen")
def test_pools_reach_the_primitives_with_the_results_of_lax(x, arguments):
    assert "jaxpool_" in program(lambda x: jaxpool.reduce_window(x, *arguments), x)
    found, expected = (f(x, *arguments) for f in (jaxpool.reduce_window, ORIGINAL))
    np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, x: f(x, 1.0, lax.mul, *NHWC),
        lambda f, x: f(x, 0.0, lax.max, *NHWC),
        lambda f, x: f(x, 1.0, lax.add, *NHWC),
        lambda f, x: f(x, np.inf, lax.max, *NHWC),
        lambda f, x: f(x, x.min(), lax.max, *NHWC),
        lambda f, x: f(x, 0.0, lambda a, b: a + b, *NHWC),
        lambda f, x: f(x, 0.0, lax.add, *NHWC, "VALID", (1, 2, 1, 1)),
        lambda f, x: f(x, 0.0, lax.add, (1, 9, 1, 1)),
        lambda f, x: f(x, 0.0, lax.add, (1, 1, 1, 1)),
        lambda f, x: f(x[0, 0, 0, 0], 0.0, lax.add, ()),
        lambda f, x: f(x[:0], 0.0, lax.add, *NHWC),
        lambda f, x: f(x * 1j, np.complex64(-np.inf), lax.max, *NHWC),
        lambda f, x: f((x, x), (0.0, 0.0), lambda a, b: (a[0] + b[0], a[1] * b[1]), *NHWC),
    ],
)
def test_everything_else_goes_to_lax(call):
    ours, theirs = (functools.partial(call, f) for f in (jaxpool.reduce_window, ORIGINAL))
    assert program(ours, X) == program(theirs, X)


@pytest.mark.parametrize(
    "windows", [((2, 2),), (2,), ((1, 0, 1, 1),), (*NHWC, "full"), (*NHWC, (1, 1, 1, 1))]
)
def test_errors_are_those_of_lax(windows):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        ORIGINAL(X, 0.0, lax.add, *windows)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        jaxpool.reduce_window(X, 0.0, lax.add, *windows)


@pytest.mark.parametrize(
    ("start", "combine"),
    [
        (lambda: jnp.array(-jnp.inf), lax.max),
        (lambda: -jnp.float32(jnp.inf), lax.max),
        (lambda: jnp.array(np.inf, jnp.bfloat16).astype(np.float32), lax.min),
        (lambda: jnp.float32(0), lax.add),
        (lambda: jnp.zeros(()), lax.add),
    ],
)
@pytest.mark.parametrize("inside", [lambda f: f, jax.jit], ids=["grad inside", "jit inside"])
def test_an_identity_that_is_made_while_tracing(start, combine, inside):
    def slope(reduce_window, start):
        return jax.vmap(jax.grad(inside(lambda x: reduce_window(x, start(), combine, *NHWC).sum())))

    ours = jax.jit(slope(jaxpool.reduce_window, start))
    assert "jaxpool_" in program(ours, X[None])
    number = float(start())
    np.testing.assert_array_equal(ours(X[None]), slope(ORIGINAL, lambda: number)(X[None]))


@pytest.mark.parametrize(("init", "combine"), [(-np.inf, lax.max), (0.0, lax.add), (1.0, lax.mul)])
@pytest.mark.parametrize("x", [X, X[0]], ids=["batch", "no batch"])
def test_pool_is_that_of_flax(init, combine, x):
    for windows in (((3, 2), (2, 1), "SAME"), ((2, 1), None, [(1, 2), (0, 1)])):
        found, expected = (f(x, init, combine, *windows) for f in (jaxpool.pool, nn.pool))
        np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)


def flax_model():
    model = nn.Sequential(
        [
            nn.Conv(4, (2, 2)),
            lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"),
            lambda x: nn.avg_pool(x, (2, 2), padding="SAME", count_include_pad=False),
        ]
    )
    return functools.partial(model.apply, jax.jit(model.init)(jax.random.key(0), X))


def equinox_model():
    convolution = eqx.nn.Conv2d(7, 4, 1, key=jax.random.key(0))
    pools = eqx.nn.MaxPool2d(3, 2, 1, use_ceil=True), eqx.nn.AvgPool2d(2)
    return jax.vmap(eqx.nn.Sequential([convolution, *pools]))


@pytest.mark.parametrize("build", [flax_model, equinox_model])
def test_a_patched_model_reaches_the_kernels(build, backend, chosen):
    model = build()

    def step():
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(model(x)).sum())).lower(X)

    with jaxpool.patch():
        patched = step()
    plain = step()
    assert "jaxpool" not in plain.as_text()
    assert "select_and_scatter" in plain.as_text()
    assert "select_and_scatter" not in patched.as_text()
    if backend == "native":
        assert "@jaxpool_" in patched.as_text()
        assert "reduce_window" not in patched.as_text()
    for found, expected in zip(patched.compile()(X), plain.compile()(X), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_patch_and_unpatch():
    assert ORIGINAL.__module__.startswith("jax.")
    try:
        jaxpool.patch()
        jaxpool.patch()
        with jaxpool.patch():
            pass
        assert jax.lax.reduce_window is jaxpool.reduce_window
    finally:
        jaxpool.unpatch()
    assert jax.lax.reduce_window is ORIGINAL
    jaxpool.unpatch()
    with pytest.raises(ZeroDivisionError), jaxpool.patch():
        raise ZeroDivisionError
    assert jax.lax.reduce_window is ORIGINAL


def test_a_traced_function_keeps_its_program():
    pool = jax.jit(lambda x: nn.max_pool(x, (2, 2)))
    pool.trace(X)
    with jaxpool.patch():
        assert "jaxpool_" not in str(pool.trace(X).jaxpr)
        assert "jaxpool_" in str(pool.trace(X[:1]).jaxpr)
    assert "jaxpool_" in str(pool.trace(X[:1]).jaxpr)
