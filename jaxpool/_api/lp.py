"""Lp pooling."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Arguments, Padding, PaddingMode, Sizes
from jaxpool._backends.choose import Backend
from jaxpool._core.sharding import placement
from jaxpool._core.windows import masks, norm_primitives, norms, pools
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing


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
    options = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    return _read("lp_pool", inputs, where, options, p, backend, tracing.is_in_jet(inputs))


@eager.pooling
def _read(
    check: Arguments,
    x: jax.Array,
    options: tuple[Any, ...],
    p: float,
    backend: str,
    is_in_jet: bool,
) -> eager.Compiled:
    geometry = check.windows(check.array("inputs", x).shape, *options)
    for shape in norms.padded_shapes(x.shape, geometry, check.exponent(p)):
        check.check_paddable(options[2], geometry, x.shape, shape)
    return eager.compiled(
        _lp_pool,
        function=check.function,
        geometry=geometry,
        backend=check.backend_without_cudnn(backend),
        p=check.exponent(p),
        is_in_jet=is_in_jet,
    )


def _lp_pool(
    x: jax.Array,
    mask: jax.Array | None,
    *,
    function: str,
    geometry: Geometry,
    backend: str,
    p: float,
    is_in_jet: bool,
) -> jax.Array:
    def pool(x: jax.Array, *valid: jax.Array) -> jax.Array:
        if jnp.iscomplexobj(x):  # masked first, or a masked NaN would have a gradient
            x = jnp.abs(masks.filled(*placement.with_mask(x, *valid)) if valid else x)
        given, x = x.dtype, pools.promoted(x, jnp.mean)
        if p != 1 and norm_primitives.suits(x, geometry, backend, p):
            params: dict[str, Any] = {
                "geometry": geometry,
                "backend": backend,
                "p": p,
                "given": given,
            }
            return norm_primitives.norms_of(x, *valid, **params)
        wide = norm_primitives.terms(x, *valid, geometry=geometry)
        return _composed(wide, geometry.padded, backend, p, given, is_in_jet).astype(x.dtype)

    with jax.named_scope(function):
        arrays = (x,) if mask is None else (x, mask)
        return placement.evenly(pool, geometry, *arrays, is_plain=False)


def _composed(
    x: jax.Array, geometry: Geometry, backend: str, p: float, given: np.dtype, is_in_jet: bool
) -> jax.Array:
    windows = norms.Windows(geometry, backend)
    if p == 1:
        return windows.sum(norms.magnitude(x))
    if p > float(jnp.finfo(x.dtype).max):
        return windows.peak(x)
    method = norms.method_for(x.dtype, geometry, backend, p, given)
    return method.norms(x) if is_in_jet else norms.composed(method, x)
