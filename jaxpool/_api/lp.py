"""Lp pooling, composed from sums and maxima.

Ordinary windows take one sum of powers. Windows whose powers leave the float range are done again,
each divided by its own largest element, in a branch that runs only when there are any.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool import _jax
from jaxpool._api.arguments import Arguments, Padding, PaddingMode, Sizes
from jaxpool._core import dispatch
from jaxpool._geometry import Geometry, ceil_div, is_static

_MAX_MULTIPLIED = 16  # up to here, repeated multiplication is as accurate as `pow`, and faster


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
    backend: str = "auto",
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
            before the last. With an integer `window_shape`, all but the first and the last: of an
            unbatched image, or under `vmap`, that is the width alone, so pass a tuple there.
        padding_mode: "constant", "wrap", "reflect", "symmetric" or "edge", or one per pooled axis.
            All but the first pad with real elements, as `jnp.pad` does.
        where: Which elements are valid; it broadcasts to `inputs`. The others are not there.
        backend: "auto", "native" or "xla".

    Returns:
        The norms, with one entry per window. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.lp_pool(jnp.array([3, -4, 5, 12]), 2, 2, axes=0)
        Array([ 5., 13.], dtype=float32)
    """
    check = Arguments("lp_pool")
    x = check.array("inputs", inputs)
    options = window_shape, strides, padding, dilation, ceil_mode, axes, padding_mode
    geometry = check.windows(x.shape, *options)
    windows = _Windows(geometry.padded, check.backend_without_cudnn(backend))
    pool = functools.partial(_lp_pool, windows, check.exponent(p))
    return dispatch.zeroed_and_padded(pool, geometry, x, check.mask(where, x.shape))


@dataclasses.dataclass(frozen=True)
class _Windows:
    geometry: Geometry
    backend: str

    def sum(self, x: jax.Array) -> jax.Array:
        return dispatch.windowed_sum(x, function="lp_pool", divisor=None, **vars(self))

    def peak(self, x: jax.Array) -> jax.Array:
        """The largest magnitude in each window, or 0 in an empty one."""
        peaks = dispatch.extremum(magnitude(x), function="lp_pool", **vars(self))
        return jnp.where(peaks < 0, 0, peaks)

    def disjoint_groups(self, shape: tuple[int, ...]) -> tuple[jax.Array, int]:
        """A group for each window of a result of `shape`, and their count. No group overlaps."""
        groups, count = jnp.zeros((), np.int32), 1
        for dim, axis in zip(self.geometry.dims, self.geometry.axes, strict=True):
            period = ceil_div(axis.extent, axis.stride)
            if is_static(axis.out):
                period = min(period, axis.out) if is_static(period) else axis.out
            line = [size if d == dim else 1 for d, size in enumerate(shape)]
            groups = groups * period + lax.broadcasted_iota(np.int32, line, dim) % period
            count *= period
        return groups, count


def magnitude(x: jax.Array) -> jax.Array:
    """`abs`, but with no gradient at 0."""
    return jnp.where(x == 0, 0, jnp.abs(x))


def widened(x: jax.Array) -> jax.Array:
    return x if x.dtype.itemsize >= 4 else x.astype(np.float32)


def _power(x: jax.Array, p: float) -> jax.Array:
    """`abs(x) ** p`, with finite derivatives of every order at 0."""
    exponent = int(p) if p.is_integer() and p <= _MAX_MULTIPLIED else p
    if isinstance(exponent, int) and exponent % 2 == 0:
        return x**exponent
    base = jnp.abs(jnp.where(x == 0, 1, x))
    return jnp.where(x == 0, 0, jnp.sqrt(base) if p == 0.5 else base**exponent)


@functools.partial(_jax.inlined_jit, static_argnums=(0, 1))
def _lp_pool(windows: _Windows, p: float, x: jax.Array) -> jax.Array:
    x = jnp.abs(x) if jnp.iscomplexobj(x) else dispatch.promoted(x, jnp.mean)
    wide = widened(x)
    with jax.named_scope("lp_pool"):
        if p == 1:
            return windows.sum(magnitude(wide)).astype(x.dtype)
        if p > float(jnp.finfo(wide.dtype).max):
            return windows.peak(wide).astype(x.dtype)
        return _norms(windows, p, wide).astype(x.dtype)


def _norms(windows: _Windows, p: float, x: jax.Array) -> jax.Array:
    # Powers may use just under half of the exponent range, which leaves room for derivatives.
    limits = jnp.finfo(x.dtype)
    binades = limits.maxexp // 2 - 4
    tame = jnp.abs(x) < (2 ** (binades / p) if binades / p < limits.maxexp - 1 else math.inf)
    # The sums tell which windows are out of range: an element that is too large or NaN counts as
    # infinity, and one whose power underflows still counts as more than 0.
    marks = jnp.where(tame, jnp.where(x == 0, 0, limits.tiny), math.inf)
    sums = windows.sum(_power(jnp.where(tame, x, 0), p) + marks)
    extreme = jnp.isinf(sums) | ((sums > 0) & (sums < 2.0**-binades))
    norms = _power(jnp.where(extreme, 0, sums), 1 / p)
    redo = jax.checkpoint(functools.partial(_rescaled_norms, windows, p))
    return lax.cond(
        _any_in_batch(extreme), lambda: jnp.where(extreme, redo(x), norms), lambda: norms
    )


@jax.custom_batching.custom_vmap
def _any_in_batch(mask: jax.Array) -> jax.Array:
    """`jnp.any`, over mapped axes too: with a mapped predicate, `cond` would run both branches."""
    return jnp.any(mask)


_any_in_batch.def_vmap(lambda _size, _batched, mask: (_any_in_batch(mask), False))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _rescaled_norms(windows: _Windows, p: float, x: jax.Array) -> jax.Array:
    scales = _scales(windows, x)
    return scales * _relative_norms(windows, p, x, scales, jnp.zeros_like(x))


@_rescaled_norms.defjvp
def _rescaled_norms_jvp(windows: _Windows, p: float, primals: Any, tangents: Any) -> Any:
    # The scale cancels out of the derivative. Dividing a tangent by it and multiplying back, as
    # the chain rule would, could overflow.
    (x,) = primals
    shifted = functools.partial(_relative_norms, windows, p, x, _scales(windows, x))
    return _rescaled_norms(windows, p, x), jax.jvp(shifted, (jnp.zeros_like(x),), tangents)[1]


def _scales(windows: _Windows, x: jax.Array) -> jax.Array:
    peaks = windows.peak(lax.stop_gradient(x))
    return jnp.where(jnp.isfinite(peaks) & (peaks > 0), peaks, 1)


def _relative_norms(
    windows: _Windows, p: float, x: jax.Array, scales: jax.Array, shift: jax.Array
) -> jax.Array:
    """Each window's norm of `x / scale + shift`.

    An element has another scale in each window that holds it, so windows take turns, in groups
    that share no element.
    """
    groups, count = windows.disjoint_groups(scales.shape)
    _, spread = jax.vjp(windows.sum, lax.stop_gradient(x))

    @jax.checkpoint
    def sums_of(group: jax.Array) -> jax.Array:
        (divisors,) = spread(jnp.where(groups == group, scales, 0))
        held = divisors > 0
        # Without the barrier, XLA may multiply by a reciprocal, which can underflow.
        ratios = x / lax.optimization_barrier(jnp.where(held, divisors, 1))
        sums = windows.sum(_power(jnp.where(held, ratios + shift, 0), p))
        return jnp.where(groups == group, sums, 0)

    sums = lax.fori_loop(0, count, lambda i, sums: sums + sums_of(i), jnp.zeros_like(scales))
    return _power(sums, 1 / p)
