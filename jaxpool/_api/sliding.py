"""Pooling over sliding windows."""

from typing import Any, Literal, Unpack, overload

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Arguments, Options, Padding, PaddingMode, Sizes, WithIndices
from jaxpool._api.statistic_arguments import WindowWeights, plain
from jaxpool._backends.activation import Activation
from jaxpool._backends.choose import Backend
from jaxpool._core.statistics import counts, weighted
from jaxpool._core.windows import pools
from jaxpool._geometry import Divisor, Taps


class _ExtremumOptions(Options, total=False):
    dilation: Sizes
    ceil_mode: bool
    activation: Activation | None
    padding_mode: PaddingMode
    where: ArrayLike | None
    min_count: int | None


@overload
def max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[_ExtremumOptions],
) -> jax.Array: ...
@overload
def max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[True],
    **options: Unpack[_ExtremumOptions],
) -> WithIndices: ...
@overload
def max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: bool,
    **options: Unpack[_ExtremumOptions],
) -> jax.Array | WithIndices: ...
def max_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    return_indices: bool = False,
    activation: Activation | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array | WithIndices:
    """The maximum of each window.

    Padding never wins. NaN propagates. Of equal elements, the first in row-major order wins and
    takes the whole gradient.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", an integer, or per
            axis an integer or a `(low, high)` pair. Negative padding crops.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last. With an integer `window_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        return_indices: Whether to return where each winner lies, too.
        activation: None, "relu" or "relu6", applied to the result.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The maxima, in the input's dtype, with one entry per window. With `return_indices`, also
        their int32 row-major positions within the pooled axes, or -1 for a window with no element.

    Examples:
        >>> jaxpool.max_pool(jnp.ones((8, 32, 32, 3)), (3, 3), (2, 2), "SAME").shape
        (8, 16, 16, 3)
        >>> x = jnp.array([1, 5, 5, 2])
        >>> jaxpool.max_pool(x, 2, axes=0, return_indices=True)
        (Array([5, 5, 5], dtype=int32), Array([1, 1, 2], dtype=int32))
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    options = return_indices, min_count, activation
    return _extremum("max_pool", inputs, where, backend, windows, *options)


@overload
def min_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[_ExtremumOptions],
) -> jax.Array: ...
@overload
def min_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[True],
    **options: Unpack[_ExtremumOptions],
) -> WithIndices: ...
@overload
def min_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: bool,
    **options: Unpack[_ExtremumOptions],
) -> jax.Array | WithIndices: ...
def min_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    return_indices: bool = False,
    activation: Activation | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array | WithIndices:
    """The minimum of each window.

    Padding never wins. NaN propagates. Of equal elements, the first in row-major order wins and
    takes the whole gradient.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", an integer, or per
            axis an integer or a `(low, high)` pair. Negative padding crops.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last. With an integer `window_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        return_indices: Whether to return where each winner lies, too.
        activation: None, "relu" or "relu6", applied to the result.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The minima, in the input's dtype, with one entry per window. With `return_indices`, also
        their int32 row-major positions within the pooled axes, or -1 for a window with no element.

    Examples:
        >>> jaxpool.min_pool(jnp.array([4, 1, 3, 2]), 2, axes=0)
        Array([1, 1, 2], dtype=int32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    options = return_indices, min_count, activation
    return _extremum("min_pool", inputs, where, backend, windows, *options)


def avg_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool | None = None,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    divisor_override: float | None = None,
    axes: Sizes | None = None,
    activation: Activation | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    window_weights: WindowWeights | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The mean of each window, added up in float32 or wider and rounded once.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", an integer, or per
            axis an integer or a `(low, high)` pair. Negative padding crops.
        count_include_pad: Whether the divisor counts padding. Left out, it does, as in Flax,
            except with `where`, weights, `min_count` or "CAUSAL". It never counts the overhang of
            `ceil_mode`.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        divisor_override: A divisor for every window: any number but 0.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last. With an integer `window_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        activation: None, "relu" or "relu6", applied to the result.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        weights: A weight of at least 0 for each element. It broadcasts to `inputs`.
        window_weights: A static weight for each tap: one vector, or one per pooled axis.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The means, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> x = jnp.array([2, 4, 6])
        >>> jaxpool.avg_pool(x, 2, padding=1, axes=0)
        Array([1., 3., 5., 3.], dtype=float32)
        >>> jaxpool.avg_pool(x, 2, padding=1, count_include_pad=False, axes=0)
        Array([2., 3., 5., 6.], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    if count_include_pad is None:
        is_causal = isinstance(padding, str) and padding.upper() == "CAUSAL"
        is_plain = where is weights is window_weights is min_count is None
        count_include_pad = is_plain and not is_causal
    averaging = count_include_pad, divisor_override
    options = averaging, plain(window_weights), min_count, activation
    return _sum("avg_pool", inputs, where, backend, windows, *options, weights=weights)


def sum_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    activation: Activation | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    window_weights: WindowWeights | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The sum of each window, added up in float32 or wider and rounded once.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", an integer, or per
            axis an integer or a `(low, high)` pair. Negative padding crops.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last. With an integer `window_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        activation: None, "relu" or "relu6", applied to the result.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        weights: A weight of at least 0 for each element. It broadcasts to `inputs`.
        window_weights: A static weight for each tap: one vector, or one per pooled axis.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".

    Returns:
        The sums, with one entry per window. Integers promote as in `jnp.sum`.

    Examples:
        >>> jaxpool.sum_pool(jnp.array([1, 2, 3, 4, 5]), 2, 2, ceil_mode=True, axes=0)
        Array([3, 7, 5], dtype=int32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    options = None, plain(window_weights), min_count, activation
    return _sum("sum_pool", inputs, where, backend, windows, *options, weights=weights)


@eager.pooling
def _extremum(
    check: eager.Reader, windows: Any, return_indices: Any, min_count: Any, activation: Any
) -> eager.Compiled:
    geometry = check.windows(check.shape(ordered=True), *windows)
    indices = check.return_indices(return_indices, geometry)
    return eager.compiled(
        counts.extremum,
        check.request(geometry, allows_cudnn=True),
        minimum=check.function == "min_pool",
        activation=check.activation(activation, check.x),
        indices=indices,
        min_count=check.min_count(min_count, geometry.taps, check.x.dtype, indices),
    )


@eager.pooling
def _sum(
    check: eager.Reader, windows: Any, averaging: Any, weights: Any, min_count: Any, activation: Any
) -> eager.Compiled:
    divisor, x = averaging and _divisor(check, *averaging), check.x
    geometry = (check.windows if weights is None else check.static_windows)(check.shape(), *windows)
    result = pools.promoted_dtype(x.dtype, jnp.mean if averaging else jnp.sum)
    weights = check.window_weights(weights, x.shape, windows, geometry, signed=not averaging)
    return eager.compiled(
        weighted.windowed_sum,
        check.request(geometry, allows_cudnn=not weights),
        divisor=divisor,
        weights=check.whole(weights, result) if jnp.issubdtype(result, jnp.integer) else weights,
        activation=check.activation(activation, x),
        min_count=check.min_count(min_count, geometry.taps, result),
    )


def _divisor(check: Arguments, count_include_pad: bool, override: float | None) -> Divisor:
    taps = Taps.PADDED if check.flag("count_include_pad", count_include_pad) else Taps.REAL
    if override is None:
        return Divisor(taps)
    return Divisor(Taps.NONE, check.number("divisor_override", override))
