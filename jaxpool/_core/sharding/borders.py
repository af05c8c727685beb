"""Spares a long block the copy that joining it to its halos would take.

The block is pooled as if it were alone, which is wrong only near its ends. Those are done again,
with halos, on an array from which the middle of every block is cut out.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax

from jaxpool import _tuning
from jaxpool._geometry import Axis, Geometry, ceil_div


class Borders(NamedTuple):
    alone: Axis  # one block
    shortened: Axis  # the ends of all blocks
    kept: int  # how many strides each end has
    redone: tuple[int, int]  # how many results are taken from each end


def of(axis: Axis, shards: int, is_backward: bool) -> Borders | None:
    """None unless all blocks have their windows in the same places, and a long middle."""
    is_regular = axis.size == axis.out * axis.stride and axis.out % shards == 0
    if axis.adaptive or not is_regular or min(axis.pad_low, axis.pad_high) < 0:
        return None
    # An offset that counts a neighbour's elements, read as if it did not, may pass its window.
    reach = axis.extent + axis.dilation - 1
    kept = ceil_div(reach + is_backward * (axis.extent - 1), axis.stride)
    low, high = (ceil_div(max(edge, 0), axis.stride) for edge in (axis.pad_low, axis.overhang))
    if not (low or high) or 2 * kept > _tuning.MAX_BORDER_SHARE * axis.out / shards:
        return None

    def with_windows(count: int) -> Axis:
        return dataclasses.replace(axis, size=count * axis.stride, out=count)

    alone = dataclasses.replace(with_windows(axis.out // shards), mode="constant")
    redone = (reach, reach) if is_backward else (low, high)
    return Borders(alone, with_windows(2 * kept * shards), kept, redone)


def pooled(
    with_halos: Callable[..., Any],
    geometry: Geometry,
    splits: dict[int, Borders | None],
    sides: Sequence[dict[int, str]],
    *blocks: jax.Array,
) -> Any:
    """The same as `with_halos(geometry, split dimensions, *blocks)`."""
    dim, borders = next((pair for pair in splits.items() if pair[1]), (0, None))
    if borders is None:
        return with_halos(geometry, list(splits), *blocks)

    def ends(x: jax.Array, side: dict[int, str]) -> jax.Array:
        if dim not in side:
            return x
        rows = borders.kept * (1 if side[dim] == "y" else borders.alone.stride)
        return lax.concatenate(_ends(x, dim, rows, rows), dim)

    def patched(y: jax.Array, right: jax.Array) -> jax.Array:
        head, tail = _ends(right, dim, *borders.redone)
        write = functools.partial(lax.dynamic_update_slice_in_dim, axis=dim)
        return write(write(y, head, 0), tail, y.shape[dim] - tail.shape[dim])

    others = {other: each for other, each in splits.items() if other != dim}
    alone, shortened = (geometry.with_axis(dim, axis) for axis in borders[:2])
    return jax.tree.map(
        patched,
        pooled(with_halos, alone, others, sides, *blocks),
        with_halos(shortened, list(splits), *map(ends, blocks, sides)),
    )


def _ends(x: jax.Array, dim: int, low: int, high: int) -> list[jax.Array]:
    spans = (0, low), (x.shape[dim] - high, x.shape[dim])
    return [lax.slice_in_dim(x, *span, axis=dim) for span in spans]
