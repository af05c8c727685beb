"""RoI align and its transpose in `lax`, with the arithmetic of `ffi/common/region_axis.h`.

A few samples for each bin are gathered one after another. Any other number of them, which may
differ from box to box, becomes a matrix of weights for each axis.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._backends.xla.region_layout import per_example
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Shape, Size, ceil_div, is_static
from jaxpool._jax.tracing import Rule
from jaxpool._regions import Regions

_Contract = Callable[[str, jax.Array, jax.Array], jax.Array]

_FEW_SAMPLES = 6  # an adaptive ratio puts no more than this near any one pixel


class _Axis(NamedTuple):
    """One axis of some boxes. Arrays broadcast against `[boxes, bins, ...]`."""

    start: jax.Array
    extent: jax.Array
    samples: jax.Array  # for each bin; 0 for a box that reads nothing
    out: Size
    size: Any

    def taps(self, sample: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        """The two pixels of a sample, numbered through its box, and their weights."""
        numerator, denominator = (2 * sample + 1) * self.extent, 2 * self.samples * self.out
        at = self.start + numerator / denominator
        # XLA's division may be inexact, and a sample that should lie on a pixel or an edge must.
        at = jnp.where((jnp.round(at) - self.start) * denominator == numerator, jnp.round(at), at)
        is_inside = (at >= -1) & (at <= self.size) & (self.samples > 0)
        last = jnp.asarray(self.size - 1, np.int32)
        at = jnp.clip(jnp.where(is_inside, at, 0), 0, last.astype(at.dtype))
        pixel, fraction = at.astype(np.int32), at - jnp.floor(at)
        share = jnp.where(is_inside, 1 / self.samples, 0)
        return [(pixel, (1 - fraction) * share), (jnp.minimum(pixel + 1, last), fraction * share)]


def _axis(
    boxes: jax.Array, is_read: jax.Array, which: int, ratio: int, out: Size, size: Any
) -> _Axis:
    start, extent = boxes[:, which, None], boxes[:, 2 + which, None]
    # ceil(extent / out), even if XLA multiplies by a reciprocal.
    nearest = jnp.round(extent / out)
    samples = ratio or jnp.maximum(nearest + (nearest * out < extent), 0)
    samples = jnp.where(is_read[:, None], samples, 0).astype(boxes.dtype)
    return _Axis(start, extent, samples, out, size)


def _pixel_counts(regions: Regions) -> list[Size]:
    return [regions.images * math.prod(size) for size in regions.sizes]


def _taps(
    regions: Regions, ratio: int, boxes: jax.Array, maps: jax.Array, sample: jax.Array
) -> Iterator[tuple[jax.Array, jax.Array]]:
    """Four times for one sample of each bin: pixels, numbered through all maps, and weights."""
    is_read = (maps >= 0) & (maps < len(regions.sizes) * regions.images)
    level, image = jnp.divmod(jnp.where(is_read, maps, 0)[:, None], regions.images)
    firsts = list(itertools.accumulate(_pixel_counts(regions)[:-1], initial=0))
    first, height, width = (
        jnp.array(column, np.int32)[level] for column in (firsts, *zip(*regions.sizes, strict=True))
    )
    along = []
    for which, (size, rank) in enumerate(zip((height, width), divmod(sample, ratio), strict=True)):
        axis = _axis(boxes, is_read, which, ratio, regions.out[which], size)
        along.append(
            axis.taps(lax.iota(boxes.dtype, axis.out)[None] * ratio + rank.astype(boxes.dtype))
        )
    for (row, row_weight), (column, column_weight) in itertools.product(*along):
        pixels = (first + (image * height + row) * width)[:, :, None] + column[:, None]
        yield pixels, (row_weight[:, :, None] * column_weight[:, None])[..., None]


def _weighted(weights: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.where(weights > 0, weights * values.astype(weights.dtype), 0)


@per_example
def _gather_samples(*operands: jax.Array, regions: Regions, ratio: int, style: Style) -> jax.Array:
    *levels, boxes, maps = operands
    x = jnp.concatenate([lax.collapse(level, 0, 3) for level in levels])

    def add_sample(sample: jax.Array, y: jax.Array) -> jax.Array:
        for pixels, weights in _taps(regions, ratio, boxes, maps, sample):
            y += _weighted(weights, x.at[pixels].get(mode="promise_in_bounds"))
        return y

    y = jnp.zeros_like(boxes, shape=(boxes.shape[0], *regions.out, x.shape[-1]))
    unroll = 1 if style.on_cpu or style.is_exported else _tuning.SAMPLES_AT_ONCE
    return lax.fori_loop(0, ratio**2, add_sample, y, unroll=unroll)


@per_example
def _scatter_samples(*operands: jax.Array, regions: Regions, ratio: int) -> jax.Array:
    dy, boxes, maps = operands

    def add_sample(sample: jax.Array, dx: jax.Array) -> jax.Array:
        for pixels, weights in _taps(regions, ratio, boxes, maps, sample):
            dx = dx.at[pixels].add(_weighted(weights, dy), mode="promise_in_bounds")
        return dx

    dx = jnp.zeros_like(boxes, shape=(*_pixel_counts(regions), dy.shape[-1]))
    dx = lax.fori_loop(0, ratio**2, add_sample, dx)
    return dx.reshape(regions.images, *regions.sizes[0], dy.shape[-1])


def _matrix(axis: _Axis, ratio: int) -> jax.Array:
    """`[boxes, bins, pixels]`."""
    axis = axis._replace(**{f: getattr(axis, f)[..., None] for f in ("start", "extent", "samples")})
    pixels = lax.iota(np.int32, axis.size)[None, None]
    first = lax.iota(axis.start.dtype, axis.out)[None, :, None] * axis.samples
    stop = first + axis.samples
    if not ratio:
        reach = (pixels - 1).astype(first.dtype) - axis.start
        nearest = jnp.floor(reach * (axis.samples * axis.out / axis.extent) - 0.5)
        first = jnp.where(axis.samples > _FEW_SAMPLES, jnp.maximum(first, nearest), first)

    def add_sample(step: jax.Array, matrix: jax.Array) -> jax.Array:
        sample = first + step.astype(first.dtype)
        for pixel, weight in axis.taps(sample):
            matrix += jnp.where((pixel == pixels) & (sample < stop), weight, 0)
        return matrix

    zeros = jnp.zeros_like(first, shape=(*first.shape[:2], axis.size))
    return lax.fori_loop(0, ratio or _FEW_SAMPLES, add_sample, zeros)


def _matrices(
    regions: Regions, ratio: int, boxes: jax.Array, images: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The weights of one level's rows, `[boxes, bins, images, rows]`, and of its columns.

    Those are repeated for each row of bins, so that no transpose lies between the two products.
    """
    is_read = (images >= 0) & (images < regions.images)
    rows, columns = (
        _matrix(_axis(boxes, is_read, which, ratio, regions.out[which], size), ratio)
        for which, size in enumerate(regions.sizes[0])
    )
    is_own = images[:, None] == lax.iota(np.int32, regions.images)[None]
    columns = jnp.broadcast_to(columns[:, None], (*rows.shape[:2], *columns.shape[1:]))
    return jnp.where(is_own[:, None, :, None], rows[:, :, None], 0), columns


def _contract(subscripts: str, weights: jax.Array, values: jax.Array) -> jax.Array:
    values = values.astype(weights.dtype)
    return jnp.einsum(subscripts, weights, values, precision=lax.Precision.HIGHEST)


def _contract_any(subscripts: str, weights: jax.Array, values: jax.Array) -> jax.Array:
    """The same at thrice the cost, but a weight of 0 keeps out a NaN or an infinity."""

    def reaches(marks: jax.Array) -> jax.Array:
        return jnp.einsum(subscripts, *(m.astype(np.float32) for m in (weights > 0, marks))) > 0

    values = values.astype(weights.dtype)
    total = _contract(subscripts, weights, jnp.where(jnp.isfinite(values), values, 0))
    # A NaN counts as both infinities, whose sum is NaN again.
    total = jnp.where(reaches(~(values < jnp.inf)), jnp.inf, total)
    return jnp.where(reaches(~(values > -jnp.inf)), total - jnp.inf, total)


def _in_groups(x: jax.Array, fill: int, size: int) -> jax.Array:
    groups = ceil_div(x.shape[0], size)
    edges = [(0, groups * size - x.shape[0], 0)] + [(0, 0, 0)] * (x.ndim - 1)
    return lax.pad(x, np.array(fill, x.dtype), edges).reshape(groups, size, *x.shape[1:])


def _boxes_at_once(regions: Regions, style: Style, like: Shape, count: Size) -> int:
    """The groups are alike, so that none is mostly filler. `like` is a level's or the result's."""
    widths = [width for _, width in regions.sizes]
    if style.on_cpu or style.is_exported or not is_static(count, *like, *widths, *regions.out):
        return _tuning.BOXES_AT_ONCE
    planes = math.prod(regions.out_shape(like, 1)) // regions.out[1]
    return ceil_div(count, ceil_div(count * planes * max(widths), _tuning.MAX_BOX_PRODUCT))


@per_example
def _multiply(
    *operands: jax.Array, regions: Regions, ratio: int, size: int, contract: _Contract
) -> jax.Array:
    *levels, boxes, maps = operands

    def pool_group(group: tuple[jax.Array, jax.Array]) -> jax.Array:
        boxes, maps = group
        parts = []
        for level, x in enumerate(levels):
            images = maps - level * regions.images
            rows, columns = _matrices(regions.of_level(level), ratio, boxes, images)
            parts.append(contract("rijw,riwc->rijc", columns, contract("rinh,nhwc->riwc", rows, x)))
        return sum(parts[1:], parts[0])

    groups = _in_groups(boxes, 0, size), _in_groups(maps, -1, size)
    return lax.slice_in_dim(lax.collapse(lax.map(pool_group, groups), 0, 2), 0, boxes.shape[0])


@per_example
def _multiply_transposed(
    *operands: jax.Array, regions: Regions, ratio: int, size: int, contract: _Contract
) -> jax.Array:
    def add_group(dx: jax.Array, group: Sequence[jax.Array]) -> tuple[jax.Array, None]:
        rows, columns = _matrices(regions, ratio, *group[1:])
        spread = contract("rijw,rijc->riwc", columns, group[0])
        return dx + contract("rinh,riwc->nhwc", rows, spread), None

    dy, boxes, maps = operands
    groups = [_in_groups(x, fill, size) for x, fill in ((dy, 0), (boxes, 0), (maps, -1))]
    shape: Shape = (regions.images, *regions.sizes[0], dy.shape[-1])
    return lax.scan(add_group, jnp.zeros_like(dy, accumulator_dtype(dy.dtype), shape), groups)[0]


def _by_products(form: Rule, *operands: jax.Array, style: Style, **params: Any) -> jax.Array:
    """Plain products serve if all values are finite. A converter is spared that branch."""
    *arrays, boxes, _ = operands
    size = _boxes_at_once(params["regions"], style, arrays[0].shape, boxes.shape[-2])

    def multiply(contract: _Contract) -> jax.Array:
        return form(*operands, size=size, contract=contract, **params).astype(arrays[0].dtype)

    if style.is_exported:
        return multiply(_contract_any)
    is_finite = jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()
    return lax.cond(is_finite, lambda: multiply(_contract), lambda: multiply(_contract_any))


def align(*operands: jax.Array, sampling_ratio: int, **params: Any) -> jax.Array:
    if not 0 < sampling_ratio <= _tuning.MAX_GATHERED_RATIO:
        return _by_products(_multiply, *operands, ratio=sampling_ratio, **params)
    return _gather_samples(*operands, ratio=sampling_ratio, **params).astype(operands[0].dtype)


def spread(*operands: jax.Array, sampling_ratio: int, style: Style, **params: Any) -> jax.Array:
    """On a GPU, XLA's scatter adds in whatever order its atomics land, so matrices stand in."""
    params["ratio"] = sampling_ratio
    if not (style.on_cpu and 0 < sampling_ratio <= _tuning.MAX_GATHERED_RATIO):
        return _by_products(_multiply_transposed, *operands, style=style, **params)
    return _scatter_samples(*operands, **params).astype(operands[0].dtype)
