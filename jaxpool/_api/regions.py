"""Pooling of regions of interest: boxes that are data."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api.arguments import Arguments, Sizes, is_on_host, is_sequence
from jaxpool._backends.choose import Backend
from jaxpool._core.regions import pools
from jaxpool._core.regions.boxes import EDGE_LIMIT
from jaxpool._core.regions.pools import Request, Sampling
from jaxpool._geometry import SIZE_LIMIT, Shape, is_static, resized
from jaxpool._regions import MAX_SAMPLING_RATIO, MAX_SIZE


def roi_align(
    inputs: ArrayLike,
    boxes: ArrayLike,
    output_shape: Sizes,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    axes: Sizes | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """Cuts each box into bins, and averages bilinear samples in each (He et al., 2017).

    A sample more than a pixel outside the image counts as 0. A box with a NaN or an infinite
    coordinate gives zeros, so those can pad a list of boxes to a fixed length.

    Args:
        inputs: The feature map, `[batch..., height, width, channels]`.
        boxes: `[batch..., R, 4]`, as `x1, y1, x2, y2`. They may be traced, and get no gradient.
        output_shape: The number of bins: an integer, or one for the height and one for the width.
        spatial_scale: What the coordinates are multiplied by, such as 1/16 for a map of stride 16.
        sampling_ratio: The samples in a bin, along each axis. With 0 or less, each box takes
            `ceil(extent / bins)`.
        aligned: Whether the centre of pixel `i` lies at `i + 0.5`. If not, it lies at `i`, and a
            box is at least one pixel high and wide.
        axes: The height's axis and the width's, such as `(2, 3)` for NCHW. By default `(-3, -2)`.
        backend: "auto", "native" or "xla".

    Returns:
        `[batch..., R, bins, bins, channels]`: the axes of `inputs`, with `R` after the batch.
        Integers promote as in `jnp.mean`.

    Examples:
        >>> image = jnp.arange(16.0).reshape(4, 4, 1)
        >>> jaxpool.roi_align(image, [[0, 0, 4, 4]], 2)[0, ..., 0].tolist()
        [[2.5, 4.5], [10.5, 12.5]]
    """
    check = RegionArguments("roi_align")
    x, corners = check.array("inputs", inputs), check.coordinates("boxes", boxes)
    scales = (check.number("spatial_scale", spatial_scale),)
    sampling = Sampling(scales, check.ratio(sampling_ratio), check.flag("aligned", aligned))
    request = check.request("inputs", [x], corners, output_shape, axes, backend)
    return pools.align(request, sampling, [x], corners)


def multiscale_roi_align(
    levels: Sequence[ArrayLike],
    boxes: ArrayLike,
    output_shape: Sizes,
    *,
    spatial_scales: Sequence[float],
    canonical_size: float = 224,
    canonical_level: int = 4,
    sampling_ratio: int = 0,
    aligned: bool = True,
    axes: Sizes | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """`roi_align` on a feature pyramid: each box reads the level that suits its size.

    That level is `floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6)`, clamped to
    those given (Lin et al., 2017).

    Args:
        levels: The feature maps, which differ only in height and width.
        boxes: `[batch..., R, 4]`, as `x1, y1, x2, y2`. They may be traced, and get no gradient.
        output_shape: The number of bins: an integer, or one for the height and one for the width.
        spatial_scales: Each map's scale. A map's level is `-log2` of it, and the levels must be
            consecutive whole numbers, in any order.
        canonical_size: The side of the smallest square that reads `canonical_level`.
        canonical_level: The level of a box of that size.
        sampling_ratio: The samples in a bin, along each axis. With 0 or less, each box takes
            `ceil(extent / bins)`.
        aligned: Whether the centre of pixel `i` lies at `i + 0.5`, as in `roi_align`.
        axes: The height's axis and the width's, such as `(2, 3)` for NCHW. By default `(-3, -2)`.
        backend: "auto", "native" or "xla".

    Returns:
        `[batch..., R, bins, bins, channels]`, with the boxes in their given order.

    Examples:
        >>> levels = [jnp.full((64, 64, 1), 3.0), jnp.full((32, 32, 1), 4.0)]
        >>> boxes = [[0, 0, 100, 100], [0, 0, 400, 400]]
        >>> y = jaxpool.multiscale_roi_align(levels, boxes, 1, spatial_scales=(1 / 8, 1 / 16))
        >>> y.ravel().round().tolist()
        [3.0, 4.0]
    """
    check = RegionArguments("multiscale_roi_align")
    if not isinstance(levels, Sequence) or not levels:
        found = levels if isinstance(levels, Sequence) else type(levels)
        check.reject("levels", found, "a list or a tuple of at least one array", TypeError)
    maps = [check.array("levels", level) for level in levels]
    corners = check.coordinates("boxes", boxes)
    scales = check.pyramid(spatial_scales, len(maps))
    order = sorted(range(len(maps)), key=lambda i: -scales[i])
    sampling = Sampling(
        tuple(scales[i] for i in order),
        check.ratio(sampling_ratio),
        check.flag("aligned", aligned),
        check.number("canonical_size", canonical_size),
        check.number("canonical_level", canonical_level),
    )
    request = check.request("levels", maps, corners, output_shape, axes, backend)
    return pools.align(request, sampling, [maps[i] for i in order], corners)


def roi_max_pool(
    inputs: ArrayLike,
    boxes: ArrayLike,
    output_shape: Sizes,
    *,
    spatial_scale: float = 1.0,
    axes: Sizes | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """Cuts each box into bins of whole pixels, and takes the maximum of each (Girshick, 2015).

    Corners are rounded half away from zero, and both lie in the box. The bins are those of
    `adaptive_max_pool`, clipped to the image, and an empty one is 0. Ties and NaN go as in
    `max_pool`.

    Args:
        inputs: The feature map, `[batch..., height, width, channels]`.
        boxes: `[batch..., R, 4]`, as `x1, y1, x2, y2`. They may be traced, and get no gradient.
        output_shape: The number of bins: an integer, or one for the height and one for the width.
        spatial_scale: What the coordinates are multiplied by, such as 1/16 for a map of stride 16.
        axes: The height's axis and the width's, such as `(2, 3)` for NCHW. By default `(-3, -2)`.
        backend: "auto", "native" or "xla".

    Returns:
        `[batch..., R, bins, bins, channels]`, in the dtype of `inputs`.

    Examples:
        >>> image = jnp.arange(16).reshape(4, 4, 1)
        >>> jaxpool.roi_max_pool(image, [[0, 0, 3, 3]], 2)[0, ..., 0].tolist()
        [[5, 7], [13, 15]]
    """
    check = RegionArguments("roi_max_pool")
    x, corners = check.array("inputs", inputs, ordered=True), check.coordinates("boxes", boxes)
    scale = check.number("spatial_scale", spatial_scale)
    request = check.request("inputs", [x], corners, output_shape, axes, backend)
    check.check_exact_bins(request, x.shape)
    return pools.maximum(request, scale, x, corners)


@dataclasses.dataclass(frozen=True)
class RegionArguments(Arguments):
    output_name: str = "output_shape"

    def coordinates(self, name: str, value: Any) -> jax.Array:
        """Real numbers. Those from the host become floats first, as an int64 would wrap."""
        if not is_on_host(value):
            return self.array(name, value, ordered=True)
        array = self.array(name, value, ordered=True, convert=np.asarray)
        with np.errstate(over="ignore"):
            return jnp.asarray(array, None if jnp.issubdtype(array.dtype, jnp.floating) else float)

    def ratio(self, value: Any) -> int:
        accepts = f"an integer of at most {MAX_SAMPLING_RATIO}"
        value = self.static("sampling_ratio", value)
        ratio = self.integer("sampling_ratio", value, value, 1 - SIZE_LIMIT, accepts)
        if ratio > MAX_SAMPLING_RATIO:
            self.reject("sampling_ratio", value, accepts)
        return max(ratio, 0)

    def pyramid(self, value: Any, count: int) -> list[float]:
        given = self.static("spatial_scales", value)
        if not is_sequence(given) or len(given) != count:
            self.reject("spatial_scales", value, f"one number for each of the {count} levels")
        scales = [self.number("spatial_scales", scale) for scale in given]
        levels = -np.log2(sorted(scales, reverse=True))
        if count > 1 and not np.allclose(levels, round(levels[0]) + np.arange(count), 0, 1e-6):
            self.reject("spatial_scales", value, "consecutive powers of two, such as (1/4, 1/8)")
        return scales

    def request(
        self,
        name: str,
        levels: Sequence[jax.Array],
        boxes: jax.Array,
        output_shape: Any,
        axes: Any,
        backend: Any,
        images: int = 1,
    ) -> Request:
        """Checks the shapes of `levels`, the argument called `name`, and all that goes with it."""
        if boxes.ndim < 2 or boxes.shape[-1] != 4:
            self.reject("boxes", boxes.shape, "of shape (*batch, R, 4)")
        batch, shape = boxes.shape[:-2], levels[0].shape
        if axes is None and len(shape) < 3:
            self.reject(
                name, shape, "of shape (*batch, height, width, channels), or go with `axes`"
            )
        dims = self.dims((-3, -2) if axes is None else axes, shape)
        if len(dims) != 2:
            self.reject("axes", axes, "two axes, the height's and the width's")
        if shape[: len(batch)] != batch or min(dims) < len(batch):
            accepts = f"of shape (*batch, R, 4), with batch axes that {name} of shape {shape} has"
            self.reject("boxes", boxes.shape, f"{accepts} before its height and width")

        out = self.sizes(self.output_name, output_shape, 2)
        bins = dict(zip(dims, out, strict=True))
        if any(is_static(size) and size > MAX_SIZE for size in out):
            self.reject(self.output_name, output_shape, "at most 2^24 along each axis")
        pooled = resized(shape, bins)
        self.check_allocatable(self.output_name, output_shape, (boxes.shape[-2], *pooled))
        shapes = [x.shape for x in levels]
        if any(resized(other, bins) != pooled for other in shapes):
            self.reject(name, shapes, "of shapes that differ only in height and width")
        sizes = [[other[dim] for dim in dims] for other in shapes]
        if any(is_static(size) and not 0 < size <= MAX_SIZE for pair in sizes for size in pair):
            self.reject(name, shapes, "from 1 to 2^24 pixels high and wide")
        pixels = images * sum(map(math.prod, sizes))
        if is_static(pixels) and pixels >= SIZE_LIMIT:
            self.reject(name, shapes, "of fewer than 2^31 pixels for the boxes to choose from")
        return Request(self.function, dims, out, self.backend(backend))

    def check_exact_bins(self, request: Request, shape: Shape) -> None:
        for dim, out in zip(request.dims, request.out, strict=True):
            if is_static(shape[dim], out) and (shape[dim] + 1) * out >= EDGE_LIMIT:
                accepts = f"below 2^30 when multiplied by the size of the image, {shape[dim]}"
                self.reject(self.output_name, request.out, accepts)
