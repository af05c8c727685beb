"""Masks and padding modes on the CPU kernels, which apply them to one slab of the array at a time.

Bytes and the powers of a norm go the same way. These primitives appear only while others are
lowered, so nothing ever transforms them. The operands are those of the tables in `ffi/common`.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool import _tuning
from jaxpool._backends import kernels
from jaxpool._core.primitive import Pool
from jaxpool._core.sharding import per_shard, placement
from jaxpool._geometry import PADDING_MODES, Geometry


def staged(name: str, shape: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """The `staged` rule of the primitive `name`. It takes a mask too, after the usual operands."""
    options.setdefault("call", _call)
    primitive = Pool(f"staged_{name}", shape=shape, xla=None, per_shard=per_shard.alone, **options)

    def bind(x: jax.Array, *rest: jax.Array, geometry: Geometry, **params: Any) -> Any:
        batch_rank = geometry.dims[0]
        if rest and rest[0].dtype == bool:
            batch_rank, rest = _spread_masks(geometry, x, (rest[0].astype(np.uint8), *rest[1:]))
        return primitive.bind(x, *rest, geometry=geometry, batch_rank=batch_rank, **params)

    return bind


def _spread_masks(
    geometry: Geometry, x: jax.Array, masks: tuple[jax.Array, ...]
) -> tuple[int, tuple[jax.Array, ...]]:
    """How many leading axes they share with `x`, once they broadcast along its channels at most."""
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    mask, channels = masks[0], x.shape[stop:]
    if (
        math.prod(mask.shape[stop:]) == 1
        and math.prod(channels) >= _tuning.MIN_CHANNELS_TO_SHARE_A_MASK
    ):
        channels = mask.shape[stop:]
    is_planar = first > 1 and stop == x.ndim and mask.shape[first - 1] == 1
    batch_rank = first - is_planar
    spread = (
        jnp.broadcast_to(m, (*x.shape[:batch_rank], *m.shape[batch_rank:stop], *channels))
        for m in masks
    )
    return batch_rank, tuple(placement.with_mask(x, m)[1] for m in spread)


def _call(
    geometry: Geometry, batch_rank: int, dtype: Any = None, **params: Any
) -> kernels.CustomCall:
    modes = np.array([PADDING_MODES.index(axis.mode) for axis in geometry.axes], np.int64)
    return kernels.CustomCall(
        batch_rank, kernels.window_call(geometry, **params).attributes | {"modes": modes}
    )
