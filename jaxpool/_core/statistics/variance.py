"""Variances: their primitives, and the way to them from checked arguments.

All take float32 or float64, and a mask as their last operand if there is one. The `anchor` and the
`shift` of a mean only keep its digits. So they have no tangent, and that of `x` speaks for them.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxpool._backends.xla import moments
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, like_output
from jaxpool._core.statistics import counts, rules, sums
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Taps, Weights
from jaxpool._jax import tracing


def _shape(*operands: Any, keeps_mean: bool, **params: Any) -> list[Any]:
    return [like_output(*operands, **params)] * (4 if keeps_mean else 1)


def _variance_jvp(_: Pool, primals: Any, tangents: Any, *, keeps_mean: bool, **params: Any) -> Any:
    x, *mask = primals
    weight, anchor, shift, y = variance_p.bind(*primals, keeps_mean=True, **params)
    ddof, min_count, takes_root = map(params.pop, ("ddof", "min_count", "takes_root"))
    has_slope = (weight > ddof) & (weight >= min_count) & (y != 0 if takes_root else True)
    divisor = (weight - ddof) * (masks.filled(y, has_slope) if takes_root else 0.5)
    slope = comoment_p.bind(tangents[0], x, anchor, shift, *mask, **params)
    dy = masks.filled(slope / masks.filled(divisor, has_slope, 1), has_slope)
    mean = [weight, anchor, shift] if keeps_mean else []
    return [*mean, y], [*map(tracing.zero_tangent, mean), dy]


def _variance_series(primals: Any, series: Any, *, takes_root: bool, **params: Any) -> Any:
    if not takes_root:
        quadratic = tracing.taylor_series_of_quadratic(variance_p)
        return quadratic(primals, series, takes_root=False, **params)

    def deviation(*operands: jax.Array) -> list[jax.Array]:
        *mean, y = variance_p.bind(*operands, takes_root=False, **params)
        return [*mean, moments.root(y)]

    return tracing.taylor_series_of(deviation)(primals, series)


def _bilinear_jvp(
    by_x: tracing.Rule, primitive: Pool, primals: Any, tangents: Any, **params: Any
) -> tuple[Any, Any]:
    first, _, _, _, *mask = primals
    y = primitive.bind(*primals, **params)
    terms = []
    if not tracing.is_zero(tangents[0]):
        terms.append(primitive.bind(tangents[0], *primals[1:], **params))
    if not tracing.is_zero(tangents[1]):
        terms.append(by_x(tangents[1], first, *mask, **params))
    return y, functools.reduce(jnp.add, terms) if terms else tracing.zero_tangent(y)


def _comoment_by_x(dx: jax.Array, other: jax.Array, *mask: jax.Array, **params: Any) -> jax.Array:
    finish = {"ddof": 0, "min_count": 0, "takes_root": False}
    _, anchor, shift, _ = variance_p.bind(other, *mask, keeps_mean=True, **finish, **params)
    return comoment_p.bind(dx, other, anchor, shift, *mask, **params)


def _deviations_by_x(dx: jax.Array, g: jax.Array, *mask: jax.Array, **params: Any) -> jax.Array:
    """The plain formula, which unlike the primitive can be transposed in `dx`."""
    ones = tuple((1.0,) * axis.window for axis in params["geometry"].axes)
    params["weights"] = params["weights"] or ones
    total = functools.partial(sums.sum_p.bind, counted=Taps.NONE, **params)
    spread = functools.partial(sums.spread_p.bind, counted=Taps.NONE, **params)

    def valid(x: jax.Array) -> jax.Array:
        return masks.filled(x, mask[0] != 0) if mask else x

    weight = total(valid(jnp.ones_like(dx)))
    means = total(valid(dx)) / masks.filled(weight, weight > 0, 1)
    return valid(dx * spread(g) - spread(g * means))


_adding = functools.partial(rules.statistic, adds=True)

# x -> each window's variance, or its root. If it `keeps_mean`, these come first: its weight, anchor
# and shift.
variance_p: Pool = _adding(
    "variance",
    "xx->y",
    shape=_shape,
    multiple_results=True,
    xla=moments.variance,
    jvp=_variance_jvp,
)
# dx, x, anchor, shift -> each window's weighted sum of dx * (x - mean)
comoment_p: Pool = _adding(
    "comoment",
    "xxyyx->y",
    xla=moments.comoment,
    jvp=functools.partial(_bilinear_jvp, _comoment_by_x),
)
# dy, x, anchor, shift -> the transpose of that
deviations_p = _adding(
    "deviations",
    "yoyyo->x",
    xla=moments.deviations,
    jvp=functools.partial(_bilinear_jvp, _deviations_by_x),
    transpose_of=comoment_p,
)

tracing.register_taylor_series(variance_p, _variance_series)
for _primitive in (comoment_p, deviations_p):
    tracing.register_taylor_series(_primitive, tracing.taylor_series_of_quadratic(_primitive))


def variance(
    request: Request, x: jax.Array, mask: Any, weights: Weights, min_count: int, **params: Any
) -> jax.Array:
    """Each window's variance, or its root if it `takes_root`, promoted as by `jnp.mean`."""
    dtype = pools.promoted_dtype(x.dtype, jnp.mean)
    params |= {"weights": sums.normalized(weights), "min_count": 0 if weights else min_count}
    wide = x.astype(accumulator_dtype(dtype))
    (y,) = rules.apply(request, variance_p, wide, mask, keeps_mean=False, **params)
    if weights:  # whose sum is no count
        y = counts.with_minimum(request, y, min_count, mask, weights)
    return y.astype(dtype)
