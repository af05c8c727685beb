"""How many valid elements each window has, and NaN where they are too few."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import tables, weighted
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import sums
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Axis, Taps, Weights


def valid_elements(mask: jax.Array | None, weights: Weights, rank: int, **windows: Any) -> Any:
    """A number, or what broadcasts against the result. A tap whose weight is 0 has none."""
    geometry = windows["geometry"]
    present = tuple(tuple(float(weight != 0) for weight in own) for own in weights)
    if all(map(all, present)):
        present = ()
    if mask is not None:
        mask = jnp.broadcast_to(mask, geometry.in_shape(mask.shape))
        return sums.of(mask.astype(np.float32), present, **windows)
    if present:
        return weighted.totals(geometry, present, Taps.REAL, rank, np.dtype(np.float32))
    product: Any = 1
    for dim, axis in geometry.padded.by_dim:
        own = tables.along(_real_taps(axis), dim, rank) if axis.is_padded else axis.window
        product = product * own
    return product


def _real_taps(axis: Axis) -> jax.Array:
    """Of each window. The program computes them, so that no constant grows with a series."""
    start = jax.lax.iota(np.int32, axis.out) * axis.stride - axis.pad_low
    first, stop = (
        jnp.clip(-((start - edge) // axis.dilation), 0, axis.window) for edge in (0, axis.end)
    )
    return jnp.maximum(stop - first, 0).astype(np.float32)


def with_minimum(
    y: jax.Array, min_count: int, mask: jax.Array | None, weights: Weights = (), **windows: Any
) -> jax.Array:
    is_enough = not min_count or valid_elements(mask, weights, y.ndim, **windows) >= min_count
    if is_enough is True:
        return y
    is_enough = jax.lax.broadcast_to_rank(jnp.asarray(is_enough), y.ndim)
    return masks.filled(*placement.with_mask(y, is_enough), np.nan)


def extremum(
    x: jax.Array,
    mask: jax.Array | None,
    *,
    min_count: int,
    minimum: bool,
    activation: str | None,
    indices: bool,
    **windows: Any,
) -> Any:
    y = pools.extremum(x, mask, minimum=minimum, activation=activation, indices=indices, **windows)
    return with_minimum(y, min_count, mask, **windows)
