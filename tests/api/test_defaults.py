"""No default guesses: it gives the right answer, or an error that says why it cannot."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool
from jaxpool import nn

IMAGE = np.ones((6, 6, 3), np.float32)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: jaxpool.max_pool(x, 5, 1, "SAME"),
        lambda x: jaxpool.avg_pool(x, np.int64(2)),
        lambda x: jaxpool.lp_pool(x, 2),
        lambda x: jaxpool.adaptive_max_pool(x, 2),
        lambda x: jaxpool.fractional_max_pool(x, 2, 3, key=jax.random.key(0)),
        lambda x: jaxpool.max_unpool(x, np.zeros(x.shape, int), 9),
        lambda x: jaxpool.pool(x, 0.0, lax.add, 2),
        jaxpool.global_avg_pool,
        jaxpool.gem_pool,
        nn.MaxPool(2, 2),
        nn.GlobalMaxPool(),
    ],
)
def test_an_array_of_three_axes_is_not_guessed_at(pool):
    for function, x in ((pool, IMAGE), (jax.vmap(pool), IMAGE[None])):
        with pytest.raises(
            ValueError, match=r"\(6, 6, 3\) may be a batch of sequences or one image"
        ):
            function(x)


def test_the_error_shows_spellings_that_work():
    with pytest.raises(ValueError, match=r"axes=1 or .*=\(2,\); .* axes=\(0, 1\) or .*=\(2, 2\)"):
        jaxpool.max_pool(IMAGE, 2, 2)
    pool = functools.partial(jaxpool.max_pool, IMAGE, strides=2)
    assert pool(2, axes=1).shape == pool((2,)).shape == (6, 3, 3)
    assert pool(2, axes=(0, 1)).shape == pool((2, 2)).shape == (3, 3, 3)


@pytest.mark.parametrize("where", [[0.0, -1e9], [0.9, 0.1], jnp.ones(2, jnp.bfloat16), 1.0, 1j])
@pytest.mark.parametrize(
    "pool", [jaxpool.global_avg_pool, jaxpool.global_max_pool, jaxpool.gem_pool]
)
def test_a_mask_of_floats_is_an_error(pool, where):
    with pytest.raises(TypeError, match="where must be bool or integers"):
        pool([1.0, 3.0], axes=0, where=where)


@pytest.mark.parametrize("where", [[False, True], [0, 1], np.uint8([0, 255])])
def test_a_mask_of_integers(where):
    assert jaxpool.global_avg_pool([1.0, 3.0], axes=0, where=where) == 3


@pytest.mark.parametrize("as_layer", [False, True])
def test_what_an_average_counts_by_default(as_layer):
    def means(padding, where=None, **options):
        if as_layer:
            return nn.AvgPool(4, 1, padding, axes=0, **options)(np.ones(4), where=where).tolist()
        return jaxpool.avg_pool(np.ones(4), 4, 1, padding, axes=0, where=where, **options).tolist()

    assert means("CAUSAL") == means("causal") == means("SAME", [1, 1, 0, 1]) == [1] * 4
    assert means("CAUSAL", count_include_pad=True) == means([(3, 0)]) == [0.25, 0.5, 0.75, 1]
    assert means("SAME") == means("SAME", True, count_include_pad=True) == [0.75, 1, 0.75, 0.5]


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: jaxpool.avg_pool(x, 20001, 1, "REFLECT"),
        lambda x: jaxpool.lp_pool(x, 3, 1, "SAME", p=7, dilation=10**8),
    ],
)
def test_padding_that_dwarfs_the_arrays_is_refused(pool):
    with pytest.raises(ValueError, match=r"padding must be such that .* at most 2\^26 elements"):
        pool(np.ones((1, 8, 8, 3)))


def test_debug_nans_names_the_pool_that_made_one(backend):
    x = jnp.array([jnp.inf, -jnp.inf])
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="jaxpool_sum"):
        jaxpool.avg_pool(x, 2, axes=0, backend=backend)
    with jax.debug_nans(), jaxpool.patch(), pytest.raises(FloatingPointError):
        lax.reduce_window(x, 0.0, lax.add, (2,))
