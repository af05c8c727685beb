import math
from fractions import Fraction

import jax
import numpy as np
import pytest
import reference

import jaxpool

KEY = jax.random.key(3)


def windows(size, window, out, sample):
    step, u = Fraction(size - window, max(out - 1, 1)), Fraction(float(sample))
    starts = [math.floor((i + u) * step) - math.floor(u * step) for i in range(out - 1)]
    return [reference.Window(range(s, s + window), window) for s in [*starts, size - window]]


def expected_results(x, dims, window_shape, output_shape):
    """Values and indices, with the samples that docs/api.md promises."""
    pooled = range(-len(dims), 0)
    planes = np.moveaxis(x, dims, pooled)
    lead = planes.shape[: -len(dims)]
    samples = np.asarray(jax.random.uniform(KEY, (*lead, len(dims))))
    results = np.zeros((2, *lead, *output_shape))
    for at in np.ndindex(lead):
        axes = list(map(windows, planes[at].shape, window_shape, output_shape, samples[at]))
        results[:, *at] = reference.extremum(planes[at], range(len(dims)), axes)
    return [np.moveaxis(result, pooled, dims) for result in results]


@pytest.mark.parametrize(
    ("shape", "dims", "window_shape", "output_shape"),
    [
        ((2, 11, 14, 5), (1, 2), (2, 3), (7, 5)),
        ((2, 3, 9, 8), (2, 3), (3, 2), (7, 1)),
        ((50,), (0,), (2,), (9,)),
        ((6, 2, 7, 5), (0, 2, 3), (2, 1, 2), (4, 3, 2)),
    ],
)
def test_matches_the_reference(shape, dims, window_shape, output_shape, backend):
    rng = np.random.default_rng(0)
    x = rng.choice(np.float32([*range(20), np.nan, -np.inf]), shape)
    values, indices = expected_results(x, dims, window_shape, output_shape)
    dy = rng.choice(np.float32([*range(20), np.inf]), values.shape)

    def pool(x):
        # Reversed, as the order of `axes` must not matter.
        sizes = window_shape[::-1], output_shape[::-1]
        return jaxpool.fractional_max_pool(
            x, *sizes, key=KEY, axes=dims[::-1], return_indices=True, backend=backend
        )

    @jax.jit
    def results(x):
        y, pullback, found = jax.vjp(pool, x, has_aux=True)
        return y, found, *pullback(dy)

    y, found, gradient = results(x)
    np.testing.assert_array_equal(y, values)
    np.testing.assert_array_equal(found, np.int32(indices), strict=True)
    np.testing.assert_array_equal(gradient, reference.put(dy, np.int64(indices), dims, shape))


def test_keys(backend):
    x = np.arange(40, dtype=np.int32).reshape(40, 1)

    def pool(key):
        return jaxpool.fractional_max_pool(x, 2, (15,), key=key, backend=backend)

    np.testing.assert_array_equal(pool(jax.random.PRNGKey(3)), pool(KEY))
    keys = jax.random.split(KEY, 4)
    mapped = jax.vmap(pool)(keys)
    np.testing.assert_array_equal(mapped, [pool(key) for key in keys])
    assert len(np.unique(mapped, axis=0)) > 1
