"""Per-axis tables of window positions.

They are NumPy constants in exact 64-bit integers, or traced arrays when a size is symbolic.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import min_dim

from jaxpool._geometry import Axis, Size, Taps, ceil_div, is_static


def _namespace(axis: Axis) -> Any:
    return np if is_static(*axis.fields) else jnp


def along(table: Any, dim: int, rank: int) -> jax.Array:
    """`table`, shaped to broadcast from dimension `dim` on in an array of `rank` dimensions."""
    return jnp.asarray(table).reshape((1,) * dim + table.shape + (1,) * (rank - dim - table.ndim))


def taps(axis: Axis) -> tuple[Any, Any]:
    """The first real element of each window, and how many it has."""
    xp = _namespace(axis)
    o = xp.arange(axis.out)
    if axis.adaptive:
        first = o * axis.size // axis.out
        return first, ceil_div((o + 1) * axis.size, axis.out) - first
    start = o * axis.stride - axis.pad_low
    skipped = xp.maximum(ceil_div(-start, axis.dilation), 0)
    count = xp.minimum(ceil_div(axis.end - start, axis.dilation), axis.window) - skipped
    return xp.where(count > 0, start + skipped * axis.dilation, 0), xp.maximum(count, 0)


def divisors(axis: Axis, counted: Taps) -> Any:
    """This axis's factor in each window's divisor. Never 0: an empty window averages to 0."""
    xp = _namespace(axis)
    if counted == Taps.REAL or axis.adaptive:
        return xp.maximum(taps(axis)[1], 1)
    room = axis.size + axis.pad_high + axis.pad_low - xp.arange(axis.out) * axis.stride
    return xp.clip(ceil_div(room, axis.dilation), 1, axis.window)


def members(axis: Axis) -> Any:
    """[out, radix]: the real elements of each window, filled up with `axis.size`."""
    xp = _namespace(axis)
    first, count = (column[:, None] for column in taps(axis))
    rank = xp.arange(axis.radix)
    return xp.where(rank < count, first + rank * axis.dilation, axis.size)


def most_owners(axis: Axis) -> Size:
    """A bound on the number of windows whose extent includes one element."""
    if axis.adaptive:
        return min_dim(ceil_div(axis.out, axis.size) + 1, axis.out)
    return min_dim(ceil_div(axis.extent, axis.stride), axis.out)


def owners(axis: Axis) -> Any:
    """[size, n]: the windows that hold each element, filled up with `axis.out`."""
    xp = _namespace(axis)
    i = xp.arange(axis.size)[:, None]
    if axis.adaptive:
        o = i * axis.out // axis.size + xp.arange(most_owners(axis))
        return xp.where(o * axis.size // axis.out <= i, xp.minimum(o, axis.out), axis.out)
    padded = i + axis.pad_low
    if is_static(*axis.fields) and axis.window < most_owners(axis):
        o, missed = divmod(padded - xp.arange(axis.window)[::-1] * axis.dilation, axis.stride)
    else:
        earliest = xp.maximum(ceil_div(padded - axis.extent + 1, axis.stride), 0)
        o = earliest + xp.arange(most_owners(axis))
        missed = (padded - o * axis.stride) % axis.dilation
    holds = (missed == 0) & (o >= 0) & (o < axis.out) & (o * axis.stride <= padded)
    return xp.where(holds & (i < axis.end), o, axis.out)
