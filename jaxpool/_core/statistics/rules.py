"""What the primitives of window statistics share."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import kernels
from jaxpool._backends.xla import ranks
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.primitive import Pool
from jaxpool._core.sharding import placement
from jaxpool._core.sharding.rules import Windows
from jaxpool._core.windows import pools
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import PADDING_MODES, Geometry, Weights


def statistic(name: str, sides: str, **rules: Any) -> Pool:
    """A primitive whose arrays lie on these `sides`, such as "xy->y": a pool's input or output."""
    return Pool(
        name,
        per_shard=Windows(sides),
        with_modes=functools.partial(_on_padded_copy, sides),
        call=call,
        is_cpu_only=True,
        **rules,
    )


def call(
    geometry: Geometry,
    weights: Weights = (),
    roundings: Sequence[str] = (),
    footprint: bytes | None = None,
    **numbers: Any,
) -> kernels.CustomCall:
    """`ffi/common/statistics.h` lists the attributes."""
    arrays: dict[str, np.ndarray] = {
        "modes": np.array([PADDING_MODES.index(axis.mode) for axis in geometry.axes], np.int64),
        "weights": np.array(list(itertools.chain(*weights)), np.float64),
        "roundings": np.array(list(map(list(ranks.ROUNDINGS).index, roundings)), np.int64),
        "footprint": np.frombuffer(footprint or b"", np.uint8),
    }
    attributes = {name: array for name, array in arrays.items() if array.size}
    # What a kernel keeps besides its values is plain from the number of its results.
    attributes |= {
        name: np.array(n)[()] for name, n in numbers.items() if not name.startswith("keeps_")
    }
    return kernels.geometry_call(geometry, **attributes)


def _on_padded_copy(
    sides: str, primitive: Pool, *operands: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    first, *others = (
        padding.padded(array, geometry) if side in "xo" else array
        for array, side in zip(operands, sides, strict=False)
    )
    if not sides.endswith("x"):
        return primitive.bind(first, *others, geometry=geometry.padded, **params)
    wide = first.astype(accumulator_dtype(first.dtype))  # so that the gradient rounds once
    dx = primitive.bind(wide, *others, geometry=geometry.padded, **params)
    return padding.folded(dx, geometry).astype(first.dtype)


def apply(
    pool: Callable[..., Any],
    x: jax.Array,
    mask: jax.Array | None,
    *,
    function: str,
    geometry: Geometry,
    backend: str,
) -> Any:
    """`pool(params, x)`. A mask follows `x`, in its shape, as the bytes that the kernels take."""

    def placed(geometry: Geometry, x: jax.Array, *mask: jax.Array) -> Any:
        masks = []
        if mask:
            x, valid = placement.with_mask(x, *mask)
            masks = [valid.astype(np.uint8) | jnp.zeros_like(x, np.uint8)]
        return pool(pools.params_for(function, backend, x, geometry), x, *masks)

    return pools.apply_masked(function, backend, placed, geometry, x, mask)
