"""Sums whose terms and factors lie beyond the range of a float, though the results do not.

Such a number is a float and an integer exponent. Terms are sorted into a few tiers by their
exponents, and each tier has a sum of its own. That sorting is not linear, but the result is, so it
is a primitive that transposes into itself.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool
from jaxpool._core.windows import pools
from jaxpool._jax import tracing


def split(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`x` as a factor of magnitude about 1, and an exponent of 2, which is 0 for 0."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), np.dtype(f"int{info.bits}"))
    biased = (bits >> info.nmant).astype(np.int32) & (2 * info.maxexp - 1)
    exponent = jnp.where(biased == 0, 0, jnp.minimum(biased + info.minexp, -info.minexp))
    return x * _two_to(-exponent, x.dtype), exponent


def _two_to(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    info = jnp.finfo(dtype)
    biased = (exponent + info.maxexp - 1).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def _scaled(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """`x * 2 ** exponent`. Three steps take any float to 0 or to infinity."""
    limit = -jnp.finfo(x.dtype).minexp
    for _ in range(3):
        step = jnp.clip(exponent, -limit, limit)
        x, exponent = x * _two_to(step, x.dtype), exponent - step
    return x


def _expand(*operands: jax.Array, span: int, spreads: bool, **request: Any) -> jax.Array:
    x, inner, inner_exponent, outer, outer_exponent = operands
    window_sums = functools.partial(pools.windowed_sum, Request(**request))
    width = jnp.finfo(x.dtype).maxexp * 3 // 2  # of a tier, which leaves room for its sums
    count = math.ceil(2 * span / width)
    centres = [(2 * tier + 1 - count) * width // 2 for tier in range(count)]
    (x, of_x), (inner, of_inner), (outer, of_outer) = map(split, (x, inner, outer))
    exponent = of_x + of_inner + inner_exponent
    tiers = jnp.clip((exponent + count * width // 2) // width, 0, count - 1)
    terms = _scaled(x * inner, exponent - centres[0] - tiers * width)

    total = jnp.zeros_like(outer)
    pull_back = jax.vjp(window_sums, total)[1] if spreads else None
    for tier, centre in enumerate(centres):
        members = jnp.where(tiers == tier, terms, 0)
        sums = pull_back(members)[0] if pull_back else window_sums(members)
        total += _scaled(sums * outer, of_outer + outer_exponent + centre)
    return total


def _jvp(primitive: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    x, inner, inner_exponent, outer, outer_exponent = primals
    dx, d_inner, _, d_outer, _ = tangents

    def bind(x: jax.Array, inner: jax.Array, outer: jax.Array) -> jax.Array:
        return primitive.bind(x, inner, inner_exponent, outer, outer_exponent, **params)

    parts = [
        bind(d, other, outer) for d, other in ((dx, inner), (d_inner, x)) if not tracing.is_zero(d)
    ]
    if not tracing.is_zero(d_outer):
        parts.append(d_outer * bind(x, inner, jnp.ones_like(outer)))
    return bind(x, inner, outer), functools.reduce(jnp.add, parts)


def _transpose(dy: jax.Array, *factors: jax.Array, spreads: bool, **params: Any) -> jax.Array:
    return scaled_sum_p.bind(dy, *factors[2:], *factors[:2], spreads=not spreads, **params)


# x, inner and its exponent, outer and its exponent -> outer * sum(x * inner) for each window, or if
# it `spreads`, over the windows that hold each element. Terms are within `2 ** span` either way.
scaled_sum_p: Pool = Pool(
    "scaled_sum",
    shape=lambda *operands, **_: operands[3].update(weak_type=False),
    expand=_expand,
    jvp=_jvp,
    transpose=_transpose,
    is_curved=True,
)
