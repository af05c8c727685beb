"""RoI max pooling and its derivatives in `lax`. An index is a pixel of an image, or -1."""

import functools
import itertools
import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._backends.xla.reductions import widened
from jaxpool._backends.xla.region_layout import per_example
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Size, is_static
from jaxpool._regions import Regions

_Winners: TypeAlias = tuple[jax.Array, ...]  # values and indices


def _bit_length(n: Any) -> Any:
    if isinstance(n, jax.Array) or not is_static(n):
        return 32 - lax.clz(jnp.asarray(n, np.int32))
    return int(n).bit_length()


def _better(a: _Winners, b: _Winners) -> _Winners:
    def beats(x: jax.Array, y: jax.Array) -> jax.Array:
        return (x > y) | ((x != x) & (y == y))

    b_wins = beats(b[0], a[0]) | (~beats(a[0], b[0]) & (b[1] < a[1]))
    return tuple(map(functools.partial(lax.select, b_wins), b, a))


def _doubled(table: _Winners, dim: int, power: jax.Array) -> _Winners:
    """From the winners of runs of `2 ** power` pixels to those of runs twice as long."""
    later = lax.iota(np.int32, table[0].shape[dim]) + (1 << power)
    return _better(table, tuple(jnp.take(x, later, dim, mode="clip") for x in table))


@per_example
def maximum_indices(*operands: jax.Array, regions: Regions, style: Style) -> _Winners:
    """A sparse table: four overlapping rectangles, with sides that are powers of two, cover a bin.

    The table holds one shape of rectangle at a time, so it is no larger than the image.
    """
    x, edges, maps = operands
    ((height, width),) = regions.sizes
    is_read = ((maps >= 0) & (maps < regions.images))[:, None, None]
    rows, columns = edges[:, : regions.out[0], None], edges[:, None, regions.out[0] :]
    row_power, column_power = (_bit_length(e[..., 1] - e[..., 0]) - 1 for e in (rows, columns))
    corners = [
        (e[..., 0], e[..., 1] - (1 << jnp.maximum(power, 0)))
        for e, power in ((rows, row_power), (columns, column_power))
    ]

    def look_up(table: _Winners, row: jax.Array, column: jax.Array) -> _Winners:
        return tuple(x.at[maps[:, None, None], row, column].get(mode="clip") for x in table)

    def with_height(power: jax.Array, state: tuple[_Winners, _Winners]) -> Any:
        def with_width(other: jax.Array, state: tuple[_Winners, _Winners]) -> Any:
            table, best = state
            found = (look_up(table, *corner) for corner in itertools.product(*corners))
            fits = (is_read & (row_power == power) & (column_power == other))[..., None]
            choose = functools.partial(jnp.where, fits)
            return _doubled(table, 2, other), tuple(
                map(choose, functools.reduce(_better, found), best)
            )

        _, best = lax.fori_loop(np.int32(0), jnp.int32(_bit_length(width)), with_width, state)
        return _doubled(state[0], 1, power), best

    row, column = (lax.broadcasted_iota(np.int32, x.shape, dim) for dim in (1, 2))
    shape = (maps.shape[0], *regions.out, x.shape[-1])
    table = x, jnp.zeros_like(x, np.int32) + row * width + column
    nothing = jnp.zeros_like(x, shape=shape), jnp.full_like(x, -1, np.int32, shape)
    powers = jnp.int32(_bit_length(height))
    return lax.fori_loop(np.int32(0), powers, with_height, (table, nothing))[1]


def maximum(*operands: jax.Array, **params: Any) -> jax.Array:
    return maximum_indices(*operands, **params)[0]


def _targets(regions: Regions, indices: jax.Array, maps: jax.Array) -> tuple[jax.Array, Size]:
    """`[bins, C]` pixels, numbered through all images; and their count, which stands for none."""
    pixels = math.prod(regions.sizes[0])
    count = regions.images * pixels
    targets = jnp.where(indices >= 0, maps[:, None, None, None] * pixels + indices, count)
    return lax.collapse(targets, 0, 3), count


@per_example
def gather(*operands: jax.Array, regions: Regions, style: Style) -> jax.Array:
    x, indices, _, maps = operands
    targets, _count = _targets(regions, indices, maps)
    y = jnp.take_along_axis(lax.collapse(x, 0, 3), targets, 0, "fill", fill_value=0)
    return y.reshape(indices.shape)


def _one_for_each_target(
    targets: jax.Array, values: jax.Array, none: Size
) -> tuple[jax.Array, jax.Array]:
    """Adds up the values of equal targets, in a fixed order, and keeps only each total."""
    targets, values = lax.sort((targets, values), 0)
    rank = lax.iota(np.int32, targets.shape[0])

    def add_later(power: jax.Array, values: jax.Array) -> jax.Array:
        take = functools.partial(jnp.take, indices=rank + (1 << power), axis=0)
        is_same = take(targets, fill_value=-1) == targets
        return values + jnp.where(is_same, take(values, fill_value=0), 0)

    totals = lax.fori_loop(np.int32(0), jnp.int32(_bit_length(rank.size)), add_later, values)
    is_first = (rank[:, None] == 0) | (jnp.roll(targets, 1, 0) != targets)
    return jnp.where(is_first, targets, none), totals


@per_example
def scatter(*operands: jax.Array, regions: Regions, style: Style) -> jax.Array:
    """On a GPU, XLA's scatter adds in whatever order its atomics land, so it gets no repeats."""
    dy, indices, _, maps = operands
    values = widened(lax.collapse(dy, 0, 3))
    targets, count = _targets(regions, indices, maps)
    if not style.on_cpu:
        targets, values = _one_for_each_target(targets, values, count)
    channels = values.shape[-1]
    dx = jnp.zeros_like(values, shape=(count, channels))
    dx = dx.at[targets, lax.iota(np.int32, channels)[None]].add(values, mode="drop")
    return dx.reshape(regions.images, *regions.sizes[0], channels).astype(dy.dtype)
