"""Moving values by offset or by index, in `lax`."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim

from jaxpool import _tuning
from jaxpool._backends.xla import reductions, tables
from jaxpool._backends.xla.reductions import accumulator_dtype, flat, widened
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, ceil_div, resized

_DROP = lax.GatherScatterMode.FILL_OR_DROP


def _has_winner(offsets: jax.Array) -> jax.Array:
    return offsets != offsets.dtype.type(np.iinfo(offsets.dtype).max)


def _coordinates(offsets: jax.Array, geometry: Geometry) -> list[jax.Array]:
    """Where along each pooled axis the winners lie, or -1."""
    rest = offsets.astype(np.uint32)
    coordinates = []
    for dim, axis in reversed(geometry.by_dim):
        rest, rank = jnp.divmod(rest, jnp.asarray(axis.radix).astype(np.uint32))
        first = tables.along(tables.members(axis).first.astype(np.int32), dim, offsets.ndim)
        position = first + rank.astype(np.int32) * axis.dilation
        coordinates.append(jnp.where(_has_winner(offsets), position, -1))
    return coordinates[::-1]


def _dimension_numbers(dims: tuple[int, ...], rank: int) -> tuple[tuple[int, ...], ...]:
    """Every other axis is a batching dimension, which lets XLA partition along it."""
    batch = tuple(dim for dim in range(rank) if dim not in dims)
    return (), dims, dims, batch, batch


def _take(x: jax.Array, coordinates: Sequence[jax.Array], dims: tuple[int, ...]) -> jax.Array:
    """The elements at `coordinates`, with 0 for those out of range."""
    if x.size == 0:
        return jnp.zeros(coordinates[0].shape, x.dtype)
    numbers = lax.GatherDimensionNumbers(*_dimension_numbers(dims, x.ndim))
    return lax.gather(
        x, jnp.stack(coordinates, -1), numbers, (1,) * x.ndim, mode=_DROP, fill_value=0
    )


def _winning_taps(offsets: jax.Array, geometry: Geometry) -> jax.Array:
    """The winners' row-major tap numbers. That of "no winner" is above any."""
    return offsets.astype(np.int32) + tables.skipped_taps(geometry, offsets.ndim)


def gather(x: jax.Array, offsets: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    if not (reductions.is_unrollable(geometry) and geometry.offsets_count_taps):
        return _take(x, _coordinates(offsets, geometry), geometry.dims)
    winners, y = _winning_taps(offsets, geometry), jnp.zeros_like(offsets, x.dtype)
    for number, tap in enumerate(reductions.unrolled_taps(x, geometry)):
        y = jnp.where(winners == number, tap, y)
    return y


def scatter(dy: jax.Array, offsets: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    if geometry.is_global:
        dx = jnp.zeros(geometry.in_shape(dy.shape), dy.dtype)
        positions = reductions.row_major_positions(dx, geometry, np.uint32)
        return jnp.where(positions == offsets.astype(np.uint32), dy, dx)
    if all(map(reductions.has_phases, geometry.axes)) and geometry.offsets_count_taps:
        holders = [ceil_div(axis.window, axis.stride) for axis in geometry.axes]
        if math.prod(holders) <= reductions.most_slices(style) and geometry.taps < 2**31:
            return _scatter_by_phase(dy, offsets, geometry, holders)
    # Elsewhere than on a CPU, XLA's scatter adds in whatever order its atomics land.
    return (_scatter_by_xla if style.on_cpu else _scatter_axis_by_axis)(dy, offsets, geometry)


def _scatter_by_phase(
    dy: jax.Array, offsets: jax.Array, geometry: Geometry, holders: Sequence[int]
) -> jax.Array:
    """Cuts each axis into blocks of one stride, which collect from the `holders` over them."""
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    blocks = [ceil_div(axis.size + axis.pad_low, axis.stride) for axis in geometry.axes]
    strides = [axis.stride for axis in geometry.axes]
    blocked = tuple(itertools.chain(*zip(blocks, strides, strict=True)))
    shape = (*dy.shape[:first], *blocked, *dy.shape[stop:])
    phase_dims = range(first + 1, first + len(blocked), 2)

    def padded(y: jax.Array) -> jax.Array:
        """Once for all lags. XLA would write a pad for each of them to memory."""
        for dim, most, count in zip(geometry.dims, holders, blocks, strict=True):
            y = reductions.shifted(y, dim, most - 1, count + most - 1)
        return y

    def in_blocks(y: jax.Array, lags: Sequence[int]) -> jax.Array:
        for dim, lag, most, count in zip(geometry.dims, lags, holders, blocks, strict=True):
            y = reductions.shifted(y, dim, lag - (most - 1), count)
        return lax.expand_dims(y, phase_dims)

    winners = padded(jnp.where(_has_winner(offsets), _winning_taps(offsets, geometry), -1))
    cotangents = padded(widened(dy))
    terms = []
    for lags in np.ndindex(*holders):
        number, is_held = jnp.int32(0), jnp.bool(True)
        for dim, lag, axis in zip(phase_dims, lags, geometry.axes, strict=True):
            tap = lax.broadcasted_iota(np.int32, shape, dim) + lag * axis.stride
            number, is_held = number * axis.window + tap, is_held & (tap < axis.window)
        won = is_held & (in_blocks(winners, lags) == number)
        terms.append(jnp.where(won, in_blocks(cotangents, lags), 0))

    sizes = [count * stride for count, stride in zip(blocks, strides, strict=True)]
    dx = functools.reduce(lax.add, terms).reshape(*dy.shape[:first], *sizes, *dy.shape[stop:])
    for dim, axis in geometry.by_dim:
        dx = lax.slice_in_dim(dx, axis.pad_low, axis.pad_low + axis.size, axis=dim)
    return dx.astype(dy.dtype)


def _scatter_by_xla(dy: jax.Array, offsets: jax.Array, geometry: Geometry) -> jax.Array:
    dx = jnp.zeros(geometry.in_shape(dy.shape), accumulator_dtype(dy.dtype))
    if dx.size != 0:
        targets = jnp.stack(_coordinates(offsets, geometry), -1)
        numbers = lax.ScatterDimensionNumbers(*_dimension_numbers(geometry.dims, dx.ndim))
        dx = lax.scatter_add(dx, targets, dy.astype(dx.dtype), numbers, mode=_DROP)
    return dx.astype(dy.dtype)


def _scatter_axis_by_axis(dy: jax.Array, offsets: jax.Array, geometry: Geometry) -> jax.Array:
    """Windows above one another that win in the same row agree on its column. So the first pass
    takes each cotangent to its row, and the rest of its offset with it.
    """
    dx, none = widened(dy), ~np.zeros((), offsets.dtype)
    for i, line in enumerate(geometry.lines):
        step = jnp.asarray(math.prod(a.radix for a in geometry.axes[i + 1 :])).astype(none.dtype)
        ranks = jnp.where(_has_winner(offsets), lax.div(offsets, step), none)
        dx, offsets = _collect(dx, lax.rem(offsets, step), ranks, line)
    return dx.astype(dy.dtype)


def _collect(
    dy: jax.Array, rests: jax.Array, ranks: jax.Array, line: Geometry
) -> tuple[jax.Array, jax.Array]:
    """Every element visits the windows that hold it. Of those that it won, it gets the sum of the
    cotangents, and the one value that they have in `rests`.
    """
    ((dim, axis),), (winners,) = line.by_dim, _coordinates(ranks, line)
    owners, nothing = tables.owners(axis), (np.zeros((), dy.dtype), ~np.zeros((), rests.dtype))
    count = min_dim(owners.longest, _tuning.VISITS_AT_ONCE)

    def combine(a: Any, b: Any) -> Any:
        return a[0] + b[0], lax.min(a[1], b[1])

    def visit(turn: Any) -> Any:
        windows = owners.at(turn * count + lax.iota(np.int32, count))
        take = functools.partial(jnp.take, indices=windows, axis=dim, mode="clip")
        places = jnp.where(windows < axis.out, lax.broadcasted_iota(np.int32, windows.shape, 0), -2)
        won = take(winners) == tables.along(places, dim, dy.ndim + 1)
        terms = jnp.where(won, take(dy), nothing[0]), jnp.where(won, take(rests), nothing[1])
        return lax.reduce(terms, nothing, combine, (dim + 1,))

    if owners.longest == count:
        return visit(0)
    turns = jnp.asarray(ceil_div(owners.longest, count), np.int32)
    return lax.fori_loop(
        np.int32(1), turns, lambda turn, so_far: combine(so_far, visit(turn)), visit(0)
    )


def locate(offsets: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    indices = jnp.zeros_like(offsets, np.int32)
    for axis, position in zip(geometry.axes, _coordinates(offsets, geometry), strict=True):
        indices = indices * axis.size + position
    return jnp.where(_has_winner(offsets), indices, -1)


def _last_writers(indices: jax.Array, geometry: Geometry) -> jax.Array:
    """For each pixel, the last of the flattened `indices` that names it, or -1."""
    dim = geometry.dims[0]
    writers = jnp.full(resized(indices.shape, {dim: geometry.in_pixels}), -1, np.int32)
    numbers = lax.ScatterDimensionNumbers(*_dimension_numbers((dim,), indices.ndim))
    order = lax.broadcasted_iota(np.int32, indices.shape, dim)
    return lax.scatter_max(writers, indices[..., None], order, numbers, mode=_DROP)


def unpool(y: jax.Array, indices: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    writers = _last_writers(flat(indices, geometry), geometry)
    x = _take(flat(y, geometry), [writers], geometry.dims[:1])
    return x.reshape(geometry.in_shape(y.shape))


def pick(x: jax.Array, indices: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    places, dims = flat(indices, geometry), geometry.dims[:1]
    order = lax.broadcasted_iota(np.int32, places.shape, dims[0])
    is_last = _take(_last_writers(places, geometry), [places], dims) == order
    picked = _take(flat(x, geometry), [places], dims)
    return jnp.where(is_last, picked, jnp.zeros_like(picked)).reshape(indices.shape)
