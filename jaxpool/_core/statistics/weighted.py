"""Sums and means with weights or a minimum count, from checked arguments."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.activation import activate
from jaxpool._backends.xla import weighted
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import counts, means, sums
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Divisor, Taps, Weights


def windowed_sum(
    x: jax.Array,
    mask: jax.Array | None,
    element_weights: jax.Array | None = None,
    *,
    divisor: Divisor | None,
    weights: Weights = (),
    activation: str | None = None,
    min_count: int = 0,
    **windows: Any,
) -> jax.Array:
    """Each window's weighted sum, promoted as by `jnp.sum`; or with a `divisor`, by `jnp.mean`."""
    if element_weights is None and not weights:
        is_plain_mean = divisor == Divisor(Taps.REAL) and not activation
        if min_count and is_plain_mean and means.suits(x, mask, windows["geometry"]):
            return means.of(x, mask, min_count, **windows)
        y = pools.windowed_sum(x, mask, divisor=divisor, activation=activation, **windows)
        return counts.with_minimum(y, min_count, mask, **windows)

    dtype = pools.promoted_dtype(x.dtype, jnp.mean if divisor else jnp.sum)
    counted, factor = divisor or Divisor()
    own = weights if counted == Taps.NONE else sums.normalized(weights)
    if element_weights is None and _fits_int32(x.dtype, dtype, own):
        terms = x.astype(np.int32)
    elif element_weights is None and mask is None and factor == 1:
        terms = x.astype(dtype)
    else:
        terms = x.astype(accumulator_dtype(dtype))

    terms, shares = _weighed(windows["function"], terms, mask, element_weights)
    if shares is None or counted == Taps.NONE:
        y = sums.of(terms, own, counted, **windows)
    else:
        y = _averaged(sums.of(terms, own, **windows), shares, own, counted, **windows)
    y = activate((y if factor == 1 else y / factor).astype(dtype), activation)
    valid = None if shares is None else shares != 0
    return counts.with_minimum(y, min_count, valid, weights, **windows)


def _fits_int32(given: np.dtype, result: np.dtype, weights: Weights) -> bool:
    """Whether a sum of narrow integers can be taken in the kernels' only integer type."""
    gain = math.prod(sum(map(abs, own)) for own in weights)
    return jnp.issubdtype(result, jnp.integer) and gain * 256**given.itemsize <= 2**31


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
    y: jax.Array, shares: jax.Array, weights: Weights, counted: Taps, **windows: Any
) -> jax.Array:
    geometry = windows["geometry"]
    shares = jnp.broadcast_to(shares, geometry.in_shape(shares.shape))
    y, totals = placement.with_mask(y, sums.of(shares, weights, **windows))
    if counted == Taps.PADDED and any(axis.is_padded for axis in geometry.padded.axes):
        padded, real = (
            weighted.totals(geometry, weights, taps, totals.ndim, totals.dtype)
            for taps in (Taps.PADDED, Taps.REAL)
        )
        totals = totals + (padded - real)
    return masks.filled(y / masks.filled(totals, totals != 0, 1).astype(y.dtype), totals != 0)
