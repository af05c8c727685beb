"""Maxima and minima in `lax`, and their offsets.

A maximum over devices may drop NaN. So does the CPU library of older releases, wherever it takes
`lax.max` over. This therefore compares and selects, which the library leaves alone, or else
carries the NaN beside the maximum.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.activation import clamp, has_slope
from jaxpool._backends.xla import reductions, tables
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, is_static

_NO_WINNER = np.array(2**32 - 1, np.uint32)
_EXACT_IN_FLOAT32 = 2**24


def extremum(
    x: jax.Array, *, geometry: Geometry, minimum: bool, activation: str | None, style: Style
) -> jax.Array:
    # XLA turns a lone window into a reduction, which it finishes across devices.
    spans_devices = style.may_be_split and any(axis.out == 1 for axis in geometry.axes)
    is_at_risk = spans_devices or (style.may_drop_nan and _library_may_run(geometry))
    may_drop_nan = is_at_risk and jnp.issubdtype(x.dtype, jnp.floating)
    is_tiny = is_static(x.size) and x.size <= _tuning.MAX_TINY_ELEMENTS
    if may_drop_nan and is_tiny and not (style.is_exported or style.may_be_split):
        better = functools.partial(_better, minimum=minimum)
        y = reductions.reduce(x, reductions.worst(x.dtype, minimum), better, geometry)
    elif reductions.should_unroll(x, geometry, style):
        y = _best(_taps(x, geometry, minimum), minimum)
    elif may_drop_nan:
        nans = _zero_or_nan(x, geometry, style)
        y = (_plain(x, geometry, minimum).astype(nans.dtype) - nans).astype(x.dtype)
    else:
        y = _plain(x, geometry, minimum)
    return clamp(y, activation)


def _plain(x: jax.Array, geometry: Geometry, minimum: bool) -> jax.Array:
    combine = lax.min if minimum else lax.max
    return reductions.reduce(x, reductions.worst(x.dtype, minimum), combine, geometry)


def _library_may_run(geometry: Geometry) -> bool:
    """It takes any reduction whose windows do not overlap."""
    overlapping = [reductions.slides(axis) and axis.overlaps for axis in geometry.axes]
    return not (any if reductions.takes_one_pass(geometry) else all)(overlapping)


def _zero_or_nan(x: jax.Array, geometry: Geometry, style: Style) -> jax.Array:
    """NaN for each window that holds one, in arithmetic that stays in the library's fusion."""
    x = x.astype(reductions.accumulator_dtype(x.dtype))
    squares = reductions.reduce(x * x, np.zeros((), x.dtype), lax.add, geometry)
    if style.is_exported:  # converters have an operator for a mean, and none for a sum
        squares /= jnp.asarray(geometry.taps, x.dtype)
    return 0 / (1 + squares)


def _taps(x: jax.Array, geometry: Geometry, minimum: bool) -> list[jax.Array]:
    return list(reductions.unrolled_taps(x, reductions.worst(x.dtype, minimum), geometry))


def _better(a: jax.Array, b: jax.Array, minimum: bool) -> jax.Array:
    return lax.select((b < a if minimum else b > a) | (b != b), b, a)


def _best(taps: Sequence[jax.Array], minimum: bool) -> jax.Array:
    # XLA would round a short float after every step.
    is_short = jnp.issubdtype(taps[0].dtype, jnp.floating) and taps[0].dtype.itemsize < 4
    wide = (tap.astype(np.float32) if is_short else tap for tap in taps)
    return functools.reduce(functools.partial(_better, minimum=minimum), wide).astype(taps[0].dtype)


def extremum_offsets(
    x: jax.Array, *, geometry: Geometry, minimum: bool, activation: str | None, style: Style
) -> tuple[jax.Array, jax.Array]:
    pixels = geometry.in_pixels
    if geometry.is_global and style.on_cpu and is_static(pixels) and pixels < _EXACT_IN_FLOAT32:
        y, offsets = _winners_by_search(x, geometry, minimum)
    elif reductions.is_unrollable(geometry) and geometry.offsets_count_taps:
        y, offsets = _winners_unrolled(x, geometry, minimum)
    else:
        y, offsets = _winners_axis_by_axis(x, geometry, minimum)
    for dim, axis in geometry.by_dim:
        has_members = tables.members(axis).length > 0
        if not (isinstance(has_members, np.ndarray) and has_members.all()):
            offsets = jnp.where(tables.along(has_members, dim, x.ndim), offsets, _NO_WINNER)
    if activation:
        offsets = jnp.where(has_slope(y, activation), offsets, _NO_WINNER)
    return clamp(y, activation), offsets.astype(geometry.offset_dtype)


# Each of these gives the winners, and offsets that mean nothing where a window has no element.


def _winners_unrolled(
    x: jax.Array, geometry: Geometry, minimum: bool
) -> tuple[jax.Array, jax.Array]:
    taps = _taps(x, geometry, minimum)
    y = _best(taps, minimum)
    first = jnp.zeros_like(y, np.int32)
    for number, tap in reversed(list(enumerate(taps))):
        first = jnp.where((tap == y) | (tap != tap), np.int32(number), first)
    # Padding comes first only among the worst of values, where the first real element ties.
    return y, jnp.maximum(first - tables.skipped_taps(geometry, x.ndim), 0).astype(np.uint32)


def _winners_by_search(
    x: jax.Array, geometry: Geometry, minimum: bool
) -> tuple[jax.Array, jax.Array]:
    """Two plain reductions, which a CPU runs many times as fast as one over pairs."""
    y = _plain(x, geometry, minimum)
    pixels = np.float32(geometry.in_pixels)
    positions = reductions.row_major_positions(x, geometry, np.float32)
    keys = jnp.where(x != x, positions - pixels, jnp.where(x == y, positions, pixels))
    first = _plain(keys, geometry, minimum=True)
    if jnp.issubdtype(x.dtype, jnp.floating):
        y = jnp.where(first < 0, np.array(np.nan, x.dtype), y)
    return y, jnp.where(first < 0, first + pixels, first).astype(np.uint32)


def _winners_axis_by_axis(
    x: jax.Array, geometry: Geometry, minimum: bool
) -> tuple[jax.Array, jax.Array]:
    """From the last axis to the first, which keeps the row-major tie rule."""

    def beats(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a < b if minimum else a > b) | ((a != a) & (b == b))

    def combine(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
        b_wins = beats(b[0], a[0]) | (~beats(a[0], b[0]) & (b[1] < a[1]))
        return lax.select(b_wins, b[0], a[0]), lax.select(b_wins, b[1], a[1])

    if is_static(geometry.in_pixels) and geometry.in_pixels >= 2**32:
        raise ValueError("jaxpool: the XLA path needs the pooled axes to hold under 2^32 elements")
    # Padding carries the last offset of all, so it loses every tie.
    fills = reductions.worst(x.dtype, minimum), _NO_WINNER
    offsets = jnp.zeros_like(x, np.uint32)
    weight = jnp.uint32(1)
    for dim, axis in reversed(geometry.by_dim):
        rank = lax.broadcasted_iota(np.uint32, x.shape, dim) // axis.dilation
        x, offsets = reductions.reduce_axis((x, offsets + rank * weight), fills, combine, dim, axis)
        first_rank = (tables.members(axis).first // axis.dilation).astype(np.uint32)
        offsets -= tables.along(first_rank, dim, x.ndim) * weight
        weight *= jnp.asarray(axis.radix).astype(np.uint32)
    return x, offsets
