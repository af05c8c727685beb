"""Blur pooling, and the window weights of common blurs."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Arguments, Padding, PaddingMode, Sizes
from jaxpool._api.statistic_arguments import MAX_TAPS
from jaxpool._backends.choose import Backend
from jaxpool._core.statistics import weighted
from jaxpool._geometry import Divisor, Taps


def blur_pool(
    inputs: ArrayLike,
    window_shape: Sizes = 3,
    strides: Sizes | None = 2,
    padding: Padding = "REFLECT",
    *,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """Antialiased downsampling: `avg_pool` with binomial window weights, `[1, 2, 1] / 4` at 3.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: As in `avg_pool`. The default implies its mode, so pass "SAME" with another.
        axes: The pooled axes, as in `avg_pool`.
        padding_mode: As in `avg_pool`. Constant padding does not count.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        backend: "auto", "native" or "xla".

    Returns:
        The means, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.blur_pool(jnp.array([0, 4, 8, 0, 0]), axes=0)
        Array([2., 5., 0.], dtype=float32)
    """
    windows = window_shape, strides, padding, 1, False, axes, padding_mode
    return _blur("blur_pool", inputs, where, backend, windows)


def gaussian_weights(sigma: float, size: int | None = None) -> np.ndarray:
    """A Gaussian, for `window_weights`.

    Args:
        sigma: The standard deviation, in taps. At 0, the middle has all the weight.
        size: How many taps. By default SciPy's number, `2 * int(4 * sigma + 0.5) + 1`.

    Returns:
        A symmetric NumPy vector of float64 that sums to 1.

    Examples:
        >>> jaxpool.gaussian_weights(1.0, 3).round(3)
        array([0.274, 0.452, 0.274])
        >>> len(jaxpool.gaussian_weights(1.5))
        13
    """
    check = Arguments("gaussian_weights")
    width = check.number("sigma", sigma)
    if size is None:
        taps = 2 * int(min(4 * width + 0.5, MAX_TAPS)) + 1
    else:
        taps = check.integer("size", check.static("size", size), size, 1, "an integer")
    if taps > MAX_TAPS:
        name, value = ("sigma", sigma) if size is None else ("size", size)
        check.reject(name, value, "within 2^20 taps")
    squares = (np.arange(taps) - (taps - 1) / 2) ** 2
    weights = np.exp(-0.5 / max(width * width, 1e-200) * (squares - squares.min()))
    return weights / weights.sum()


def _binomial(taps: int) -> tuple[float, ...]:
    """From the middle outwards, so that nothing overflows. The outermost may be 0."""
    ranks = np.arange(taps // 2, taps - 1)
    half = np.cumprod([1, *((taps - 1 - ranks) / (ranks + 1))])
    return tuple(np.concatenate([half[taps % 2 :][::-1], half]).tolist())


@eager.pooling
def _blur(check: eager.Reader, windows: Any) -> eager.Compiled:
    geometry = check.static_windows(check.shape(), *windows)
    if any(axis.window > MAX_TAPS for axis in geometry.axes):
        check.reject("window_shape", windows[0], "at most 2^20 along each axis")
    request, weights = check.request(geometry), tuple(_binomial(a.window) for a in geometry.axes)
    return eager.compiled(
        weighted.windowed_sum, request, weights=weights, divisor=Divisor(Taps.REAL)
    )
