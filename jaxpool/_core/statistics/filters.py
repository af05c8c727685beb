"""Filters as SciPy has them: the result is like the input, and constant padding is real."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.xla.fences import selected
from jaxpool._backends.xla.reductions import widened
from jaxpool._core.entry import Request
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import quantiles, weighted
from jaxpool._core.windows import pools
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import Axis, Divisor, Geometry, Taps, TapWeights
from jaxpool._jax.tracing import Rule


class Line(NamedTuple):
    """The window along one axis."""

    dim: int
    size: int
    before: int  # how many of its taps lie before the element whose result it gives
    mode: str
    weights: TapWeights = ()  # none for a plain mean


def windows(x: jax.Array, lines: Sequence[Line]) -> Geometry:
    axes = [
        Axis.sliding(x.shape[dim], size, padding=(before, size - 1 - before), mode=mode)
        for dim, size, before, mode, _ in lines
    ]
    return Geometry.of([line.dim for line in lines], axes)


def run(request: Request, x: jax.Array, _: None, kind: Rule, **options: Any) -> jax.Array:
    """`linear` or `ranked`. They pad `x`, to a size that the devices of a mesh may not divide."""
    whole = functools.partial(kind, request, **options)
    return placement.evenly(whole, request.geometry, x, is_plain=False)


def _with_constants(x: jax.Array, geometry: Geometry, cval: Any) -> tuple[jax.Array, Geometry]:
    """`x` with its constant padding as elements, and the same windows over that."""
    for dim, axis in geometry.by_dim:
        if axis.is_padded and not axis.has_mode:
            edges = [(0, 0, 0)] * x.ndim
            edges[dim] = axis.pad_low, axis.pad_high, 0
            # Before JAX 0.12.2, two pads of one split array would share a value.
            x, fill = lax.optimization_barrier((x, np.array(cval).astype(x.dtype)))
            x = lax.pad(x, fill, edges)
            geometry = geometry.with_axis(dim, Axis(x.shape[dim], axis.out, axis.window))
    return x, geometry


def linear(request: Request, x: jax.Array, lines: Sequence[Line], cval: float) -> jax.Array:
    """A mean, or a sum with weights. SciPy takes one axis at a time, and keeps the dtype."""
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return functools.reduce(lambda x, line: _truncated(request, x, line, cval), lines, x)

    def at_once(x: jax.Array, lines: Sequence[Line]) -> jax.Array:
        geometry = windows(x, lines)
        x, geometry = _with_constants(x, geometry, cval) if cval else (x, geometry)
        weights = tuple(line.weights for line in sorted(lines) if line.weights)
        divisor = None if weights else Divisor(Taps.PADDED)
        return weighted.windowed_sum(
            request.over(geometry), x, None, weights=weights, divisor=divisor
        )

    if not cval or all(math.isclose(math.fsum(line.weights or [1]), 1) for line in lines):
        return at_once(x, lines)
    # A derivative takes `cval` to 0, and yet the next axis is padded with `cval` again.
    return functools.reduce(at_once, ([line] for line in lines), widened(x)).astype(x.dtype)


def _truncated(request: Request, x: jax.Array, line: Line, cval: float) -> jax.Array:
    """One axis of integers, rounded toward zero."""
    geometry = windows(x, [line])
    is_exact = x.dtype.itemsize <= 2 and line.size < 2**15 and cval in range(-(2**16), 2**16)
    if is_exact and not line.weights:
        terms, geometry = (
            _with_constants(x.astype(np.int32), geometry, cval) if cval else (x, geometry)
        )
        sums = pools.windowed_sum(request.over(geometry), terms)
        return lax.div(sums, np.array(line.size, sums.dtype)).astype(x.dtype)
    # On a flat patch, the last bit of a float64 decides between 99 and 100.
    with jax.enable_x64():
        wide = padding.padded(x.astype(np.float64), geometry)
        wide, _ = _with_constants(wide, geometry.padded, cval)
        y = _in_scipys_order(wide, line, x.shape[line.dim])
        return (y if x.dtype == np.uint64 else y.astype(np.int64)).astype(x.dtype)


def _in_scipys_order(padded: jax.Array, line: Line, size: Any) -> jax.Array:
    """The middle tap, and then pairs of taps from the outside in."""

    def tap(number: Any) -> jax.Array:
        return lax.dynamic_slice_in_dim(padded, number, size, line.dim)

    if not line.weights:
        total = lax.fori_loop(1, line.size, lambda number, total: total + tap(number), tap(0))
        return total / jnp.maximum(line.size, -jnp.abs(total))  # or XLA takes a reciprocal
    sign = 1 if line.weights == line.weights[::-1] else -1

    def add_pair(number: jax.Array, total: jax.Array) -> jax.Array:
        pair = tap(number) + sign * tap(line.size - 1 - number)
        return total + selected(pair * jnp.asarray(line.weights)[number])

    # Each product is selected so that it rounds by itself: XLA would fuse it with an addition.
    middle = selected(tap(line.before) * line.weights[line.before])
    return lax.fori_loop(0, line.before, add_pair, middle)


def ranked(request: Request, x: jax.Array, cval: float, q: float, footprint: Any) -> jax.Array:
    """The element of each window that has the rank `q * (count - 1)`."""
    if jnp.issubdtype(x.dtype, jnp.integer):  # so that it keeps its place in the order
        cval = int(np.clip(np.nan_to_num(cval), jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max))
    x, geometry = _with_constants(x, request.geometry, cval)
    request = request.over(geometry)
    if q in (0, 1) and not footprint:
        return pools.extremum(request, x, minimum=q == 0)
    if q in (0, 1):
        taps = np.frombuffer(footprint, bool).reshape([axis.window for axis in geometry.axes])
        if boxes := _boxes(taps):
            return _extremum_of_boxes(request, x, boxes, q == 0)
    return quantiles.quantile(request, x, None, q, "nearest", footprint=footprint)


def _boxes(taps: np.ndarray) -> list[tuple[slice, ...]]:
    """Boxes that cover a footprint and may overlap; or none, if it would take too many."""
    boxes: list[tuple[slice, ...]] = []
    left = taps.copy()
    while left.any():
        if len(boxes) == _tuning.MAX_FOOTPRINT_BOXES:
            return []
        box = [slice(i, i + 1) for i in map(int, np.unravel_index(left.argmax(), taps.shape))]
        for dim in reversed(range(taps.ndim)):  # each grows as far as the footprint allows
            others = tuple(d for d in range(taps.ndim) if d != dim)
            gaps = np.flatnonzero(~taps[(*box[:dim], slice(None), *box[dim + 1 :])].all(others))
            at = box[dim].start
            box[dim] = slice(
                int(gaps[gaps < at].max(initial=-1)) + 1,
                int(gaps[gaps > at].min(initial=taps.shape[dim])),
            )
        left[tuple(box)] = False
        boxes.append(tuple(box))
    return boxes


def _extremum_of_boxes(request: Request, x: jax.Array, boxes: Any, minimum: bool) -> jax.Array:
    geometry, x = request.geometry, padding.padded(x, request.geometry)

    def of_box(box: Sequence[slice]) -> jax.Array:
        sides = zip(geometry.dims, box, strict=True)
        axes = tuple(Axis.sliding(x.shape[dim], side.stop - side.start) for dim, side in sides)
        y = pools.extremum(request.over(Geometry(geometry.dims, axes)), x, minimum=minimum)
        for side, (dim, axis) in zip(box, geometry.by_dim, strict=True):
            y = lax.slice_in_dim(y, side.start, side.start + axis.out, axis=dim)
        return y

    def better(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where((a <= b if minimum else a >= b) | (a != a), a, b)

    return functools.reduce(better, map(of_box, boxes))
