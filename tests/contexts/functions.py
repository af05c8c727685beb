"""Every public function, as a call on `[batch, height, width, channels]`. A new one is one line."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool

SHAPE = (4, 16, 16, 8)  # large enough for XLA's CPU library to take an interest
BOXES = np.float32([[0, 0, 9, 12], [3.5, 2, 15, 6.25], [12, 9, 40, 7]])
INDICES = np.random.default_rng(0).integers(-1, 16 * 24, SHAPE, np.int32)
SHARED_MASK = np.random.default_rng(1).random((1, *SHAPE[1:3], 1)) < 0.7


def _with(*args, **options):
    return lambda pool, x, **more: pool(x, *args, **options, **more)


def _on_boxes(**options):
    return lambda pool, x: pool(x, np.broadcast_to(BOXES, (len(x), 3, 4)), (2, 4), **options)


def _on_a_pyramid(pool, x):
    scales = {"spatial_scales": (1, 0.5), "canonical_size": 8, "canonical_level": 1}
    return _on_boxes(**scales)(lambda x, *args, **k: pool([x, x[:, ::2, ::2]], *args, **k), x)


def _with_indices(*args):
    def call(pool, x, **more):
        y, indices = pool(x, *args, return_indices=True, **more)
        return y * (indices % 3 + 1).astype(y.dtype)

    return call


def _with_a_key(pool, x):
    return pool(x, (3, 2), (8, 12), key=jax.random.key(0))


FUNCTIONS = {
    "max_pool": _with_indices((3, 3), 2, "SAME"),
    "min_pool": _with((2, 3), 1, "SAME", dilation=(2, 1)),
    "avg_pool": _with((3, 3), 1, "SAME"),
    "sum_pool": _with((4, 6), 2, "SAME", activation="relu"),
    "lp_pool": _with((3, 2), 2, "SAME"),
    "blur_pool": _with((3, 4), 2, "SAME"),
    "var_pool": _with((3, 3), 1, "SAME", window_weights=[1, 2, 1]),
    "std_pool": _with((2, 3), 2, "SAME", ddof=1, min_count=3),
    "median_pool": _with((3, 3), 1, "SAME"),
    "quantile_pool": _with((2, 3), (2, 1), "SAME", q=0.25),
    "adaptive_max_pool": _with((6, 4)),
    "adaptive_avg_pool": _with((4, 6)),
    "global_max_pool": _with(),
    "global_avg_pool": _with(),
    "gem_pool": _with(),
    "fractional_max_pool": _with_a_key,
    "max_unpool": _with(INDICES, (16, 24)),
    "roi_align": _on_boxes(sampling_ratio=2),
    "roi_max_pool": _on_boxes(),
    "multiscale_roi_align": _on_a_pyramid,
    "reduce_window": _with(-np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1)),
    "pool": _with(0.0, lax.add, (3, 3), (2, 2), "SAME"),
}

_MODES = {"padding_mode": ("reflect", "wrap")}
# Each gives further arguments, for the functions that take them.
VARIANTS = {
    "plain": lambda x: {},
    "shared mask": lambda x: {"where": SHARED_MASK},
    "own mask": lambda x: {"where": x != 1},
    "weights": lambda x: {"weights": SHARED_MASK * np.float32(0.5)},
    "modes": lambda x: _MODES,
    "own mask and modes": lambda x: {"where": ~jnp.isnan(x), **_MODES},
}


@functools.cache
def variants_of(name):
    takes = inspect.signature(getattr(jaxpool, name)).parameters
    return [variant for variant, more in VARIANTS.items() if more(0.0).keys() <= takes.keys()]


def function(name, variant):
    """A new object each time, so that JAX traces it afresh. `JAXPOOL_BACKEND` picks its backend."""
    return lambda x: FUNCTIONS[name](getattr(jaxpool, name), x, **VARIANTS[variant](x))


def inputs():
    """Halves, which tie and add up exactly, with a few NaNs and infinities. Then a tangent."""
    x, dx = np.random.default_rng(2).integers(-6, 9, (2, *SHAPE)).astype(np.float32) / 2
    x[0, 3, 4, 0] = x[1, 8, 0, 1] = x[3, 15, 7, 6] = np.nan
    x[0, 7, 8, 2] = x[2, 0, 15, 5] = np.inf
    x[1, 4, 5, 3] = x[2, 1, 15, 5] = -np.inf
    x[3, 6:10, 6:10, 4] = 0
    return x, dx
