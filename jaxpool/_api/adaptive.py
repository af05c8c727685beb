"""Pooling to a given output shape: adaptive and global."""

from typing import Any, Literal, Unpack, overload

import jax
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Options, OutputSizes, Sizes, WithIndices
from jaxpool._backends.choose import Backend
from jaxpool._core.statistics import weighted
from jaxpool._core.windows import pools
from jaxpool._geometry import Divisor, Taps


class _Options(Options, total=False):
    where: ArrayLike | None


@overload
def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[_Options],
) -> jax.Array: ...
@overload
def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    return_indices: Literal[True],
    **options: Unpack[_Options],
) -> WithIndices: ...
@overload
def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    return_indices: bool,
    **options: Unpack[_Options],
) -> jax.Array | WithIndices: ...
def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    axes: Sizes | None = None,
    return_indices: bool = False,
    where: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array | WithIndices:
    """The maximum of each of a given number of bins.

    Bin `i` is `[floor(i * n / out), ceil((i + 1) * n / out))`, as in PyTorch, so bins may overlap
    and `out` may exceed `n`. Ties and NaN go as in `max_pool`.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        output_shape: The size of the pooled axes: an integer, or one per axis. None keeps an axis.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(output_shape)` axes
            before the last. With an integer `output_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        return_indices: Whether to return where each winner lies, too.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The maxima, with `output_shape` in place of the pooled axes. With `return_indices`, also
        their int32 row-major positions within the pooled axes.

    Examples:
        >>> jaxpool.adaptive_max_pool(jnp.array([1, 2, 9, 4, 5]), 2, axes=0)
        Array([9, 9], dtype=int32)
    """
    options = output_shape, axes, True, return_indices
    return _max("adaptive_max_pool", inputs, where, backend, *options)


def adaptive_avg_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    axes: Sizes | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The mean of each of a given number of bins.

    Bin `i` is `[floor(i * n / out), ceil((i + 1) * n / out))`, as in PyTorch, so bins may overlap
    and `out` may exceed `n`.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        output_shape: The size of the pooled axes: an integer, or one per axis. None keeps an axis.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(output_shape)` axes
            before the last. With an integer `output_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        weights: A weight of at least 0 for each element. It broadcasts to `inputs`.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The means, with `output_shape` in place of the pooled axes. Integers promote as in
        `jnp.mean`.

    Examples:
        >>> jaxpool.adaptive_avg_pool(jnp.ones((2, 13, 9, 8)), (7, None)).shape
        (2, 7, 9, 8)
    """
    options = output_shape, axes, True
    return _average("adaptive_avg_pool", inputs, where, backend, *options, weights=weights)


def global_max_pool(
    inputs: ArrayLike,
    *,
    axes: Sizes | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The maximum over whole axes.

    Unlike `jnp.max`, it gives the whole gradient to the first of equal elements.

    Args:
        inputs: The array to pool, by default `[batch, spatial..., channels]`.
        axes: The pooled axes. By default, all but the first and the last. An array of three axes
            needs it: 1 for a batch of sequences, and `(0, 1)` for one image.
        keepdims: Whether the pooled axes stay, with size 1.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The maxima, in the input's dtype: by default `[batch, channels]`.

    Examples:
        >>> jaxpool.global_max_pool(jnp.arange(8).reshape(1, 2, 2, 2))
        Array([[6, 7]], dtype=int32)
    """
    return _max("global_max_pool", inputs, where, backend, 1, axes, keepdims, False)


def global_avg_pool(
    inputs: ArrayLike,
    *,
    axes: Sizes | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The mean over whole axes, added up in float32 or wider and rounded once.

    Args:
        inputs: The array to pool, by default `[batch, spatial..., channels]`.
        axes: The pooled axes. By default, all but the first and the last. An array of three axes
            needs it: 1 for a batch of sequences, and `(0, 1)` for one image.
        keepdims: Whether the pooled axes stay, with size 1.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        weights: A weight of at least 0 for each element. It broadcasts to `inputs`.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The means: by default `[batch, channels]`. Integers promote as in `jnp.mean`.

    Examples:
        >>> image = jnp.ones((7, 5, 3))
        >>> jaxpool.global_avg_pool(image, axes=(-3, -2)).shape
        (3,)
        >>> jaxpool.global_avg_pool(image, axes=1).shape  # as a batch of 7 sequences
        (7, 3)
    """
    return _average("global_avg_pool", inputs, where, backend, 1, axes, keepdims, weights=weights)


@eager.pooling
def _max(check: eager.Reader, sizes: Any, axes: Any, keepdims: Any, indices: Any) -> eager.Compiled:
    geometry = check.bins(check.shape(ordered=True), sizes, axes)
    return eager.compiled(
        pools.extremum,
        check.request(geometry, allows_cudnn=True),
        squeezes=not check.flag("keepdims", keepdims),
        indices=check.return_indices(indices, geometry),
    )


@eager.pooling
def _average(check: eager.Reader, sizes: Any, axes: Any, keepdims: Any) -> eager.Compiled:
    return eager.compiled(
        weighted.windowed_sum,
        check.request(check.bins(check.shape(), sizes, axes), allows_cudnn=True),
        squeezes=not check.flag("keepdims", keepdims),
        divisor=Divisor(Taps.REAL),
    )
