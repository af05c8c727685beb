"""Maxima and minima in `lax`, and their offsets.

A maximum over devices may drop NaN. So does the CPU library of older releases, wherever it takes
`lax.max` over. This therefore compares and selects, which the library leaves alone, or else
carries the NaN beside the maximum.
"""

import functools
import math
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
    x = reductions.widened(x)
    squares = reductions.reduce(x * x, np.zeros((), x.dtype), lax.add, geometry)
    if style.is_exported:  # converters have an operator for a mean, and none for a sum
        squares /= jnp.asarray(geometry.taps, x.dtype)
    return 0 / (1 + squares)


def _taps(x: jax.Array, geometry: Geometry, minimum: bool) -> list[jax.Array]:
    return list(reductions.unrolled_taps(x, geometry, reductions.worst(x.dtype, minimum)))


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
    is_unrollable = reductions.is_unrollable(geometry) and geometry.offsets_count_taps
    if geometry.is_global and style.on_cpu and is_static(pixels) and pixels < _EXACT_IN_FLOAT32:
        y, offsets = _winners_by_search(x, geometry, minimum)
    elif style.on_tpu:
        # The values come apart, as a gradient may leave the offsets unused. See `selection.py`.
        y = extremum(x, geometry=geometry, minimum=minimum, activation=None, style=style)
        passes = [geometry] if reductions.takes_one_pass(geometry) else geometry.lines[::-1]
        _, offsets = _shared_winners_by_pairs(x, tuple(passes), minimum)
    elif is_unrollable and geometry.taps <= reductions.most_slices(style):
        y, offsets = _winners_unrolled(x, geometry, minimum, style)
    else:
        y, offsets = _winners_by_pairs(x, geometry.lines[::-1], minimum)
    for dim, axis in geometry.by_dim:
        has_members = tables.members(axis).length > 0
        if not (isinstance(has_members, np.ndarray) and has_members.all()):
            offsets = jnp.where(tables.along(has_members, dim, x.ndim), offsets, _NO_WINNER)
    if activation:
        offsets = jnp.where(has_slope(y, activation), offsets, _NO_WINNER)
    return clamp(y, activation), offsets.astype(geometry.offset_dtype)


# Each of these gives the winners, and offsets that mean nothing where a window has no element.


def _winners_unrolled(
    x: jax.Array, geometry: Geometry, minimum: bool, style: Style
) -> tuple[jax.Array, jax.Array]:
    taps = _taps(x, geometry, minimum)
    if style.on_cpu or style.is_exported:
        y = _best(taps, minimum)
    else:  # an accelerator's maximum keeps NaN, and compiles faster
        y = functools.reduce(lax.min if minimum else lax.max, taps)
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


def _winners_by_pairs(
    x: jax.Array, passes: Sequence[Geometry], minimum: bool
) -> tuple[jax.Array, jax.Array]:
    """Reduces values beside their positions, with a pass for each group of axes, last to first."""

    def combine(a: Sequence[jax.Array], b: Sequence[jax.Array]) -> tuple[jax.Array, ...]:
        a_wins, b_wins = (
            (p < q if minimum else p > q) | (p != p) for p, q in ((a[0], b[0]), (b[0], a[0]))
        )
        a_wins = lax.select(a_wins == b_wins, a[1] < b[1], a_wins)
        return lax.select(a_wins, a[0], b[0]), lax.select(a_wins, a[1], b[1])

    pixels = math.prod(geometry.in_pixels for geometry in passes)
    if is_static(pixels) and pixels >= 2**32:
        raise ValueError("jaxpool: the XLA path needs the pooled axes to hold under 2^32 elements")
    # Padding carries the last offset of all, so it loses every tie.
    fills = reductions.worst(x.dtype, minimum), _NO_WINNER
    offsets = jnp.zeros_like(x, np.uint32)
    weight = 1
    for geometry in passes:
        firsts = []
        for dim, axis in reversed(geometry.by_dim):
            step, dilation = (jnp.asarray(n).astype(np.uint32) for n in (weight, axis.dilation))
            ranks = lax.broadcasted_iota(np.uint32, x.shape, dim)
            offsets += (ranks if axis.dilation == 1 else lax.div(ranks, dilation)) * step
            first = (tables.members(axis).first // axis.dilation * weight).astype(np.uint32)
            firsts.append(tables.along(first, dim, x.ndim))
            weight *= axis.radix
        x, offsets = reductions.reduce((x, offsets), fills, combine, geometry)
        offsets = functools.reduce(lax.sub, firsts, offsets)
    return x, offsets


# Pools that are alike then lower it once between them.
_shared_winners_by_pairs = jax.jit(_winners_by_pairs, static_argnums=(1, 2))
