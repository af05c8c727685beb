"""Extrema and sums in `lax`, one axis at a time.

Going from the last axis to the first keeps the row-major tie rule. No program grows with the
window.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import reduce_window  # bound now, so that `jaxpool.patch()` does not reach it

from jaxpool._backends.activation import activate, has_slope
from jaxpool._backends.xla import tables
from jaxpool._geometry import Axis, Divisor, Geometry, Taps, is_static

Arrays = Sequence[jax.Array]
Combine = Callable[[Any, Any], Any]


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def _slides(axis: Axis) -> bool:
    """Whether `reduce_window` suits the axis: it would do work for every tap in padding."""
    if axis.adaptive or axis.out == 1:
        return False
    if is_static(*axis.fields) and max(axis.pad_low, axis.overhang) > axis.size:
        return False
    return all(not is_static(pad) or pad >= 0 for pad in (axis.pad_low, axis.pad_high))


def _slide(operands: Any, fills: Any, combine: Combine, dim: int, axis: Axis) -> Any:
    rank = jax.tree.leaves(operands)[0].ndim

    def at_dim(value: Any, elsewhere: Any = 1) -> list[Any]:
        return [value if d == dim else elsewhere for d in range(rank)]

    padding = at_dim((axis.pad_low, jax.core.max_dim(axis.overhang, 0)), (0, 0))
    window, strides, dilation = map(at_dim, (axis.window, axis.stride, axis.dilation))
    return reduce_window(operands, fills, combine, window, strides, padding, None, dilation)


def _reduce_runs(operands: Any, fills: Any, combine: Combine, dim: int, runs: tables.Runs) -> Any:
    """Combines the elements of each run. The filler, one past the end, stands for `fills`."""
    table = runs.table()

    def take(x: jax.Array, fill: Any) -> jax.Array:
        edge = [(0, int(d == dim), 0) for d in range(x.ndim)]
        return jnp.take(lax.pad(x, fill, edge), table, dim, mode="clip")

    return lax.reduce(jax.tree.map(take, operands, fills), fills, combine, (dim + 1,))


def _reduce_axis(operands: Any, fills: Any, combine: Combine, dim: int, axis: Axis) -> Any:
    if axis.is_global:
        reduced = lax.reduce(operands, fills, combine, (dim,))
        return jax.tree.map(lambda x: jnp.expand_dims(x, dim), reduced)
    if _slides(axis):
        return _slide(operands, fills, combine, dim, axis)
    return _reduce_runs(operands, fills, combine, dim, tables.members(axis))


def _last_to_first(geometry: Geometry) -> list[tuple[int, Axis]]:
    return list(zip(geometry.dims, geometry.axes, strict=True))[::-1]


def worst(dtype: np.dtype, minimum: bool) -> np.ndarray:
    """The result of a window with no real element."""
    if jnp.issubdtype(dtype, jnp.integer):
        limits: Any = jnp.iinfo(dtype)
    elif np.isinf(np.array(np.inf).astype(dtype)):
        return np.array(np.inf if minimum else -np.inf, dtype)
    else:
        limits = jnp.finfo(dtype)
    return np.array(limits.max if minimum else limits.min, dtype)


def _beats(a: jax.Array, b: jax.Array, minimum: bool) -> jax.Array:
    return (a < b if minimum else a > b) | ((a != a) & (b == b))


def _winners(x: jax.Array, geometry: Geometry, minimum: bool) -> tuple[jax.Array, jax.Array]:
    """Each window's winner and its offset, which means nothing in a window that has none."""

    def combine(a: Arrays, b: Arrays) -> tuple[jax.Array, ...]:
        b_wins = _beats(b[0], a[0], minimum) | (~_beats(a[0], b[0], minimum) & (b[1] < a[1]))
        return lax.select(b_wins, b[0], a[0]), lax.select(b_wins, b[1], a[1])

    if is_static(geometry.in_pixels) and geometry.in_pixels >= 2**32:
        raise ValueError("jaxpool: the XLA path needs the pooled axes to hold under 2^32 elements")
    # Padding carries the last offset of all, so it loses every tie.
    fills = worst(x.dtype, minimum), np.array(2**32 - 1, np.uint32)
    offsets = jnp.zeros_like(x, np.uint32)
    weight = jnp.uint32(1)
    for dim, axis in _last_to_first(geometry):
        rank = lax.broadcasted_iota(np.uint32, x.shape, dim) // axis.dilation
        x, offsets = _reduce_axis((x, offsets + rank * weight), fills, combine, dim, axis)
        first_rank = (tables.members(axis).first // axis.dilation).astype(np.uint32)
        offsets -= tables.along(first_rank, dim, x.ndim) * weight
        weight *= jnp.asarray(axis.radix).astype(np.uint32)
    return x, offsets


def extremum(
    x: jax.Array, *, geometry: Geometry, minimum: bool, activation: str | None
) -> jax.Array:
    if not all(map(_slides, geometry.axes)):
        # `lax.reduce` goes in any order, so only offsets can tell which zero of a tie came first.
        return activate(_winners(x, geometry, minimum)[0], activation)

    def combine(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.select(_beats(b, a, minimum), b, a)  # `lax.max` may drop a NaN

    for dim, axis in _last_to_first(geometry):
        x = _slide(x, worst(x.dtype, minimum), combine, dim, axis)
    return activate(x, activation)


def extremum_offsets(
    x: jax.Array, *, geometry: Geometry, minimum: bool, activation: str | None
) -> tuple[jax.Array, jax.Array]:
    y, offsets = _winners(x, geometry, minimum)
    wins = [
        tables.along(tables.members(axis).length > 0, dim, x.ndim)
        for dim, axis in _last_to_first(geometry)
    ]
    if activation:
        wins.append(has_slope(y, activation))
    offsets = jnp.where(functools.reduce(jnp.logical_and, wins), offsets, np.uint32(2**32 - 1))
    return activate(y, activation), offsets.astype(geometry.offset_dtype)


def _divide(y: jax.Array, geometry: Geometry, divisor: Divisor) -> jax.Array:
    if divisor == Divisor():
        return y
    total = jnp.asarray(divisor.factor, y.dtype)
    if divisor.taps != Taps.NONE:
        for dim, axis in _last_to_first(geometry):
            total *= tables.along(tables.divisors(axis, divisor.taps), dim, y.ndim).astype(y.dtype)
    return y / total


def windowed_sum(
    x: jax.Array, *, geometry: Geometry, divisor: Divisor, activation: str | None
) -> jax.Array:
    y = x.astype(accumulator_dtype(x.dtype))
    for dim, axis in _last_to_first(geometry):
        y = _reduce_axis(y, np.zeros((), y.dtype), lax.add, dim, axis)
    return activate(_divide(y, geometry, divisor).astype(x.dtype), activation)


def spread(dy: jax.Array, *, geometry: Geometry, divisor: Divisor) -> jax.Array:
    dx = _divide(dy.astype(accumulator_dtype(dy.dtype)), geometry, divisor)
    zero = np.zeros((), dx.dtype)
    for dim, axis in _last_to_first(geometry):
        if axis.is_global:
            dx = jnp.broadcast_to(dx, (*dx.shape[:dim], axis.size, *dx.shape[dim + 1 :]))
        elif _slides(axis) and axis.stride in (1, 2):
            # With zeros between and around the cotangents, the transpose is a sum of stride 1.
            # At longer strides, most of that sum would be of zeros.
            edges = axis.extent - 1 - axis.pad_low, axis.extent - 1 - axis.overhang
            spacing = [(*edges, axis.stride - 1) if d == dim else (0, 0, 0) for d in range(dx.ndim)]
            dx = lax.pad(dx, zero, spacing)
            dx = _slide(
                dx, zero, lax.add, dim, Axis.sliding(dx.shape[dim], axis.window, 1, axis.dilation)
            )
        else:
            dx = _reduce_runs(dx, zero, lax.add, dim, tables.owners(axis))
    return dx.astype(dy.dtype)
