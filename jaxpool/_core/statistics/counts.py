"""How many valid elements each window has, and NaN where they are too few."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import tables, weighted
from jaxpool._core.entry import Request
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import sums
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Taps, Weights


def valid_elements(request: Request, mask: jax.Array | None, weights: Weights, rank: int) -> Any:
    """A number, or what broadcasts against the result. A tap whose weight is 0 has none."""
    geometry = request.geometry
    present = tuple(tuple(float(weight != 0) for weight in own) for own in weights)
    if all(map(all, present)):
        present = ()
    if mask is not None:
        mask = jnp.broadcast_to(mask, geometry.in_shape(mask.shape))
        return sums.of(request, mask.astype(np.float32), present)
    if present:
        return weighted.totals(geometry, present, Taps.REAL, rank, np.dtype(np.float32))
    product: Any = 1
    for dim, axis in geometry.padded.by_dim:
        own = axis.window
        if axis.is_padded:  # the program counts them, so that no constant grows with a series
            own = tables.along(tables.members(axis, jnp).length.astype(np.float32), dim, rank)
        product = product * own
    return product


def with_minimum(
    request: Request, y: jax.Array, min_count: int, mask: jax.Array | None, weights: Weights = ()
) -> jax.Array:
    is_enough = not min_count or valid_elements(request, mask, weights, y.ndim) >= min_count
    if is_enough is True:
        return y
    is_enough = jax.lax.broadcast_to_rank(jnp.asarray(is_enough), y.ndim)
    return masks.filled(*placement.with_mask(y, is_enough), np.nan)


def extremum(request: Request, x: jax.Array, mask: Any, min_count: int, **options: Any) -> Any:
    return with_minimum(request, pools.extremum(request, x, mask, **options), min_count, mask)
