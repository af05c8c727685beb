"""The primitives of sums with a weight for each tap."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import weighted
from jaxpool._core.entry import Request
from jaxpool._core.statistics import rules
from jaxpool._core.windows import pools
from jaxpool._geometry import Divisor, Taps, Weights

# x -> each window's sum of weight times element. With `counted` taps, the weights of each axis add
# up to 1, and a window that loses some is divided by the rest.
sum_p = rules.statistic("weighted_sum", "x->y", adds=True, xla=weighted.weighted_sum)
# y -> the transpose of that
spread_p = rules.statistic(
    "weighted_spread", "y->x", adds=True, xla=weighted.weighted_spread, transpose_of=sum_p
)


def normalized(weights: Weights) -> Weights:
    """Those of each axis add up to 1, unless all are 0."""
    scaled = (np.divide(own, max(own) or 1) for own in weights)
    return tuple(tuple((own / (math.fsum(own) or 1)).tolist()) for own in scaled)


def of(request: Request, x: jax.Array, weights: Weights, counted: Taps = Taps.NONE) -> jax.Array:
    """Each window's sum, with or without `weights`, in the dtype of `x`."""
    if not weights:
        divisor = None if counted == Taps.NONE else Divisor(counted)
        return pools.windowed_sum(request, x, divisor=divisor).astype(x.dtype)
    if jnp.iscomplexobj(x):
        return jax.lax.complex(*(of(request, z, weights, counted) for z in (x.real, x.imag)))
    terms = x.astype(np.int32) if x.dtype == np.uint32 else x  # both types wrap around alike
    y = rules.apply(request, sum_p, terms, None, weights=weights, counted=counted)
    return y.astype(x.dtype)
