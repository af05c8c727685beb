"""Sums and means with weights or a minimum count, from checked arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.activation import activate
from jaxpool._backends.xla import weighted
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import Request
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import counts, means, sums
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Divisor, Taps, Weights


def windowed_sum(
    request: Request,
    x: jax.Array,
    mask: jax.Array | None,
    element_weights: jax.Array | None = None,
    *,
    divisor: Divisor | None,
    weights: Weights = (),
    activation: str | None = None,
    min_count: int = 0,
) -> jax.Array:
    """Each window's weighted sum, promoted as by `jnp.sum`; or with a `divisor`, by `jnp.mean`."""
    if element_weights is None and not weights:
        is_plain_mean = divisor == Divisor(Taps.REAL) and not activation
        if min_count and is_plain_mean and means.suits(x, mask, request.geometry):
            return means.of(request, x, mask, min_count)
        y = pools.windowed_sum(request, x, mask, divisor, activation)
        return counts.with_minimum(request, y, min_count, mask)

    dtype = pools.promoted_dtype(x.dtype, jnp.mean if divisor else jnp.sum)
    counted, factor = divisor or Divisor()
    own = weights if counted == Taps.NONE else sums.normalized(weights)
    gain = math.prod(sum(map(abs, each)) for each in own)
    if element_weights is None and pools.fits_int32(x.dtype, dtype, gain):
        terms = x.astype(np.int32)
    elif element_weights is None and mask is None and factor == 1:
        terms = x.astype(dtype)
    else:
        terms = x.astype(accumulator_dtype(dtype))

    terms, shares = _weighed(request.function, terms, mask, element_weights)
    if shares is None or counted == Taps.NONE:
        y = sums.of(request, terms, own, counted)
    else:
        y = _averaged(request, sums.of(request, terms, own), shares, own, counted)
    y = activate((y if factor == 1 else y / factor).astype(dtype), activation)
    valid = None if shares is None else shares != 0
    return counts.with_minimum(request, y, min_count, valid, weights)


def _weighed(
    function: str, x: jax.Array, mask: jax.Array | None, weights: jax.Array | None
) -> tuple[jax.Array, jax.Array | None]:
    """Each element times its weight; and that weight, which is 0 where it is masked."""
    dtype = x.real.dtype
    if mask is not None:
        x, mask = placement.with_mask(x, mask)
        x = masks.filled(x, mask)
    if weights is None:
        return x, None if mask is None else mask.astype(dtype)
    if jnp.issubdtype(dtype, jnp.integer) and jnp.issubdtype(weights.dtype, jnp.floating):
        raise TypeError(
            f"{function}: weights must be integers, as this sum is of {dtype} (or make `inputs` "
            f"floats), got {weights.dtype!r}"
        )
    x, weights = placement.with_mask(x, weights.astype(dtype))
    weights = weights if mask is None else masks.filled(weights, mask)
    # A finite element stays, since a weight of 0 has a derivative too.
    return weights.astype(x.dtype) * masks.filled(x, (weights != 0) | jnp.isfinite(x)), weights


def _averaged(
    request: Request, y: jax.Array, shares: jax.Array, weights: Weights, counted: Taps
) -> jax.Array:
    geometry = request.geometry
    shares = jnp.broadcast_to(shares, geometry.in_shape(shares.shape))
    y, totals = placement.with_mask(y, sums.of(request, shares, weights))
    if counted == Taps.PADDED and geometry.padded.is_padded:
        padded, real = (
            weighted.totals(geometry, weights, taps, totals.ndim, totals.dtype)
            for taps in (Taps.PADDED, Taps.REAL)
        )
        totals = totals + (padded - real)
    return masks.filled(y / masks.filled(totals, totals != 0, 1).astype(y.dtype), totals != 0)
