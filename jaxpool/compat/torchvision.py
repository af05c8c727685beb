"""The region pools of `torchvision.ops`, on JAX arrays. PyTorch is not needed.

Channels come first. `boxes` is `[K, 5]`, with each box's image number before its `x1, y1, x2, y2`,
or a list with one `[L, 4]` for each image. An image number out of range gives zeros.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api.arguments import Sizes
from jaxpool._api.regions import RegionArguments
from jaxpool._core.regions import pools

__all__ = ["roi_align", "roi_pool"]


def roi_align(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> jax.Array:
    """The mean of bilinear samples in each bin: `[N, C, H, W] -> [K, C, output_size...]`.

    Unlike in torchvision, a NaN or an infinity reaches only the bins that give it a weight.
    """
    check = RegionArguments("roi_align", "output_size")
    x = check.array("input", input)
    request, corners, images = _read(check, x, boxes, output_size)
    scales = (check.number("spatial_scale", spatial_scale),)
    ratio, is_aligned = check.ratio(sampling_ratio), check.flag("aligned", aligned)
    sampling = pools.Sampling(scales, ratio, is_aligned)
    return pools.align(request, sampling, [x], corners, images)


def roi_pool(
    input: ArrayLike,
    boxes: ArrayLike | Sequence[ArrayLike],
    output_size: Sizes,
    spatial_scale: float = 1.0,
) -> jax.Array:
    """The maximum of each bin: `[N, C, H, W] -> [K, C, output_size...]`.

    Unlike in torchvision, a NaN wins, and the edges of bins are exact.
    """
    check = RegionArguments("roi_pool", "output_size")
    x = check.array("input", input, ordered=True)
    request, corners, images = _read(check, x, boxes, output_size)
    check.check_exact_bins(request, x.shape)
    scale = check.number("spatial_scale", spatial_scale)
    return pools.maximum(request, scale, x, corners, images)


def _read(
    check: RegionArguments, x: jax.Array, boxes: Any, output_size: Any
) -> tuple[pools.Request, jax.Array, jax.Array]:
    if x.ndim != 4:
        check.reject("input", x.shape, "of shape (N, C, H, W)")
    corners, images = _corners_and_images(check, boxes)
    request = check.request("input", [x], corners, output_size, (2, 3), "auto", images=x.shape[0])
    return request, corners, images


def _corners_and_images(check: RegionArguments, boxes: Any) -> tuple[jax.Array, jax.Array]:
    forms = "of shape (K, 5), or a list with one array of shape (L, 4) for each image"
    if isinstance(boxes, list | tuple):
        lists = [check.coordinates("boxes", own) for own in boxes] or [jnp.zeros((0, 4))]
        if all(own.ndim == 2 and own.shape[1] == 4 for own in lists):
            images = [jnp.full(own.shape[:1], i, np.int32) for i, own in enumerate(lists)]
            return jnp.concatenate(lists), jnp.concatenate(images)
        if any(own.shape != (5,) for own in lists):
            check.reject("boxes", [own.shape for own in lists], forms)
    table = check.coordinates("boxes", boxes)
    if table.ndim != 2 or table.shape[1] != 5:
        check.reject("boxes", table.shape, forms)
    numbers = table[:, 0].astype(np.float32)
    is_readable = (numbers >= 0) & (numbers < 2.0**31)
    return table[:, 1:], jnp.where(is_readable, numbers, -1).astype(np.int32)
