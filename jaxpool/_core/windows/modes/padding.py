"""The padding of the modes other than "constant", as real elements."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from jaxpool._backends.xla.reductions import widened
from jaxpool._geometry import Axis, Geometry, Size, ceil_div, is_static


def sources(axis: Axis, positions: jax.Array) -> jax.Array:
    """Which element lies at each position. Position 0 is the first of the unpadded axis."""
    size = jnp.asarray(axis.size, positions.dtype)
    if axis.mode == "edge":
        return jnp.clip(positions, 0, size - 1)
    if axis.mode == "wrap":
        return positions % size
    # Between two mirrors, the elements run forwards and backwards by turns.
    repeats_edge = int(axis.mode == "symmetric")
    length = jnp.maximum(size - 1 + repeats_edge, 1)
    turn, rank = jnp.divmod(positions, length)
    return jnp.where(turn % 2 == 0, rank, size - 1 - rank)


def _cycle(x: jax.Array, dim: int, mode: str, start: int, stop: int) -> jax.Array:
    """Positions `start` to `stop`, by operations whose transposes add in a fixed order."""
    size = x.shape[dim]
    if mode != "wrap" and size > 1:
        skipped = int(mode == "reflect")
        back = lax.rev(lax.slice_in_dim(x, skipped, size - skipped, axis=dim), [dim])
        x = lax.concatenate([x, back], dim)
    first = start % x.shape[dim]
    periods = ceil_div(first + stop - start, x.shape[dim])
    repeated = jnp.tile(x, tuple(periods if d == dim else 1 for d in range(x.ndim)))
    return lax.slice_in_dim(repeated, first, first + stop - start, axis=dim)


def _margin(x: jax.Array, dim: int, axis: Axis, width: Size, is_low: bool) -> jax.Array:
    """The `width` elements of padding next to one end of the axis."""
    if axis.mode == "edge":
        at = 0 if is_low else axis.size - 1
        end = lax.slice_in_dim(x, at, at + 1, axis=dim)
        return jnp.broadcast_to(end, (*x.shape[:dim], width, *x.shape[dim + 1 :]))
    if not is_static(axis.size, width):
        positions = lax.iota(np.int32, width) + (-width if is_low else axis.size)
        return jnp.take(x, sources(axis, positions), dim, mode="clip")
    near = min(axis.size, width + 1)
    first = 0 if is_low != (axis.mode == "wrap") else axis.size - near
    start = -width if is_low else near
    return _cycle(
        lax.slice_in_dim(x, first, first + near, axis=dim), dim, axis.mode, start, start + width
    )


def stretch(x: jax.Array, dim: int, axis: Axis, start: Size, stop: Size) -> jax.Array:
    """Positions `start` to `stop` along `dim`, of which at least one is inside the axis."""
    before, after = max_dim(-start, 0), max_dim(stop - axis.size, 0)
    parts = [lax.slice_in_dim(x, start + before, stop - after, axis=dim)]
    if before != 0:
        parts.insert(0, _margin(x, dim, axis, before, is_low=True))
    if after != 0:
        parts.append(_margin(x, dim, axis, after, is_low=False))
    return lax.concatenate(parts, dim)


def padded(x: jax.Array, geometry: Geometry) -> jax.Array:
    """The input of `geometry.padded`."""
    for dim, axis in geometry.by_dim:
        if axis.has_mode:
            low, high = axis.margins
            x = stretch(x, dim, axis, -low, axis.size + high)
    return x


def on_copy(primitive: Any, *operands: jax.Array, geometry: Geometry, **params: Any) -> Any:
    """The primitive over `geometry.padded`, on padded copies of the operands that are like `x`."""
    sides = primitive.per_shard.sides
    pairs = zip(operands, sides, strict=False)
    first, *others = (padded(array, geometry) if side in "xo" else array for array, side in pairs)
    pool = functools.partial(primitive.bind, geometry=geometry.padded, **params)
    if not sides.endswith("x"):
        return pool(first, *others)
    # Each element of padding is added to the one that it copies, and the gradient rounds once.
    dx = pool(widened(first), *others)
    like = lax.slice(dx, (0,) * dx.ndim, geometry.in_shape(dx.shape))  # only its type matters
    return jax.vjp(lambda x: padded(x, geometry), like)[1](dx)[0].astype(first.dtype)


def unpadded_indices(indices: jax.Array, geometry: Geometry) -> jax.Array:
    """From positions in the padded array to those of the elements that they copy. -1 stays."""
    rest, result = indices, jnp.zeros_like(indices)
    weight: Any = 1
    for axis in reversed(geometry.axes):
        rest, position = jnp.divmod(rest, axis.padded.size)
        if axis.has_mode:
            position = sources(axis, position - axis.margins[0])
        result += position * weight
        weight *= axis.size
    return jnp.where(indices < 0, -1, result)
