"""Row-major positions, between one device's part of the pooled axes and the whole of them.

All ones means no position, in any dtype. A `corner` says where the part begins along each split
dimension.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._geometry import Geometry

NONE = np.uint32(2**32 - 1)


def of_whole(
    indices: jax.Array, part: Geometry, whole: Geometry, corner: Mapping[int, Any]
) -> jax.Array:
    sizes = [axis.size for axis in whole.axes]
    shifts = [corner.get(dim, 0) % size for dim, size in zip(whole.dims, sizes, strict=True)]
    return renumbered(indices, [axis.size for axis in part.axes], sizes, shifts, wraps=True)


def of_part(
    indices: jax.Array, whole: Geometry, part: Geometry, corner: Mapping[int, Any]
) -> jax.Array:
    sizes = ([axis.size for axis in geometry.axes] for geometry in (whole, part))
    return renumbered(indices, next(sizes), next(sizes), [-corner.get(d, 0) for d in whole.dims])


def renumbered(
    numbers: jax.Array,
    old: Sequence[int],
    new: Sequence[int],
    shifts: Sequence[Any],
    wraps: bool = False,
    dtype: Any = np.int32,
) -> jax.Array:
    """From positions in a box of the `old` sizes, to those in a `new` one after the `shifts`."""
    rest, result = numbers.astype(np.uint32), jnp.zeros(numbers.shape, np.uint32)
    weight, is_inside = 1, jnp.array(True)
    for before, after, shift in reversed(list(zip(old, new, shifts, strict=True))):
        rest, position = jnp.divmod(rest, np.uint32(before))
        position += jnp.asarray(shift, np.int32).astype(np.uint32)
        position = position % np.uint32(after) if wraps else position
        is_inside &= position < np.uint32(after)
        result += position * np.uint32(weight)
        weight *= after
    return jnp.where(is_inside & (rest == 0), result, NONE).astype(dtype)
