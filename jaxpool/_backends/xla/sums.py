"""Windowed sums in `lax`, and their transpose."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.activation import clamp
from jaxpool._backends.xla import reductions, tables
from jaxpool._backends.xla.reductions import shifted, widened
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import PLAIN_SUM, Axis, Divisor, Geometry, ceil_div, is_static

# XLA adds a window's elements one after another, which is within 8e-6 up to this many.
_MAX_PLAIN_TERMS = 256


def windowed_sum(
    x: jax.Array, *, geometry: Geometry, divisor: Divisor, activation: str | None, style: Style
) -> jax.Array:
    sums = _add_up(widened(x), geometry, style)
    is_exact = style.on_cpu or x.dtype == sums.dtype  # or else the rounding hides it
    return clamp(_divide(sums, geometry, divisor, style, is_exact).astype(x.dtype), activation)


def _add_up(x: jax.Array, geometry: Geometry, style: Style) -> jax.Array:
    zero = np.zeros((), x.dtype)
    if reductions.should_unroll(x, geometry, style):
        return functools.reduce(lax.add, reductions.unrolled_taps(x, geometry))
    is_long = is_static(geometry.taps) and geometry.taps > _MAX_PLAIN_TERMS
    if geometry.is_global or not is_long or not jnp.issubdtype(x.dtype, jnp.floating):
        return reductions.reduce(x, zero, lax.add, geometry)
    for dim, axis in reversed(geometry.by_dim):
        x = _add_up_axis(x, dim, axis)
    return x


def _add_up_axis(x: jax.Array, dim: int, axis: Axis) -> jax.Array:
    """A long window goes to a reduction, which XLA makes a tree, or else carries its error."""
    zero = np.zeros((), x.dtype)
    if axis.window <= _MAX_PLAIN_TERMS or axis.is_global or not reductions.slides(axis):
        return reductions.reduce_axis(x, zero, lax.add, dim, axis)
    if axis.tiles and is_static(*axis.fields):
        x, axis = reductions.without_crop(x, dim, axis)
        shape = (*x.shape[:dim], axis.out, axis.window, *x.shape[dim + 1 :])
        return shifted(x, dim, axis.pad_low, axis.span).reshape(shape).sum(dim + 1)
    return reductions.slide((x, jnp.zeros_like(x)), (zero, zero), _add_pairs, {dim: axis})[0]


def _add_pairs(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Each is a rounded sum and what the rounding lost (Knuth's two-sum)."""
    rounded = a[0] + b[0]
    from_b = rounded - a[0]
    lost = (a[0] - (rounded - from_b)) + (b[0] - from_b) + (a[1] + b[1])
    total = rounded + lost
    is_finite = lax.is_finite(total)
    return lax.select(is_finite, total, rounded), jnp.where(is_finite, lost - (total - rounded), 0)


def _divide(
    y: jax.Array, geometry: Geometry, divisor: Divisor, style: Style, is_exact: bool
) -> jax.Array:
    if divisor == PLAIN_SUM:
        return y
    counts = tables.window_divisors(geometry, divisor.taps, y.ndim, y.dtype)
    divisors = jnp.asarray(counts * abs(divisor.factor), y.dtype)
    y = -y if divisor.factor < 0 else y
    is_power_of_two = isinstance(counts, int) and math.frexp(counts * abs(divisor.factor))[0] == 0.5
    if is_power_of_two or style.is_exported:
        return y / divisors
    if not is_exact:  # a product is cheap enough for XLA to repeat in each window
        return y * (1 / divisors)
    # XLA would multiply by the reciprocal, and the mean of 41 ones would not be 1. It cannot see
    # that this is still the divisor.
    divisors = jnp.maximum(divisors, -jnp.abs(y))
    quotients = y / divisors
    if style.on_cpu:
        return quotients
    refined = quotients + (y - quotients * divisors) / divisors  # accelerators divide roughly
    return jnp.where(jnp.isfinite(refined), refined, quotients)


def spread(dy: jax.Array, *, geometry: Geometry, divisor: Divisor, style: Style) -> jax.Array:
    dx = _divide(widened(dy), geometry, divisor, style, style.on_cpu)
    is_one_sum = style.on_tpu or all(axis.stride == 1 for axis in geometry.axes)
    mirrored = tuple(filter(None, map(_mirrored, geometry.axes)))
    if is_one_sum and len(mirrored) == len(geometry.axes) and not geometry.is_global:
        spaced = reductions.spaced(dx, geometry)
        return _add_up(spaced, Geometry(geometry.dims, mirrored), style).astype(dy.dtype)
    for dim, axis in reversed(geometry.by_dim):
        dx = _spread_axis(dx, dim, axis, style)
    return dx.astype(dy.dtype)


def _mirrored(axis: Axis) -> Axis | None:
    """The transpose of a sum is a sum of stride 1, over cotangents that lie `stride` apart."""
    if not reductions.slides(axis) or (is_static(axis.pad_high) and axis.pad_high < 0):
        return None
    size = (axis.out - 1) * axis.stride + 1
    low, high = axis.extent - 1 - axis.pad_low, axis.size + axis.pad_low - size
    mirrored = Axis(size, axis.size, axis.window, 1, axis.dilation, low, high)
    return mirrored if is_static(*axis.fields) or reductions.slides(mirrored) else None


def _spread_axis(dy: jax.Array, dim: int, axis: Axis, style: Style) -> jax.Array:
    zero = np.zeros((), dy.dtype)
    if axis.is_global:
        return jnp.broadcast_to(dy, (*dy.shape[:dim], axis.size, *dy.shape[dim + 1 :]))
    if reductions.has_phases(axis):
        return _spread_by_phase(dy, dim, axis, style)
    owners = tables.owners(axis)
    is_brief = is_static(owners.longest) and owners.longest <= _tuning.MAX_GATHERED_WINDOWS
    if is_brief or not (mirrored := _mirrored(axis)):
        return reductions.reduce_runs(dy, zero, lax.add, dim, owners)
    return _add_up(
        reductions.spaced(dy, Geometry((dim,), (axis,))), Geometry((dim,), (mirrored,)), style
    )


def _spread_by_phase(dy: jax.Array, dim: int, axis: Axis, style: Style) -> jax.Array:
    """Cuts the axis into blocks of one stride.

    The last `whole` windows to start hold all of a block, and the one before them its first `part`
    elements. So the work and the memory are those of one sum over `dy`.
    """
    zero = np.zeros((), dy.dtype)
    whole, part = divmod(axis.window, axis.stride)
    blocks = ceil_div(axis.end + axis.pad_low, axis.stride)
    shape = (*dy.shape[:dim], blocks, axis.stride, *dy.shape[dim + 1 :])

    def in_blocks(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(jnp.expand_dims(values, dim + 1), shape)

    if whole > 1:
        recent = Axis(axis.out, blocks, whole, pad_low=whole - 1, pad_high=blocks - axis.out)
        dx = in_blocks(_add_up(dy, Geometry((dim,), (recent,)), style))
    else:
        dx = in_blocks(shifted(dy, dim, 0, blocks)) if whole else jnp.zeros(shape, dy.dtype)
    if part:
        is_held = lax.broadcasted_iota(np.int32, shape, dim + 1) < part
        dx += jnp.where(is_held, in_blocks(shifted(dy, dim, whole, blocks)), zero)
    return reductions.unspanned(lax.collapse(dx, dim, dim + 2), Geometry((dim,), (axis,)))
