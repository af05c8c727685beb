"""The primitives of sums with a weight for each tap."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import weighted
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._core.statistics import rules
from jaxpool._core.windows import pools
from jaxpool._geometry import Divisor, Taps, Weights

# x -> each window's sum of weight times element. With `counted` taps, the weights of each axis add
# up to 1, and a window that loses some is divided by the rest.
sum_p: Pool = rules.statistic(
    "weighted_sum",
    "x->y",
    shape=like_output,
    transpose=lambda dy, **params: spread_p.bind(dy, **params),
    xla=weighted.weighted_sum,
    adds=True,
)
# y -> the transpose of that
spread_p: Pool = rules.statistic(
    "weighted_spread",
    "y->x",
    shape=like_input,
    transpose=sum_p.bind,
    xla=weighted.weighted_spread,
    adds=True,
)


def normalized(weights: Weights) -> Weights:
    """Those of each axis add up to 1, unless all are 0."""
    scaled = (np.divide(own, max(own) or 1) for own in weights)
    return tuple(tuple((own / (math.fsum(own) or 1)).tolist()) for own in scaled)


def of(x: jax.Array, weights: Weights, counted: Taps = Taps.NONE, **windows: Any) -> jax.Array:
    """Each window's sum, with or without `weights`, in the dtype of `x`."""
    if not weights:
        divisor = None if counted == Taps.NONE else Divisor(counted)
        return pools.windowed_sum(x, divisor=divisor, **windows).astype(x.dtype)

    if jnp.iscomplexobj(x):
        return jax.lax.complex(*(of(z, weights, counted, **windows) for z in (x.real, x.imag)))

    def pool(params: dict[str, Any], x: jax.Array) -> jax.Array:
        return sum_p.bind(x, weights=weights, counted=counted, **params)

    terms = x.astype(np.int32) if x.dtype == np.uint32 else x  # both types wrap around alike
    return rules.apply(pool, terms, None, **windows).astype(x.dtype)
