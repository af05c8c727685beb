"""Fractional max pooling (Graham, 2014): a maximum of stride 1, of which each plane keeps some."""

import functools
from collections.abc import Callable
from typing import Any, Literal, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._api.arguments import Arguments, Options, Sizes, WithIndices, is_sequence
from jaxpool._backends.choose import Backend
from jaxpool._core.entry import Request, entry_point
from jaxpool._core.sharding import placement
from jaxpool._core.windows import pools
from jaxpool._geometry import Axis, Geometry, Shape, Size, is_static, resized


class _Options(Options):
    key: jax.Array


@overload
def fractional_max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    output_shape: Sizes,
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[_Options],
) -> jax.Array: ...
@overload
def fractional_max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    output_shape: Sizes,
    *,
    return_indices: Literal[True],
    **options: Unpack[_Options],
) -> WithIndices: ...
@overload
def fractional_max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    output_shape: Sizes,
    *,
    return_indices: bool,
    **options: Unpack[_Options],
) -> jax.Array | WithIndices: ...
def fractional_max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    output_shape: Sizes,
    *,
    key: jax.Array,
    axes: Sizes | None = None,
    return_indices: bool = False,
    backend: Backend = "auto",
) -> jax.Array | WithIndices:
    """The maxima of unevenly spaced, random windows.

    The window starts are PyTorch's. Each plane (one channel of one example) has its own.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        output_shape: The size of the pooled axes: an integer, or one per axis, each at most
            `in - window + 1`.
        key: A `jax.random` key, from which one sample is drawn per plane and pooled axis.
        axes: The pooled axes. By default, as many before the last as either shape has entries.
            With two integers, all but the first and the last. That would be a guess for an array
            of three axes, which is an error.
        return_indices: Whether to return where each winner lies, too.
        backend: "auto", "native" or "xla".

    Returns:
        The maxima, with `output_shape` in place of the pooled axes. With `return_indices`, also
        their int32 row-major positions within the pooled axes.

    Examples:
        >>> x = jnp.ones((2, 14, 14, 8))
        >>> jaxpool.fractional_max_pool(x, 2, 10, key=jax.random.key(0)).shape
        (2, 10, 10, 8)
    """
    check = Arguments("fractional_max_pool")
    x = check.array("inputs", inputs, ordered=True)
    key = single_key(check, key)

    def draw(shape: Shape) -> jax.Array:
        return jax.random.uniform(key, shape, np.float32)

    return pool_with_samples(
        check, x, window_shape, output_shape, draw, axes, return_indices, backend
    )


def pool_with_samples(
    check: Arguments,
    x: jax.Array,
    window_shape: Any,
    output_shape: Any,
    draw: Callable[[Shape], jax.Array],
    axes: Any,
    return_indices: Any,
    backend: Any,
) -> Any:
    """`draw(shape)` gives each plane's samples, one for each pooled axis in ascending order."""
    if is_sequence(window_shape):
        dims = check.dims(axes, x.shape, "window_shape", window_shape)
    else:
        dims = check.dims(axes, x.shape, "output_shape", output_shape)
    geometry = check.windows(x.shape, window_shape, 1, "VALID", 1, False, dims)
    outs = dict(zip(dims, check.sizes("output_shape", output_shape, len(dims)), strict=True))
    for dim, axis in geometry.by_dim:
        if is_static(outs[dim], axis.out) and outs[dim] > axis.out:
            accepts = (
                f"at most {axis.out} along axis {dim}, of size {axis.size} with a window of "
                f"{axis.window}"
            )
            check.reject("output_shape", output_shape, accepts)
    planes = resized(x.shape, dict.fromkeys(dims, 1))
    request = Request("fractional_max_pool", geometry, check.backend(backend))
    indices, sizes = check.return_indices(return_indices, geometry), map(outs.get, geometry.dims)
    return _fractional_max_pool(request, x, draw((*planes, len(dims))), tuple(sizes), indices)


def single_key(check: Arguments, key: Any) -> jax.Array:
    dtype = getattr(key, "dtype", None)
    is_typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not ((is_typed and key.ndim == 0) or (dtype == np.uint32 and key.ndim == 1)):
        check.reject("key", key, "one key, such as jax.random.key(0)", TypeError)
    return key


@entry_point("request", "outs", "indices")
def _fractional_max_pool(
    request: Request, x: jax.Array, samples: jax.Array, outs: Shape, indices: bool
) -> Any:
    geometry = request.geometry

    def pool(x: jax.Array, samples: jax.Array) -> Any:
        results = pools.extremum(request, x, indices=indices)
        for i, (dim, out) in enumerate(zip(geometry.dims, outs, strict=True)):
            keep = functools.partial(_keep_starts, dim=dim, out=out, samples=samples[..., i])
            results = jax.tree.map(keep, results)
        return results

    axes = tuple(Axis(axis.size, out) for axis, out in zip(geometry.axes, outs, strict=True))
    return placement.evenly(pool, Geometry(geometry.dims, axes), x, samples, is_plain=False)


def _keep_starts(dense: jax.Array, *, dim: int, out: Size, samples: jax.Array) -> jax.Array:
    """Along `dim`, the positions `floor((i + u) * step) - floor(u * step)` for each sample `u`.

    That is `floor(i * step)` or the position after it. So the planes choose between two gathers
    of whole rows, far cheaper than one of single elements, and the positions are exact at any size.
    """
    last = dense.shape[dim] - 1
    if out == 1:
        return lax.slice_in_dim(dense, last, last + 1, axis=dim)
    xp: Any = np if is_static(last, out) else jnp
    floors, remainders = xp.divmod(xp.arange(out) * last, out - 1)
    line = [out if d == dim else 1 for d in range(dense.ndim)]
    fractions = (remainders / (out - 1)).astype(np.float32).reshape(line)
    step = xp.asarray(last) / xp.asarray(out - 1)
    carries = fractions + samples * step.astype(np.float32) % 1 >= 1
    early, late = _rows(dense, floors, dim), _rows(dense, xp.minimum(floors + 1, last), dim)
    return jnp.where(carries & jnp.ones_like(early, bool), late, early)  # sharded as the rows are


def _rows(x: jax.Array, positions: Any, dim: int) -> jax.Array:
    others = tuple(d for d in range(x.ndim) if d != dim)
    return lax.gather(
        x,
        positions.astype(np.int32)[:, None],
        lax.GatherDimensionNumbers(others, (dim,), (dim,)),
        resized(x.shape, {dim: 1}),
        indices_are_sorted=True,
        mode="promise_in_bounds",
    )
