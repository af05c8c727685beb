"""The primitives on regions: one record each. The set is closed under differentiation.

The last two operands of each describe the boxes, and name their maps. See `jaxpool._regions`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxpool._backends import kernels
from jaxpool._backends.xla import region_align, region_max
from jaxpool._core.primitive import Pool
from jaxpool._core.sharding import rules
from jaxpool._jax import meshes, tracing
from jaxpool._regions import Regions


def _like_result(x: ShapedArray, *rest: ShapedArray, regions: Regions, **_: Any) -> ShapedArray:
    return x.update(shape=regions.out_shape(x.shape, rest[-1].shape[-1]))


def _like_level(y: ShapedArray, *_: ShapedArray, regions: Regions, **__: Any) -> ShapedArray:
    return y.update(shape=regions.in_shape(y.shape))


def _values_and_indices(*operands: ShapedArray, **params: Any) -> list[ShapedArray]:
    y = _like_result(*operands, **params)
    return [y, y.update(dtype=np.dtype(np.int32), weak_type=False)]


def _call(regions: Regions, sampling_ratio: int = 0) -> kernels.CustomCall:
    numbers = regions.batch_rank, regions.dim, sampling_ratio
    names = "batch_rank", "first_axis", "sampling_ratio"
    return kernels.CustomCall(
        regions.batch_rank, dict(zip(names, map(np.int64, numbers), strict=True))
    )


def _forward_call(regions: Regions, **params: Any) -> kernels.CustomCall:
    """Takes back the axis that a lone image was given, since XLA copies bfloat16 to add one."""
    return _call(regions, **params)._replace(squeezed=len(regions.sizes) * (regions.images == 1))


def _batch(
    primitive: Pool,
    mapped_axis: Any,
    args: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    regions: Regions,
    **params: Any,
) -> tuple[Any, Any]:
    """The mapped axis joins the batch; or the boxes, which saves copying maps that it shares."""

    def mapped_at(dim: int, first: int) -> list[jax.Array]:
        return tracing.mapped_at(dim, mapped_axis, args[first:], dims[first:])

    def mapped(result: Any, dim: int | None) -> tuple[Any, Any]:
        return result, [dim] * len(result) if primitive.multiple_results else dim

    if all(dim is None for dim in dims):
        return mapped(primitive.bind(*args, regions=regions, **params), None)
    levels, dim = len(regions.sizes), regions.batch_rank
    if primitive not in (spread_p, scatter_p) and all(at is None for at in dims[:levels]):
        by_box = mapped_at(dim, levels)
        if not meshes.mesh_axes(jax.typeof(by_box[-1]).sharding, dim):
            merged = (jax.lax.collapse(x, dim, dim + 2) for x in by_box)
            result = primitive.bind(*args[:levels], *merged, regions=regions, **params)
            leading = by_box[-1].shape
            apart = jax.tree.map(lambda y: y.reshape(*leading, *y.shape[dim + 1 :]), result)
            return mapped(apart, dim)
    regions = dataclasses.replace(regions, batch_rank=dim + 1, dim=regions.dim + 1)
    return mapped(primitive.bind(*mapped_at(0, 0), regions=regions, **params), 0)


def _align_jvp(_: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    levels = map(tracing.dense, tangents[:-2])
    return align_p.bind(*primals, **params), align_p.bind(*levels, *primals[-2:], **params)


def _align_transpose(dy: jax.Array, *rest: Any, regions: Regions, **params: Any) -> list[jax.Array]:
    boxes, maps = rest[-2:]
    return [
        spread_p.bind(dy, boxes, maps - i * regions.images, regions=regions.of_level(i), **params)
        for i in range(len(regions.sizes))
    ]


def _maximum_jvp(primitive: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y, indices = primitive.bind(*primals, **params)
    dy = gather_p.bind(tracing.dense(tangents[0]), indices, *primals[1:], **params)
    return (y, indices), (dy, tracing.zero_tangent(indices))


_on_regions = functools.partial(Pool, per_shard=rules.Boxes(), batch=_batch)
_forward = functools.partial(_on_regions, shape=_like_result, call=_forward_call)
_backward = functools.partial(_on_regions, shape=_like_level, call=_call, adds=True)

# levels..., rectangles, maps -> the mean of each bin's samples
align_p: Pool = _forward(
    "roi_align", adds=True, xla=region_align.align, jvp=_align_jvp, transpose=_align_transpose
)
# y, rectangles, maps -> for each element of one level, the sum of y times its weight in each bin
spread_p: Pool = _backward("roi_spread", xla=region_align.spread, transpose=align_p.bind)
# x, edges, maps -> each bin's maximum, and its winner's index
maximum_indices_p = _forward(
    "roi_maximum_indices",
    shape=_values_and_indices,
    multiple_results=True,
    xla=region_max.maximum_indices,
    jvp=_maximum_jvp,
)
# x, edges, maps -> the same, with no indices
maximum_p = _forward("roi_maximum", xla=region_max.maximum, first_of=maximum_indices_p)
# x, indices, edges, maps -> the element at each index
gather_p: Pool = _forward("roi_gather", xla=region_max.gather)
# y, indices, edges, maps -> zeros like x, with each y added at its index
scatter_p: Pool = _backward("roi_scatter", xla=region_max.scatter, transpose_of=gather_p)
