"""Pooling over sliding windows."""

import math
from typing import Any

import jax
from jax.typing import ArrayLike

from jaxpool._api.arguments import Arguments, Padding, Sizes
from jaxpool._core import dispatch
from jaxpool._geometry import Divisor, Taps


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
    activation: str | None = None,
    backend: str = "auto",
) -> Any:
    """The maximum of each window: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    Padding never wins. NaN propagates. Of equal elements, the first in row-major order wins and
    takes the whole gradient.

    Args:
        inputs: The array to pool.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", an integer, or per axis an integer or a
            `(low, high)` pair. Negative padding crops.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last; with an integer window, all but the first and the last.
        return_indices: Whether to return `(values, indices)`. An index is the winner's int32
            row-major position within the pooled axes, or -1 for a window with no real element.
        activation: None, "relu" or "relu6", applied to the result.
        backend: "auto", "native", "cudnn", "cudnn_nondeterministic" or "xla".
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes
    return _extremum("max_pool", inputs, windows, return_indices, activation, backend)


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
    activation: str | None = None,
    backend: str = "auto",
) -> Any:
    """The minimum of each window: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    The arguments and the rules for padding, NaN and ties are those of `max_pool`.
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes
    return _extremum("min_pool", inputs, windows, return_indices, activation, backend)


def avg_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    count_include_pad: bool = True,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    divisor_override: float | None = None,
    axes: Sizes | None = None,
    activation: str | None = None,
    backend: str = "auto",
) -> jax.Array:
    """The mean of each window: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    It accumulates in at least float32 and rounds once. Integers promote as in `jnp.mean`. The
    other arguments are those of `max_pool`.

    Args:
        count_include_pad: Whether the divisor counts padding. It never counts the overhang that
            `ceil_mode` adds.
        divisor_override: A divisor for every window: any number but 0.
    """
    check = Arguments("avg_pool")
    counts_padding = check.flag("count_include_pad", count_include_pad)
    divisor = Divisor(Taps.PADDED if counts_padding else Taps.REAL)
    if divisor_override is not None:
        divisor = Divisor(Taps.NONE, check.number("divisor_override", divisor_override))
        if divisor.factor == 0 or math.isnan(divisor.factor):
            check.reject("divisor_override", divisor_override, "None or a number other than 0")
    windows = window_shape, strides, padding, dilation, ceil_mode, axes
    return _sum(check, inputs, windows, divisor, activation, backend)


def sum_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    activation: str | None = None,
    backend: str = "auto",
) -> jax.Array:
    """The sum of each window: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    It accumulates in at least float32 and rounds once. Integers promote as in `jnp.sum`. The
    arguments are those of `max_pool`.
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes
    return _sum(Arguments("sum_pool"), inputs, windows, None, activation, backend)


def _extremum(
    function: str,
    inputs: ArrayLike,
    windows: tuple[Any, ...],
    return_indices: bool,
    activation: str | None,
    backend: str,
) -> Any:
    check = Arguments(function)
    x = check.array("inputs", inputs, ordered=True)
    geometry = check.windows(x.shape, *windows)
    return dispatch.extremum(
        x,
        function=function,
        geometry=geometry,
        backend=check.backend(backend),
        minimum=function == "min_pool",
        activation=check.activation(activation, x),
        indices=check.return_indices(return_indices, geometry),
    )


def _sum(
    check: Arguments,
    inputs: ArrayLike,
    windows: tuple[Any, ...],
    divisor: Divisor | None,
    activation: str | None,
    backend: str,
) -> jax.Array:
    x = check.array("inputs", inputs)
    return dispatch.windowed_sum(
        x,
        function=check.function,
        geometry=check.windows(x.shape, *windows),
        backend=check.backend(backend),
        divisor=divisor,
        activation=check.activation(activation, x),
    )
