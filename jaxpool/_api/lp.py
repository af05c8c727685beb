"""Lp pooling."""

from typing import Any

import jax
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Padding, PaddingMode, Sizes
from jaxpool._backends.choose import Backend
from jaxpool._core.windows import norms


def lp_pool(
    inputs: ArrayLike,
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    p: float = 2.0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    axes: Sizes | None = None,
    padding_mode: PaddingMode = "constant",
    where: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The p-norm of each window, `sum(abs(x) ** p) ** (1 / p)`.

    Nothing overflows or underflows on the way to a result that fits. Zeros take no gradient.

    Args:
        inputs: The array to pool, by default `[batch..., spatial..., channels]`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT", an integer, or per
            axis an integer or a `(low, high)` pair. Negative padding crops.
        p: Any number above 0, infinity included.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether to add a last, partial window that starts before the input's end.
        axes: The pooled axes, such as `(2, 3)` for NCHW. By default, the `len(window_shape)` axes
            before the last. With an integer `window_shape`, all but the first and the last.
            That would be a guess for an array of three axes, which is an error.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid, as bool or integers. It broadcasts to `inputs`.
        backend: "auto", "native" or "xla".

    Returns:
        The norms, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.lp_pool(jnp.array([3, -4, 5, 12]), 2, 2, axes=0)
        Array([ 5., 13.], dtype=float32)
    """
    windows = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    return _read("lp_pool", inputs, where, backend, windows, p)


@eager.pooling
def _read(check: eager.Reader, windows: Any, p: Any) -> eager.Compiled:
    geometry, p = check.windows(check.shape(), *windows), check.number("p", p)
    for shape in norms.padded_shapes(check.shape(), geometry, p):
        check.check_paddable(windows[2], geometry, check.shape(), shape)
    return eager.compiled(norms.norms, check.request(geometry), p=p)
