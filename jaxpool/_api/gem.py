"""Generalised mean pooling (Radenović et al., 2018), composed from a maximum and means.

Elements are taken relative to the one that dominates, and as logarithms, so no power leaves the
range of a float.
"""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Arguments, Sizes, is_on_host
from jaxpool._backends.choose import Backend
from jaxpool._backends.xla.reductions import widened
from jaxpool._core.entry import Request, entry_point
from jaxpool._core.windows import pools
from jaxpool._geometry import Divisor, Taps

_SMALL_EXPONENT = 1 / 16
_EXPONENTS = "finite, and not 0", lambda p: bool((np.isfinite(p) & np.not_equal(p, 0)).all())


def gem_pool(
    inputs: ArrayLike,
    p: ArrayLike = 3.0,
    *,
    eps: float = 1e-6,
    axes: Sizes | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    backend: Backend = "auto",
) -> jax.Array:
    """The generalised mean over whole axes, `mean(maximum(x, eps) ** p) ** (1 / p)`.

    At `p = 1` it is the mean, and it nears the maximum as `p` grows. Nothing overflows or
    underflows on the way, in the value or in a gradient.

    Args:
        inputs: The array to pool, by default `[batch, spatial..., channels]`.
        p: A finite number other than 0, or an array of them that broadcasts to the result, such as
            one for each channel. It may be traced, and has a gradient.
        eps: The least value that an element is taken to have.
        axes: The pooled axes. By default, all but the first and the last. An array of three axes
            needs it: 1 for a batch of sequences, and `(0, 1)` for one image.
        keepdims: Whether the pooled axes stay, with size 1.
        where: Which elements are valid; it broadcasts to `inputs`. With none, the result is 0.
        backend: "auto", "native" or "xla".

    Returns:
        The means: by default `[batch, channels]`. Integers promote as in `jnp.mean`.

    Examples:
        >>> jaxpool.gem_pool(jnp.array([1.0, 7.0]), 2, axes=0).round(3)
        Array(5., dtype=float32)
    """
    check = Arguments("gem_pool")
    x = check.array("inputs", inputs, ordered=True)
    pool = _read(check.function, x, backend, eps, axes, keepdims)
    return pool(x, _exponents(check, p), check.mask(where, x.shape))


@eager.remembered
def _read(check: eager.Reader, eps: Any, axes: Any, keepdims: Any) -> Callable[..., jax.Array]:
    request = check.request(check.bins(check.shape(), 1, axes))
    return _compiled(request, check.number("eps", eps), check.flag("keepdims", keepdims))


def _exponents(check: Arguments, p: Any) -> float | jax.Array:
    if isinstance(p, numbers.Real):
        return check.number("p", p, _EXPONENTS)
    exponents, (accepts, are_valid) = check.array("p", p, ordered=True), _EXPONENTS
    if is_on_host(p) and not are_valid(p):
        check.reject("p", p, accepts)
    return exponents


def _mean(request: Request, x: jax.Array, mask: jax.Array | None) -> jax.Array:
    return pools.windowed_sum(request, x, mask, Divisor(Taps.REAL))


@functools.lru_cache(eager.MAX_REMEMBERED)
def _compiled(request: Request, eps: float, keepdims: bool) -> Callable[..., jax.Array]:
    dropped = () if keepdims else request.geometry.dims

    def gem_pool(x: jax.Array, p: ArrayLike, mask: jax.Array | None) -> jax.Array:
        sizes = enumerate(request.geometry.out_shape(x.shape))
        shape = tuple(size for dim, size in sizes if dim not in dropped)
        p = Arguments("gem_pool").broadcastable("p", jnp.asarray(p), shape, "the result")
        x = pools.promoted(x, jnp.mean)
        with jax.named_scope("gem_pool"):
            wide = widened(x)
            if mask is not None:
                wide = jnp.where(mask, wide, 1)
            p = jnp.expand_dims(p, dropped).astype(wide.dtype)
            # Nearer to 0 the result no longer changes, and products with `p` would underflow.
            least = jnp.finfo(p.dtype).eps ** 3
            p += lax.stop_gradient(jnp.where(jnp.abs(p) < least, jnp.copysign(least, p), 0))
            y = _gem(request, jnp.maximum(wide, eps), p, mask)
            return jnp.squeeze(y.astype(x.dtype), dropped)

    return entry_point()(gem_pool)


@jax.custom_jvp
def _log_ratio(x: jax.Array, scale: jax.Array) -> jax.Array:
    """`log(x / scale)`, also where the ratio is out of range. `scale` is a constant."""
    ratio, limits = x / scale, jnp.finfo(x.dtype)
    is_normal = (ratio >= limits.tiny) & (ratio <= limits.max)
    logs = jnp.log(jnp.where(is_normal, ratio, x)) - jnp.where(is_normal, 0, jnp.log(scale))
    return jnp.where(x == scale, 0, logs)


_log_ratio.defjvps(lambda dx, _, x, scale: dx / jnp.where(x > 0, x, math.inf), None)


def _in_logs(
    request: Request, x: jax.Array, p: jax.Array, mask: Any
) -> tuple[jax.Array, jax.Array]:
    """The result, and `log(x / result)`."""
    # The largest element, or for a negative `p` the smallest.
    scale = jnp.abs(pools.extremum(request, lax.stop_gradient(jnp.where(p < 0, -x, x)), mask))
    limit = jnp.finfo(x.dtype).max ** 0.45  # so that a weight of 0 cancels it, and its square
    # Where a zero, an infinity or a NaN dominates, that is the result, and the rest have no weight.
    is_settled = ~((scale > 0) & (scale < math.inf))
    logs = _log_ratio(jnp.where(is_settled, 1, x), jnp.where(is_settled, 1, scale))
    logs = jnp.where(is_settled & (x != scale), jnp.where(p < 0, limit, -limit), logs)
    if mask is not None:
        logs = jnp.where(mask, logs, 0)
        scale = jnp.where(mask.any(request.geometry.dims, keepdims=True), scale, 0)
    logs = jnp.clip(logs, -limit, limit)
    # Powers so near 1 would be rounded to it, so their distances from it are averaged.
    is_small = jnp.abs(p) < _SMALL_EXPONENT
    mean = _mean(request, jnp.where(is_small, jnp.expm1(p * logs), jnp.exp(p * logs)), mask)
    whole = jnp.where(is_small, 1 + mean, mean)
    is_empty = ~(whole > 0)
    log_mean = jnp.where(
        is_small, jnp.log1p(jnp.where(is_empty, 0, mean)), jnp.log(jnp.where(is_empty, 1, whole))
    )
    excess = log_mean / p
    half = jnp.exp(jnp.where(is_settled, 0, excess) / 2)
    return lax.optimization_barrier(scale * half) * half, logs - excess


def _slope_terms(logs: jax.Array, p: jax.Array) -> jax.Array:
    """`(t * exp(t) - expm1(t)) / p ** 2` at `t = p * logs`.

    Its mean is the slope of `log(y)` in `p`. The mean of `expm1(t)` is 0, and taking it off
    leaves no negative terms to cancel.
    """
    t = p * logs
    is_near = jnp.abs(t) < 0.5
    near, series = jnp.where(is_near, t, 0), jnp.zeros_like(t)
    for n in range(jnp.finfo(t.dtype).nmant // 4 + 4, 1, -1):
        series = series * near + (n - 1) / math.factorial(n)
    return jnp.where(is_near, series * logs**2, ((t - 1) * jnp.exp(t) + 1) / p / p)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gem(request: Request, x: jax.Array, p: jax.Array, mask: Any) -> jax.Array:
    return _in_logs(request, x, p, mask)[0]


@_gem.defjvp
def _gem_jvp(request: Request, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # The scale cancels out of the derivative. Dividing a tangent by it and multiplying back, as
    # the chain rule would, could overflow.
    (x, p, mask), (dx, dp, _) = primals, tangents
    y, logs = _in_logs(request, x, p, mask)
    slopes = jnp.where(x > 0, jnp.exp((p - 1) * logs), 0)
    slopes = jnp.where(jnp.isnan(y), y, slopes)
    by_exponent = jnp.where(jnp.isinf(y), 0, y) * _mean(request, _slope_terms(logs, p), mask)
    return y, _mean(request, slopes * dx, mask) + by_exponent * dp
