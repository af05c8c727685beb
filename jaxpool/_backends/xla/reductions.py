"""The ways to reduce windows in `lax`, whatever is being reduced.

Only small windows are unrolled, so no program grows with the window.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.lax import reduce_window  # bound now, so that `jaxpool.patch()` does not reach it

from jaxpool import _tuning
from jaxpool._backends.xla import tables
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Axis, Geometry, Size, is_static

Combine = Callable[[Any, Any], Any]


def accumulator_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.itemsize >= 4 else np.dtype(np.float32)


def widened(x: jax.Array) -> jax.Array:
    return x.astype(accumulator_dtype(x.dtype))


def worst(dtype: np.dtype, minimum: bool) -> np.ndarray:
    """The extremum of a window with no real element."""
    if jnp.issubdtype(dtype, jnp.integer):
        limits: Any = jnp.iinfo(dtype)
    elif np.isinf(np.array(np.inf).astype(dtype)):
        return np.array(np.inf if minimum else -np.inf, dtype)
    else:
        limits = jnp.finfo(dtype)
    return np.array(limits.max if minimum else limits.min, dtype)


def slides(axis: Axis) -> bool:
    """Whether to walk every tap. Bins have none to walk, and vast padding has too many."""
    if axis.adaptive:
        return False
    if not is_static(*axis.fields):
        return all(not is_static(pad) or pad >= 0 for pad in (axis.pad_low, axis.pad_high))
    real = axis.end + min(axis.pad_low, 0)
    if axis.window > max(2 * axis.size + 1, _tuning.MAX_WALKED_PADDING):
        return False
    return real > 0 and max(axis.pad_low, axis.overhang) <= max(axis.size, axis.out)


def has_phases(axis: Axis) -> bool:
    """Whether the axis can be cut into blocks of one stride, each held by the same taps."""
    if not is_static(*axis.fields) or not slides(axis):
        return False
    return axis.dilation == 1 and axis.stride <= axis.size and 0 <= axis.pad_low <= axis.size


def is_unrollable(geometry: Geometry) -> bool:
    is_simple = all(is_static(*axis.fields) and slides(axis) for axis in geometry.axes)
    return is_simple and geometry.taps <= _tuning.MAX_UNROLLED_TAPS


def most_slices(style: Style) -> int:
    """For finding winners, or for scattering to them."""
    return _tuning.MAX_UNROLLED_TAPS if style.on_cpu else _tuning.MAX_SLICED_TAPS


def should_unroll(like: Any, geometry: Geometry, style: Style) -> bool:
    """`like` has the shape of the pool's input or of its output."""
    if not (style.unrolls and is_unrollable(geometry)):
        return False
    is_padded = any(axis.pad_low > 0 or axis.overhang > 0 for axis in geometry.axes)
    size = math.prod(geometry.in_shape(like.shape))
    return not is_padded or (is_static(size) and size <= _tuning.MAX_PADDED_COPY)


def takes_one_pass(geometry: Geometry) -> bool:
    if not all(map(slides, geometry.axes)) or not is_static(geometry.taps):
        return False
    return geometry.taps <= _tuning.MAX_JOINT_TAPS or not any(
        axis.overlaps for axis in geometry.axes
    )


def reduce(x: Any, fill: Any, combine: Combine, geometry: Geometry) -> Any:
    """Each window's elements, combined in no particular order. `x` may be several arrays."""
    if geometry.is_global:
        return _reduce_whole_axes(x, fill, combine, geometry.dims)
    if takes_one_pass(geometry):
        return slide(x, fill, combine, dict(geometry.by_dim))
    for dim, axis in reversed(geometry.by_dim):
        x = reduce_axis(x, fill, combine, dim, axis)
    return x


def reduce_axis(operands: Any, fills: Any, combine: Combine, dim: int, axis: Axis) -> Any:
    if axis.is_global:
        return _reduce_whole_axes(operands, fills, combine, (dim,))
    if slides(axis):
        return slide(operands, fills, combine, {dim: axis})
    return reduce_runs(operands, fills, combine, dim, tables.members(axis))


def _reduce_whole_axes(operands: Any, fills: Any, combine: Combine, dims: tuple[int, ...]) -> Any:
    reduced = lax.reduce(operands, fills, combine, dims)
    return jax.tree.map(lambda y: lax.expand_dims(y, dims), reduced)


def reduce_runs(operands: Any, fills: Any, combine: Combine, dim: int, runs: tables.Runs) -> Any:
    """Combines the elements of each run. The filler, one past the end, stands for `fills`."""
    size, rows = jax.tree.leaves(operands)[0].shape[dim], runs.first.shape[0]
    is_known = is_static(size, rows, runs.longest, runs.step)
    if is_known and rows * runs.longest > _tuning.MAX_GATHERED_WINDOWS * (size + rows):
        return _reduce_runs_by_doubling(operands, fills, combine, dim, runs)
    table = runs.table()

    def take(x: jax.Array, fill: Any) -> jax.Array:
        return jnp.take(shifted(x, dim, 0, x.shape[dim] + 1, fill), table, dim, mode="clip")

    return lax.reduce(jax.tree.map(take, operands, fills), fills, combine, (dim + 1,))


def _reduce_runs_by_doubling(
    operands: Any, fills: Any, combine: Combine, dim: int, runs: tables.Runs
) -> Any:
    """Takes a piece of each run for each bit of its length, so no table of elements is stored.

    At step `bit`, `pieces` holds the result of the `2 ** bit` elements from each position on.
    """
    x = jax.tree.leaves(operands)[0]
    first, length = (jnp.asarray(column, np.int32) for column in runs[:2])
    size, step = x.shape[dim], min(runs.step, x.shape[dim])

    def take(arrays: Any, positions: jax.Array) -> Any:
        is_inside = tables.along(positions < size, dim, x.ndim)
        return jax.tree.map(
            lambda a, fill: jnp.where(is_inside, jnp.take(a, positions, dim, mode="clip"), fill),
            arrays,
            fills,
        )

    def double(bit: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
        pieces, results = state
        count = 1 << bit
        starts = jnp.where(length & count, first + (length & (count - 1)) * step, size)
        later = jnp.minimum(lax.iota(np.int32, size), size - count * step) + count * step
        return combine(pieces, take(pieces, later)), combine(results, take(pieces, starts))

    nothing = take(operands, jnp.full_like(first, size))
    steps = np.int32(int(runs.longest).bit_length())
    return lax.fori_loop(np.int32(0), steps, double, (operands, nothing))[1]


def _cut(x: jax.Array, dim: int, start: Size, stop: Size) -> jax.Array:
    return x if (start, stop) == (0, x.shape[dim]) else lax.slice_in_dim(x, start, stop, axis=dim)


def shifted(x: jax.Array, dim: int, by: Size, size: Size, fill: Any = 0) -> jax.Array:
    """`x` moved up along `dim`, then cut or filled to `size`."""
    high = size - by - x.shape[dim]
    if is_static(by, high, size):  # XLA may take a negative pad for the padding of a later window
        start = min(max(-by, 0), x.shape[dim])
        x = _cut(x, dim, start, max(x.shape[dim] + min(high, 0), start))
        by = min(max(by, 0), size)
        high = size - by - x.shape[dim]
    if by == 0 and high == 0:
        return x
    edges = [(by, high, 0) if d == dim else (0, 0, 0) for d in range(x.ndim)]
    return lax.pad(x, np.array(fill, x.dtype), edges)


def spanned(x: jax.Array, geometry: Geometry, fill: Any = 0) -> jax.Array:
    """`x` from the start of the first window to the end of the last."""
    for dim, axis in geometry.by_dim:
        x = shifted(
            shifted(x, dim, 0, max_dim(axis.end, 0), fill), dim, axis.pad_low, axis.span, fill
        )
    return x


def unspanned(x: jax.Array, geometry: Geometry) -> jax.Array:
    """The transpose of that."""
    for dim, axis in geometry.by_dim:
        x = shifted(shifted(x, dim, -axis.pad_low, max_dim(axis.end, 0)), dim, 0, axis.size)
    return x


def flat(x: jax.Array, geometry: Geometry) -> jax.Array:
    """With the pooled axes as one."""
    return lax.collapse(x, geometry.dims[0], geometry.dims[-1] + 1)


def spaced(dy: jax.Array, geometry: Geometry) -> jax.Array:
    """With zeros between the cotangents, so that they lie a stride apart."""
    gaps = {dim: axis.stride - 1 for dim, axis in geometry.by_dim if axis.stride != 1}
    spacing = [(0, 0, gaps.get(dim, 0)) for dim in range(dy.ndim)]
    return lax.pad(dy, np.zeros((), dy.dtype), spacing) if gaps else dy


def without_crop(x: jax.Array, dim: int, axis: Axis) -> tuple[jax.Array, Axis]:
    if not is_static(*axis.fields):
        return x, axis
    x = _cut(x, dim, max(-axis.pad_low, 0), axis.end)
    low, high = max(axis.pad_low, 0), max(axis.pad_high, 0)
    return x, dataclasses.replace(axis, size=x.shape[dim], pad_low=low, pad_high=high)


def slide(operands: Any, fills: Any, combine: Combine, axes: Mapping[int, Axis]) -> Any:
    """One `reduce_window`, over axes that `slides` allows."""
    arrays, tree = jax.tree.flatten(operands)
    every = [Axis(size, size) for size in arrays[0].shape]
    for dim, axis in axes.items():
        cropped = [without_crop(x, dim, axis) for x in arrays]
        arrays, every[dim] = [x for x, _ in cropped], cropped[0][1]
    results = reduce_window(
        jax.tree.unflatten(tree, arrays),
        fills,
        combine,
        [axis.window for axis in every],
        [axis.stride for axis in every],
        [(axis.pad_low, axis.pad_high_with_overhang) for axis in every],
        window_dilation=[axis.dilation for axis in every],
    )
    for dim, axis in axes.items():  # two symbolic sizes may be equal and yet be spelled apart
        results = jax.tree.map(functools.partial(shifted, dim=dim, by=0, size=axis.out), results)
    return results


def tap(spanned: jax.Array, geometry: Geometry, number: int) -> jax.Array:
    """What the tap with that row-major number holds in every window."""
    starts, limits, strides = [0] * spanned.ndim, list(spanned.shape), [1] * spanned.ndim
    for dim, axis in reversed(geometry.by_dim):
        number, digit = divmod(number, axis.window)
        starts[dim], strides[dim] = digit * axis.dilation, axis.stride
        limits[dim] = starts[dim] + max_dim((axis.out - 1) * axis.stride + 1, 0)
    return lax.slice(spanned, starts, limits, strides)


def unrolled_taps(x: jax.Array, geometry: Geometry, fill: Any = 0) -> Iterator[jax.Array]:
    return map(functools.partial(tap, spanned(x, geometry, fill), geometry), range(geometry.taps))


def row_major_positions(like: jax.Array, geometry: Geometry, dtype: Any) -> jax.Array:
    """Each pixel's number, shaped to broadcast against `like`."""
    shape = [size if dim in geometry.dims else 1 for dim, size in enumerate(like.shape)]
    return lax.iota(dtype, math.prod(shape)).reshape(shape)
