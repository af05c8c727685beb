"""The variance, the median and the quantiles of sliding windows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Padding, PaddingMode, Sizes
from jaxpool._api.statistic_arguments import WindowWeights, plain
from jaxpool._backends.choose import Backend
from jaxpool._core.statistics import quantiles, variance
from jaxpool._core.statistics.quantiles import Method


def var_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    ddof: int = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    window_weights: WindowWeights | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The variance of each window's valid elements.

    It is never negative, and exactly 0 for equal values. A large mean costs it no accuracy.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: As in `avg_pool`. Constant padding never counts.
        ddof: The divisor is the count less this. With no more elements, the result is 0.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, as in `avg_pool`.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        window_weights: A static weight for each tap: one vector, or one per pooled axis.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native" or "xla".

    Returns:
        The variances, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.var_pool(jnp.array([1, 3, 3, 9]), 2, axes=0)
        Array([1., 0., 9.], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    options = ddof, plain(window_weights), min_count
    return _variance("var_pool", inputs, where, backend, windows, *options)


def std_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    ddof: int = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    window_weights: WindowWeights | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The standard deviation of each window's valid elements: the root of `var_pool`.

    Where it is 0, so is its gradient.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: As in `avg_pool`. Constant padding never counts.
        ddof: The divisor is the count less this. With no more elements, the result is 0.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, as in `avg_pool`.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        window_weights: A static weight for each tap: one vector, or one per pooled axis.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native" or "xla".

    Returns:
        The deviations, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.std_pool(jnp.array([1, 3, 3, 9]), 2, axes=0)
        Array([1., 0., 3.], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    options = ddof, plain(window_weights), min_count
    return _variance("std_pool", inputs, where, backend, windows, *options)


def median_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    method: Method = "linear",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The median of each window's valid elements: `quantile_pool` with `q=0.5`.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: As in `avg_pool`. Constant padding never counts.
        method: As in `numpy.quantile`: "linear", "midpoint", "lower", "higher" or "nearest".
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, as in `avg_pool`.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native" or "xla".

    Returns:
        The medians, with one entry per window, or 0 for a window with no element. "linear" and
        "midpoint" promote integers as `jnp.mean` does, and the others keep the dtype.

    Examples:
        >>> jaxpool.median_pool(jnp.array([1, 9, 2, 3, 4]), 3, 1, "SAME", axes=0)
        Array([5. , 2. , 3. , 3. , 3.5], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    return _quantile("median_pool", inputs, where, backend, windows, 0.5, method, min_count)


def quantile_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    q: float,
    method: Method = "linear",
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    min_count: int | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """A quantile of each window's valid elements, as `numpy.quantile` gives it.

    NaN propagates. A selected value's gradient goes to the first element that equals it.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: As in `avg_pool`. Constant padding never counts.
        q: One static number from 0 to 1.
        method: As in `numpy.quantile`: "linear", "midpoint", "lower", "higher" or "nearest".
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, as in `avg_pool`.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        min_count: A window with fewer valid elements gives NaN.
        backend: "auto", "native" or "xla".

    Returns:
        The quantiles, with one entry per window, or 0 for a window with no element. "linear" and
        "midpoint" promote integers as `jnp.mean` does, and the others keep the dtype.

    Examples:
        >>> jaxpool.quantile_pool(jnp.array([1, 9, 5, 3]), 3, q=0.75, axes=0)
        Array([7., 7.], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    return _quantile("quantile_pool", inputs, where, backend, windows, q, method, min_count)


@eager.pooling
def _variance(
    check: eager.Reader, windows: Any, ddof: Any, weights: Any, min_count: Any
) -> eager.Compiled:
    if jnp.iscomplexobj(x := check.x):
        check.reject("inputs", x.dtype, "real (add the variances of the two parts)", TypeError)
    geometry = check.static_windows(check.shape(), *windows)
    return eager.compiled(
        variance.variance,
        check.request(geometry),
        weights=check.window_weights(weights, x.shape, windows, geometry, signed=False),
        ddof=check.ddof(ddof, weights),
        min_count=check.min_count(min_count, geometry.taps),
        takes_root=check.function == "std_pool",
    )


@eager.pooling
def _quantile(
    check: eager.Reader, windows: Any, q: Any, method: Any, min_count: Any
) -> eager.Compiled:
    geometry = check.static_windows(check.shape(ordered=True), *windows)
    check.check_rankable("window_shape", windows[0], geometry)
    method = check.choice("method", method, quantiles.METHODS)
    result = np.float32 if method in ("linear", "midpoint") else check.x.dtype
    return eager.compiled(
        quantiles.quantile,
        check.request(geometry),
        q=check.number("q", q),
        method=method,
        min_count=check.min_count(min_count, geometry.taps, result),
    )
