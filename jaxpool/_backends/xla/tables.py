"""Per-axis tables of window positions.

Their columns are NumPy constants in exact 64-bit integers, or traced when a size is symbolic.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import min_dim

from jaxpool._geometry import Axis, Geometry, Size, Taps, ceil_div, is_static


class Runs(NamedTuple):
    """Rows of `length` positions, `step` apart from `first` on, and filled up with `filler`."""

    first: Any
    length: Any
    step: Size
    longest: Size
    filler: Size

    def at(self, ranks: jax.Array) -> jax.Array:
        """[rows, ranks]. The program computes it, so that no constant grows with the window."""
        first, length = (jnp.asarray(column, np.int32)[:, None] for column in self[:2])
        ranks = jnp.atleast_2d(ranks)
        return jnp.where(ranks < length, first + ranks * self.step, self.filler)

    def table(self) -> jax.Array:
        return self.at(jax.lax.iota(np.int32, self.longest))


def _namespace(axis: Axis) -> Any:
    return np if is_static(*axis.fields) else jnp


def _divmod_product(a: Any, b: Size, divisor: Size) -> tuple[Any, Any]:
    """`divmod(a * b, divisor)`, even if the product does not fit the type of a traced `a`."""
    if isinstance(a, np.ndarray):
        return np.divmod(a * b, divisor)
    b, divisor = jnp.asarray(b, a.dtype), jnp.asarray(divisor, a.dtype)
    ratio = b.astype(np.float32) / divisor.astype(np.float32)
    estimate = (a.astype(np.float32) * ratio).astype(a.dtype)
    # Both products may wrap around, but their small difference is right.
    correction, remainder = jnp.divmod(a * b - estimate * divisor, divisor)
    return estimate + correction, remainder


def _spans(count: Size, total: Size, xp: Any) -> tuple[Any, Any]:
    """The start and length of `[floor(i * total / count), ceil((i + 1) * total / count))`."""
    edges, remainders = _divmod_product(xp.arange(count + 1), total, count)
    return edges[:-1], xp.where(remainders > 0, edges + 1, edges)[1:] - edges[:-1]


def along(table: Any, dim: int, rank: int) -> jax.Array:
    """`table`, shaped to broadcast from dimension `dim` on in an array of `rank` dimensions."""
    return jnp.asarray(table).reshape((1,) * dim + table.shape + (1,) * (rank - dim - table.ndim))


def members(axis: Axis, xp: Any = None) -> Runs:
    """The real elements of each window. With `jnp` for `xp`, the program always computes them."""
    xp = xp or _namespace(axis)
    if axis.adaptive:
        return Runs(*_spans(axis.out, axis.size, xp), 1, axis.radix, axis.size)
    start = xp.arange(axis.out) * axis.stride - axis.pad_low
    skipped = xp.maximum(-(start // axis.dilation), 0)  # `ceil_div` could overflow int32
    length = xp.minimum(-((start - axis.end) // axis.dilation), axis.window) - skipped
    first = xp.where(length > 0, start + skipped * axis.dilation, 0)
    return Runs(first, xp.maximum(length, 0), axis.dilation, axis.radix, axis.size)


def owners(axis: Axis) -> Runs:
    """The windows that hold each element."""
    xp = _namespace(axis)
    if axis.adaptive:
        longest = min_dim(ceil_div(axis.out, axis.size) + 1, axis.out)
        return Runs(*_spans(axis.size, axis.out, xp), 1, longest, axis.out)
    i = xp.arange(axis.size)
    padded = i + axis.pad_low
    first = xp.maximum(ceil_div(padded - axis.extent + 1, axis.stride), 0)
    last = xp.where(i < axis.end, xp.minimum(padded // axis.stride, axis.out - 1), -1)
    step = 1
    if axis.dilation != 1:  # of those windows, the ones with o * stride = padded (mod dilation)
        common = math.gcd(axis.stride, axis.dilation)
        step = axis.dilation // common
        _, solution = _divmod_product(padded // common, pow(axis.stride // common, -1, step), step)
        first += (solution - first) % step
        last = xp.where(padded % common == 0, last, -1)
    length = xp.maximum((last - first) // step + 1, 0)
    longest = min_dim(ceil_div(axis.extent, axis.stride * step), axis.out)
    return Runs(xp.where(length > 0, first, 0), length, step, longest, axis.out)


def skipped_taps(geometry: Geometry, rank: int) -> Any:
    """The row-major number of each window's first real tap, shaped to broadcast against `y`."""
    skipped: Any = np.int32(0)
    for dim, axis in geometry.by_dim:
        skipped = skipped * np.int32(axis.window)
        if axis.pad_low > 0:
            padding = np.maximum(axis.pad_low - np.arange(axis.out) * axis.stride, 0)
            skipped = skipped + along(ceil_div(padding, axis.dilation).astype(np.int32), dim, rank)
    return skipped


def window_divisors(geometry: Geometry, counted: Taps, rank: int, dtype: np.dtype) -> Any:
    """How many taps each window counts: one number, or an array that broadcasts against `y`."""
    product: Any = 1
    for dim, axis in geometry.by_dim if counted != Taps.NONE else ():
        own = divisors(axis, counted)
        is_uniform = isinstance(own, np.ndarray) and own.min() == own.max()
        product = product * (int(own[0]) if is_uniform else along(own, dim, rank).astype(dtype))
    return product


def divisors(axis: Axis, counted: Taps) -> Any:
    """This axis's factor in each window's divisor. Never 0: an empty window averages to 0."""
    xp = _namespace(axis)
    if counted == Taps.REAL or axis.adaptive:
        return xp.maximum(members(axis).length, 1)
    room = axis.size + axis.pad_high + axis.pad_low - xp.arange(axis.out) * axis.stride
    return xp.clip(ceil_div(room, axis.dilation), 1, axis.window)
