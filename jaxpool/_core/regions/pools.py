"""From checked arguments to the primitives on regions: dtypes, axis order and sharding."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._backends import choose, kernels
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import entry_point
from jaxpool._core.regions import boxes as box_rules
from jaxpool._core.regions import primitives
from jaxpool._core.sharding import placement
from jaxpool._core.windows.pools import promoted
from jaxpool._geometry import Shape
from jaxpool._jax import meshes
from jaxpool._regions import MAX_LEVELS, Regions


class Request(NamedTuple):
    """What all pools of regions are told."""

    function: str
    dims: tuple[int, ...]  # the height's and the width's, in the caller's arrays
    out: Shape
    backend: str


class Sampling(NamedTuple):
    scales: tuple[float, ...]  # of the levels, from the largest down
    ratio: int  # 0 is adaptive
    aligned: bool
    canonical_size: float = 224
    canonical_level: float = 4


@entry_point("request", "sampling")
def align(
    request: Request,
    sampling: Sampling,
    levels: Sequence[jax.Array],
    boxes: jax.Array,
    images: jax.Array | None = None,
) -> jax.Array:
    """With `images`, one for each box, levels have an axis of images after their batch."""

    def pool(regions: Regions, levels: Sequence[jax.Array], boxes: jax.Array, images: Any) -> Any:
        if jnp.iscomplexobj(levels[0]):
            parts = ([part(x) for x in levels] for part in (jnp.real, jnp.imag))
            return jax.lax.complex(*(pool(regions, part, boxes, images) for part in parts))
        _require_backend(request, levels[0], [*levels, boxes])
        places, scales = box_rules.levels_and_scales(
            boxes, sampling.scales, sampling.canonical_size, sampling.canonical_level
        )
        rectangles = box_rules.rectangles(boxes, scales, sampling.aligned)
        rectangles = rectangles.astype(accumulator_dtype(levels[0].dtype))
        is_read = (images >= 0) & box_rules.is_finite(rectangles)
        results = []
        for first in range(0, len(levels), MAX_LEVELS):
            some = slice(first, first + MAX_LEVELS)
            y = primitives.align_p.bind(
                *levels[some],
                rectangles,
                jnp.where(is_read, (places - first) * regions.images + images, -1),
                regions=dataclasses.replace(regions, sizes=regions.sizes[some]),
                sampling_ratio=sampling.ratio,
                backend=request.backend,
            )
            results.append(y)
        return sum(results[1:], results[0])

    dtype = jnp.result_type(*levels)
    return _apply(
        request, pool, [promoted(x.astype(dtype), jnp.mean) for x in levels], boxes, images
    )


@entry_point("request", "scale")
def maximum(
    request: Request, scale: float, x: jax.Array, boxes: jax.Array, images: jax.Array | None = None
) -> jax.Array:
    """With `images`, one for each box, `x` has an axis of images after its batch."""

    def pool(regions: Regions, levels: Sequence[jax.Array], boxes: jax.Array, images: Any) -> Any:
        is_short_integer = x.dtype.itemsize < 4 and not jnp.issubdtype(x.dtype, jnp.floating)
        carried = levels[0].astype(np.int32) if is_short_integer else levels[0]
        _require_backend(request, carried, [x, boxes])
        edges = box_rules.bin_edges(boxes, scale, regions.sizes[0], regions.out)
        params = {"regions": regions, "backend": request.backend}
        return primitives.maximum_p.bind(carried, edges, images, **params).astype(x.dtype)

    return _apply(request, pool, [x], boxes, images)


def _require_backend(request: Request, values: jax.Array, arrays: Sequence[jax.Array]) -> None:
    for x in arrays:
        choose.require(request, kernels.obstacle(values.dtype, x.shape, None))


def _apply(
    request: Request,
    pool: Callable[..., jax.Array],
    levels: Sequence[jax.Array],
    boxes: jax.Array,
    images: jax.Array | None,
) -> jax.Array:
    """`pool(regions, levels, boxes, images)` in the primitives' layout. No image is -1."""
    for x in levels:
        placement.require_summed(request.function, x)
    batch_rank, dims = boxes.ndim - 2, request.dims
    with jax.named_scope(request.function):
        if images is None:
            levels = [jnp.expand_dims(x, batch_rank) for x in levels]
            dims = tuple(dim + 1 for dim in dims)
            images = jnp.zeros_like(boxes[..., 0], np.int32)
        together = min(dims), min(dims) + 1
        levels = [jnp.moveaxis(x, dims, together) for x in levels]
        sizes = tuple(x.shape[together[0] : together[1] + 1] for x in levels)
        regions = Regions(batch_rank, together[0], levels[0].shape[batch_rank], sizes, request.out)

        shape = regions.out_shape(levels[0].shape, boxes.shape[-2])
        if 0 in (*shape, regions.images):
            return jnp.moveaxis(jnp.zeros(shape, levels[0].dtype), together, dims)

        is_double = np.float64 in (boxes.dtype, jnp.real(levels[0]).dtype)
        boxes = jax.lax.stop_gradient(boxes).astype(np.float64 if is_double else np.float32)
        *levels, boxes, images = _placed_alike(regions, levels, [boxes, images])
        is_read = box_rules.is_finite(boxes) & (images >= 0) & (images < regions.images)
        y = pool(regions, levels, boxes, jnp.where(is_read, images, -1))
        return jnp.moveaxis(y, together, dims)


def _placed_alike(
    regions: Regions, levels: Sequence[jax.Array], by_box: Sequence[jax.Array]
) -> list[jax.Array]:
    """The arrays, varying alike, and split only along the batch and the channels."""
    arrays = [*levels, *by_box]
    varying = frozenset().union(*map(meshes.varying_axes, arrays))
    split = [aval.sharding for aval in map(jax.typeof, arrays) if placement.is_split(aval)]
    if split:
        batch = meshes.partitions(split[0])[: regions.batch_rank]
        of_levels = list(meshes.partitions(jax.typeof(levels[0]).sharding))
        of_levels[: regions.batch_rank + 1] = *batch, None
        of_levels[regions.dim : regions.dim + 2] = None, None
        specs = [of_levels] * len(levels) + [batch] * len(by_box)
        arrays = [
            jax.reshard(x, NamedSharding(split[0].mesh, PartitionSpec(*spec)))
            for x, spec in zip(arrays, specs, strict=True)
        ]
    return [meshes.made_varying(x, varying) for x in arrays]
