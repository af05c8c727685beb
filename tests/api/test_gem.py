"""`gem_pool` against its formula in float64, where that stays in range."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same, run

import jaxpool


def formula(x, p, mask, eps):
    """The value and both gradients, over axis 1, in logarithms."""
    x, p = np.float64(x), np.float64(p)
    logs = np.log(np.where(mask, np.maximum(x, eps), 1))
    powers = np.where(mask, p * logs, -np.inf)
    peak = powers.max(1, keepdims=True)
    shares = np.exp(powers - peak)
    total, count = (
        shares.sum(1, keepdims=True),
        np.broadcast_to(mask, x.shape).sum(1, keepdims=True),
    )
    log_y = (peak + np.log(total / count)) / p
    by_x = np.exp(np.where(mask & (x > eps), (p - 1) * (logs - log_y), -np.inf)) / count
    by_p = np.exp(log_y) / p * (shares / total * (logs - log_y)).sum(1, keepdims=True)
    return np.exp(log_y)[:, 0], by_x, by_p[:, 0]


def value_and_gradients(backend, x, p, **options):
    def differentiate(x, p):
        y, pull_back = jax.vjp(
            functools.partial(jaxpool.gem_pool, axes=1, backend=backend, **options), x, p
        )
        return y, *pull_back(jnp.ones_like(y))

    return run(differentiate, x, p)


def test_values_and_gradients_at_every_scale(backend):
    random = np.random.default_rng(0)
    scales = np.array([1, 1e-30, 1e37, 1e-3])[:, None, None]
    x = np.float32(random.uniform(-1, 9, (4, 30, 7)) * scales)
    x[3, 0, 2:] = 3e38  # more times the rest than a float can hold
    p = np.float32(np.broadcast_to([-2, 0.5, 1, 1.001, 3, 8, 200], (4, 7)))
    mask = random.random((4, 30, 1)) < 0.8
    mask[:, 0] = True
    x[~mask[..., 0]] = np.nan
    found = value_and_gradients(backend, x, p, where=mask, eps=1e-32)
    for ours, wanted in zip(found, formula(x, p[:, None], mask, 1e-32), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-4, atol=2e-38)


def test_float16_neither_overflows_nor_underflows(backend):
    x = np.zeros((2, 49, 4), np.float16)
    x[0] = 41
    for p in (3.0, 8.0):
        y, by_x, by_p = value_and_gradients(backend, x, np.float32(p))
        assert y.dtype == np.float16
        np.testing.assert_array_equal(y, np.float16([[41] * 4, [1e-6] * 4]))
        np.testing.assert_array_equal(by_x[:, 0, 0], np.float16([1 / 49, 0]))
        assert by_p == 0


def test_zeros_infinities_and_nothing_valid(backend):
    x = np.float32([[0, 0], [0, 2], [np.inf, 1], [np.nan, 1], [np.nan, 1]])[..., None]
    mask = np.array([1, 1, 1, 1, 0])[:, None, None]
    p = np.full((5, 1), 2, np.float32)
    y, by_x, by_p = value_and_gradients(backend, x, p, eps=0, where=mask)
    np.testing.assert_allclose(y[:, 0], [0, 2**0.5, np.inf, np.nan, 0], rtol=1e-6)
    root, nan = 0.5**0.5, np.nan
    slopes = [[0, 0], [0, root], [root, 0], [nan, nan], [0, 0]]
    np.testing.assert_allclose(by_x[..., 0], slopes, rtol=1e-6)
    assert by_p[0] == by_p[2] == by_p[4] == 0 < by_p[1] < np.inf and np.isnan(by_p[3])


def test_exponents_near_zero(backend):
    """Against the series about the geometric mean, or further out the formula in float64."""
    p = np.float32([1e-42, 1e-30, 1e-8, -1e-8, 1e-4, -1e-3, 0.01, 0.06, 0.07, -0.3])[None]
    x = np.broadcast_to(np.float32([1, 2, 4, 8])[None, :, None], (1, 4, p.size))
    logs, is_tiny = np.log([1, 2, 4, 8]), np.abs(p) < 1e-6
    geometric = np.exp(logs.mean())
    limits = geometric, geometric / x / 4, geometric * logs.var() / 2
    exact = formula(x, np.where(is_tiny, 1, p)[:, None], True, 0)
    for ours, near, far in zip(value_and_gradients(backend, x, p), limits, exact, strict=True):
        np.testing.assert_allclose(ours, np.where(is_tiny, near, far), rtol=1e-5)


def test_second_derivatives():
    x, mask = np.random.default_rng(0).uniform(0.1, 2, (1, 4, 2)), np.array([[1], [0], [1], [1]])

    def ours(x, p):
        return jaxpool.gem_pool(x, p, axes=1, where=mask).sum()

    def plain(x, p):
        return (jnp.mean(x**p, 1, where=mask > 0) ** (1 / p)).sum()

    hessians = (run(jax.hessian(f, (0, 1)), x, np.array([2.5, -1])) for f in (ours, plain))
    assert_same(*hessians, tolerance=1e-5)


def test_shapes_and_dtypes():
    x = np.ones((2, 3, 4, 5), np.int8)
    for p, options, shape in (
        (3, {}, (2, 5)),
        ([1, 2, 3], {"axes": (2, 3)}, (2, 3)),
        (np.ones((3, 1, 1)), {"axes": (2, 3), "keepdims": True}, (2, 3, 1, 1)),
    ):
        y = jax.eval_shape(functools.partial(jaxpool.gem_pool, p=p, **options), x)
        assert (y.shape, y.dtype) == (shape, np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p": 0}, "p must be finite, and not 0"),
        ({"p": [1, np.nan, 1]}, "p must be finite, and not 0"),
        (
            {"p": np.ones(4)},
            r"p must be of a shape that broadcasts to that of the result, \(2, 3\)",
        ),
        ({"p": 1j}, "p must be real"),
        ({"eps": -1}, "eps must be at least 0"),
        ({"backend": "cudnn"}, "cuDNN has no such pool"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=f"gem_pool: .*{message}"):
        jaxpool.gem_pool(np.ones((2, 4, 3)), axes=1, **arguments)
