"""From `x1, y1, x2, y2` to what the primitives on regions read. All backends share this."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Shape, Size

EDGE_LIMIT = 2**30  # above the product of an axis's size and its number of bins


def is_finite(boxes: jax.Array) -> jax.Array:
    return jnp.isfinite(boxes).all(-1)


def rectangles(boxes: jax.Array, scale: Any, aligned: bool) -> jax.Array:
    """Top, left, height and width, in pixels of the map."""
    x1, y1, x2, y2 = jnp.unstack(boxes, axis=-1)
    starts = [corner * scale - 0.5 * aligned for corner in (y1, x1)]
    extents = [(y2 - y1) * scale, (x2 - x1) * scale]
    return jnp.stack(starts + [e if aligned else jnp.maximum(e, 1) for e in extents], -1)


def levels_and_scales(
    boxes: jax.Array, scales: Sequence[float], canonical_size: float, canonical_level: float
) -> tuple[jax.Array, jax.Array]:
    """Each box's place among the `scales`, which descend by halves, and that scale."""
    x1, y1, x2, y2 = jnp.unstack(boxes, axis=-1)
    area = (x2 - x1) * (y2 - y1)
    levels, own = jnp.zeros_like(area, np.int32), jnp.full_like(area, scales[0])
    for place, scale in enumerate(scales[1:], 1):
        # Comparing areas needs no logarithm, which devices round in different ways.
        with np.errstate(over="ignore"):
            side = canonical_size * np.exp2(-np.log2(scale) - canonical_level - 1e-6)
            is_large = area >= (side**2).astype(area.dtype)
        levels, own = jnp.where(is_large, place, levels), jnp.where(is_large, scale, own)
    return levels, own


def bin_edges(boxes: jax.Array, scale: float, size: Shape, out: Shape) -> jax.Array:
    """`[..., rows + columns, 2]`: the first pixel and the stop of each bin, within the image."""
    largest = jnp.finfo(boxes.dtype).max
    corners = lax.round(jnp.clip(boxes * scale, -largest, largest))
    x1, y1, x2, y2 = jnp.split(corners, 4, -1)
    return jnp.concatenate([_bins(y1, y2, size[0], out[0]), _bins(x1, x2, size[1], out[1])], -2)


def _bins(first: jax.Array, last: jax.Array, size: Size, out: Size) -> jax.Array:
    """Edge `i` is `((out - i) * first + i * last + i) / out`, for corners of any magnitude.

    In int32 that numerator wraps around, and in floats it is rounded. But it matters only near the
    image, where the first is exact, and the second tells where that is.
    """
    corners = first, jnp.maximum(last, first)
    i = lax.broadcasted_iota(np.int32, (*(1,) * (first.ndim - 1), out + 1), first.ndim - 1)
    factors = out - i, i

    def combined(values: Sequence[jax.Array]) -> jax.Array:
        a, b = (factor.astype(v.dtype) * v for factor, v in zip(factors, values, strict=True))
        return a + b

    # In halves, so that products are exact and can cancel; and scaled, so that none overflows.
    scaled = [corner * 2.0**-32 for corner in corners]
    limits = jnp.finfo(first.dtype)
    heads = [lax.reduce_precision(x, limits.nexp, limits.nmant // 2) for x in scaled]
    estimate = combined(heads) + combined([x - head for x, head in zip(scaled, heads, strict=True)])
    exact = combined(list(map(_wrapped, corners))) + i
    far = jnp.where(estimate < 0, np.int32(-EDGE_LIMIT), np.int32(EDGE_LIMIT))
    numerators = jnp.where(jnp.abs(estimate) < EDGE_LIMIT * 2.0**-32, exact, far)
    edges = numerators[..., :-1] // out, -(-numerators[..., 1:] // out)
    return jnp.clip(jnp.stack(edges, -1), 0, size)


def _wrapped(whole: jax.Array) -> jax.Array:
    """A whole number modulo 2^32."""
    magnitude = jnp.abs(whole)
    low = (magnitude - jnp.floor(magnitude * 2.0**-32) * 2.0**32).astype(np.uint32).astype(np.int32)
    return jnp.where(whole < 0, -low, low)
