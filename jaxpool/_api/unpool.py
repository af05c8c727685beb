"""The inverse of max pooling with indices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api.arguments import Arguments, Sizes, is_on_host
from jaxpool._backends.choose import Backend
from jaxpool._core.entry import Request
from jaxpool._core.windows import pools
from jaxpool._geometry import SIZE_LIMIT, Axis, Geometry, resized


def max_unpool(
    values: ArrayLike,
    indices: ArrayLike,
    output_shape: Sizes,
    *,
    axes: Sizes | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """Puts `values` at `indices`, among zeros.

    Of equal indices the last wins, and only it takes gradient. An index outside the output,
    negative ones too, is ignored.

    Args:
        values: The values to place, by default `[batch..., spatial..., channels]`.
        indices: Integers of the same shape: row-major positions within the output's pooled axes,
            as from `max_pool(..., return_indices=True)`.
        output_shape: The size of the pooled axes in the result: an integer, or one per axis.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(output_shape)` axes
            before the last. With an integer `output_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        backend: "auto", "native" or "xla".

    Returns:
        An array of the dtype of `values`, with `output_shape` in place of the pooled axes.

    Examples:
        >>> x = jnp.array([1, 5, 7, 2])
        >>> values, indices = jaxpool.max_pool(x, 2, 2, axes=0, return_indices=True)
        >>> jaxpool.max_unpool(values, indices, 4, axes=0)
        Array([0, 5, 7, 0], dtype=int32)
    """
    check = Arguments("max_unpool")
    y = check.array("values", values)
    positions = _as_int32(check, indices)
    if positions.shape != y.shape:
        check.reject("indices", positions.shape, f"of the shape of values, {y.shape}")
    dims = check.dims(axes, y.shape, "output_shape", output_shape)
    sizes = check.sizes("output_shape", output_shape, len(dims))
    counts = [y.shape[dim] for dim in dims]
    check.check_indexable("output_shape", output_shape, sizes)
    check.check_indexable("values", y.shape, counts)
    shape = resized(y.shape, dict(zip(dims, sizes, strict=True)))
    check.check_allocatable("output_shape", output_shape, shape)
    resolved = check.backend(backend)
    if 0 in counts:
        return jnp.zeros(shape, y.dtype)
    # Only the two sizes of each axis matter here, and bins can relate any two.
    geometry = Geometry.of(dims, list(map(Axis.bins, sizes, counts)))
    return pools.unpool(Request(check.function, geometry, resolved), y, positions)


def _as_int32(check: Arguments, indices: Any) -> jax.Array:
    """Converts without wrapping: an index beyond int32 must stay outside the output."""
    convert = np.asarray if is_on_host(indices) else jnp.asarray
    array: Any = check.array("indices", indices, convert=convert)
    if array.size != 0 and not jnp.issubdtype(array.dtype, jnp.integer):
        check.reject("indices", array.dtype, "of an integer dtype", TypeError)
    narrow = jnp.asarray(array.astype(np.int32))
    if array.dtype.itemsize <= 4:
        return narrow
    return jnp.where((array >= 0) & (array < SIZE_LIMIT), narrow, -1)
