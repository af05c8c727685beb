"""Calls to the CPU's kernels that apply masks, modes, prologues and maps as they load and store.

Their primitives appear only while others are lowered, so JAX never transforms them.
`ffi/common/transform_family.h` lists their operands.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import kernels
from jaxpool._core.primitive import Pool
from jaxpool._core.sharding import placement
from jaxpool._geometry import PADDING_MODES, Geometry
from jaxpool._jax.tracing import Rule


def transformed(name: str, shape: Rule, multiple_results: bool = False) -> Rule:
    """The `transformed` rule that calls the target `name`, for a first result of that `dtype`.

    After the usual operands may come a mask, and then what there is for each of its windows.
    """

    def typed(*operands: Any, dtype: np.dtype, **params: Any) -> Any:
        return shape(operands[0].update(dtype=dtype), **params)

    primitive = Pool(
        name,
        shape=typed,
        xla=None,
        per_shard=None,
        call=_call,
        multiple_results=multiple_results,
    )

    def bind(
        x: jax.Array, *rest: jax.Array, geometry: Geometry, terms: Any = None, **params: Any
    ) -> Any:
        batch_rank = geometry.dims[0]
        x = x.astype(np.uint8) if x.dtype == bool else x
        for i in [i for i, array in enumerate(rest) if array.dtype == bool]:
            batch_rank, entries = _shared(geometry, x, rest[i].astype(np.uint8), *rest[i + 1 :])
            rest = *rest[:i], *entries
        if terms is not None:  # which have no batch axes, so that XLA must not split the call
            batch_rank, rest = 0, (*rest, terms)
        return primitive.bind(x, *rest, geometry=geometry, batch_rank=batch_rank, **params)

    return bind


def _shared(geometry: Geometry, x: jax.Array, *entries: jax.Array) -> tuple[int, list[jax.Array]]:
    """How many leading axes they share with `x`, once they broadcast along its channels at most."""
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    mask = entries[0]
    channels = (mask if math.prod(mask.shape[stop:]) == 1 else x).shape[stop:]
    is_planar = first > 1 and stop == x.ndim and mask.shape[first - 1] == 1
    batch_rank = first - is_planar
    spread = (
        jnp.broadcast_to(m, (*x.shape[:batch_rank], *m.shape[batch_rank:stop], *channels))
        for m in entries
    )
    return batch_rank, [placement.with_mask(x, m)[1] for m in spread]


def _call(
    geometry: Geometry,
    batch_rank: int,
    dtype: np.dtype,
    steps: tuple[int, ...] = (),
    map: int = 1,
    p: float = 0,
    **params: Any,
) -> kernels.CustomCall:
    modes = np.array([PADDING_MODES.index(axis.mode) for axis in geometry.axes], np.int64)
    attributes = kernels.window_call(geometry, **params).attributes
    attributes["modes"] = modes
    if steps:
        attributes["steps"] = np.array(steps, np.int64)
    if p:
        attributes |= {"map": np.int32(map), "p": np.float64(p)}
    return kernels.CustomCall(batch_rank, attributes)
