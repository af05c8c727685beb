"""Runs a primitive whose geometry has a padding mode, by way of geometries that have none.

Padding a whole array costs more than pooling it. So a large one is pooled as if its padding were
constant, and the strips of the result that this gets wrong are done again, from padded strips.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
from jax import lax

from jaxpool import _tuning
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import Axis, Geometry, ceil_div, is_static

_Patches = Iterator[tuple[Any, int]]  # results, and where along the axis they belong


def forward(
    primitive: Any, x: jax.Array, *offsets: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """For a primitive from the pool's input, and perhaps offsets, to its output."""
    pool = functools.partial(padding.on_copy, primitive, **params)

    def patches(dim: int, axis: Axis) -> _Patches:
        head = ceil_div(axis.pad_low, axis.stride)
        tail = (axis.size + axis.pad_low - axis.extent) // axis.stride + 1
        for first, stop in ((0, head), (tail, axis.out)):
            if first < stop:
                # Where the windows lie wholly in the padding, one element is taken and cropped.
                start = first * axis.stride - axis.pad_low
                end = start + (stop - first - 1) * axis.stride + axis.extent
                low, high = min(start, axis.size - 1), max(end, 1)
                own = dataclasses.replace(
                    axis,
                    size=high - low,
                    out=stop - first,
                    pad_low=low - start,
                    pad_high=end - high,
                    mode="constant",
                )
                rows = (lax.slice_in_dim(each, first, stop, axis=dim) for each in offsets)
                strip = padding.stretch(x, dim, axis, low, high)
                yield pool(strip, *rows, geometry=geometry.with_axis(dim, own)), first

    return _patched(primitive, patches, x, *offsets, geometry=geometry, **params)


def backward(
    primitive: Any, dy: jax.Array, *offsets: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """For a primitive from the pool's output, and perhaps offsets, to its input."""
    pool = functools.partial(padding.on_copy, primitive, **params)

    def patches(dim: int, axis: Axis) -> _Patches:
        # Both ends at once, as an axis with its middle cut out: they may wrap into each other.
        reach, head, tail = _reach(axis)
        cut = tail - head
        short = dataclasses.replace(axis, size=axis.size - cut * axis.stride, out=axis.out - cut)
        ends = (
            lax.concatenate(
                [lax.slice_in_dim(y, 0, head, axis=dim), lax.slice_in_dim(y, tail, None, axis=dim)],
                dim,
            )
            for y in (dy, *offsets)
        )
        dx = pool(*ends, geometry=geometry.with_axis(dim, short))
        yield lax.slice_in_dim(dx, 0, reach, axis=dim), 0
        yield lax.slice_in_dim(dx, -reach, None, axis=dim), axis.size - reach

    # At the borders and at the cut, a scatter gets offsets that no forward pass could give. Those
    # spoil only the lines that their windows reach, which are replaced or dropped.
    return _patched(primitive, patches, dy, *offsets, geometry=geometry, **params)


def locate(primitive: Any, offsets: jax.Array, *, geometry: Geometry, **params: Any) -> jax.Array:
    indices = primitive.bind(offsets, geometry=geometry.padded, **params)
    return padding.unpadded_indices(indices, geometry)


def _reach(axis: Axis) -> tuple[int, int, int]:
    """How far from each end the mode can change a gradient, and the windows between those parts."""
    # An offset that counts padding, read as if it did not, may point past its window's end.
    reach = max(axis.extent + axis.dilation - 1, axis.pad_low + 1, axis.pad_high + 1)
    head = ceil_div(reach + axis.pad_low, axis.stride)
    tail = (axis.size - reach + axis.pad_low - axis.extent) // axis.stride + 1
    return reach, head, tail


def _suits_strips(geometry: Geometry, array: jax.Array) -> bool:
    def has_a_long_middle(axis: Axis) -> bool:
        _, head, tail = _reach(axis)
        is_long = tail - head >= (1 - _tuning.MAX_STRIP_SHARE) * axis.out
        # In every strip, offsets must keep their base: a whole window's worth of real elements.
        return is_long and min(axis.pad_low, axis.pad_high) >= 0 and axis.overhang <= axis.pad_high

    if not is_static(*array.shape, *(field for axis in geometry.axes for field in axis.fields)):
        return False
    elements = math.prod(geometry.in_shape(array.shape))
    return elements >= _tuning.MIN_ELEMENTS_FOR_STRIPS and all(
        has_a_long_middle(a) for a in geometry.axes if a.has_mode
    )


def _patched(primitive: Any, patches: Any, *arrays: Any, geometry: Geometry, **params: Any) -> Any:
    if not _suits_strips(geometry, arrays[0]):
        return padding.on_copy(primitive, *arrays, geometry=geometry, **params)
    results = primitive.bind(*arrays, geometry=geometry.constant, **params)
    for dim, axis in geometry.by_dim:
        for patch, start in patches(dim, axis) if axis.has_mode else ():
            write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=dim)
            results = jax.tree.map(write, results, patch)
    return results
