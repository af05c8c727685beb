"""The primitives on windows with a mask: one record each.

A mask is bool, of the input's rank, and of its size along the pooled axes. It broadcasts along the
others, and so do the `divisors` of a mean, which are shaped like the pooled mask.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import tables
from jaxpool._backends.xla.reductions import accumulator_dtype, worst
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._core.sharding import merges
from jaxpool._core.sharding.rules import Windows
from jaxpool._core.windows import primitives
from jaxpool._geometry import Geometry, Taps
from jaxpool._jax import tracing


def filled(x: jax.Array, mask: jax.Array, fill: Any = 0) -> jax.Array:
    return jnp.where(mask, x, np.array(fill, x.dtype))


def divisors(counts: jax.Array, geometry: Geometry, taps: Taps) -> jax.Array:
    """From each window's number of valid elements. Never 0: an empty window averages to 0."""
    if taps == Taps.PADDED:
        real = jnp.ones((1,) * counts.ndim, counts.dtype)
        for dim, axis in zip(geometry.dims, geometry.padded.axes, strict=True):
            real *= tables.along(tables.members(axis).length, dim, counts.ndim).astype(counts.dtype)
        counts += tables.window_divisors(geometry.padded, taps, counts.ndim, counts.dtype) - real
    return jnp.maximum(counts, 1)


def _extremum(x: jax.Array, mask: jax.Array, **params: Any) -> jax.Array:
    return primitives.extremum_p.bind(filled(x, mask, worst(x.dtype, params["minimum"])), **params)


def _first_valid(mask: jax.Array, geometry: Geometry, backend: str, **_: Any) -> jax.Array:
    """The offset of each window's first valid element, or else that of no winner."""
    is_any, first = primitives.extremum_offsets_p.bind(
        mask.astype(np.uint8), geometry=geometry, backend=backend, minimum=False, activation=None
    )
    return filled(first, is_any > 0, np.iinfo(first.dtype).max)


def _extremum_offsets(x: jax.Array, mask: jax.Array, **params: Any) -> Any:
    """What is filled in ties with a valid infinity. Then the first valid element wins, if any."""
    fill = worst(x.dtype, params["minimum"])
    y, offsets = primitives.extremum_offsets_p.bind(filled(x, mask, fill), **params)
    return y, jnp.where(y == fill, _first_valid(mask, **params), offsets)


def _transformed_extremum_offsets(x: jax.Array, mask: jax.Array, **params: Any) -> Any:
    transformed: Any = primitives.extremum_offsets_p.transformed
    return transformed(x, mask, _first_valid(mask, **params), **params)


def _sum(x: jax.Array, mask: jax.Array, *divisors: jax.Array, **params: Any) -> jax.Array:
    pool = functools.partial(primitives.sum_p.bind, activation=None, **params)
    if not divisors:
        return pool(filled(x, mask))
    return (pool(filled(x, mask).astype(accumulator_dtype(x.dtype))) / divisors[0]).astype(x.dtype)


def _spread(dy: jax.Array, mask: jax.Array, *divisors: jax.Array, **params: Any) -> jax.Array:
    shares = dy.astype(accumulator_dtype(dy.dtype)) / divisors[0] if divisors else dy
    return filled(primitives.spread_p.bind(shares, **params).astype(dy.dtype), mask)


def _extremum_offsets_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y, offsets = extremum_offsets_p.bind(*primals, **params)
    windows = {"geometry": params["geometry"], "backend": params["backend"]}
    dy = primitives.gather_p.bind(tracing.dense(tangents[0]), offsets, **windows)
    return (y, offsets), (dy, tracing.zero_tangent(offsets))


def _extremum_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    (y, _), (dy, _) = _extremum_offsets_jvp(primals, tangents, **params)
    return y, dy


_masked = functools.partial(Pool, xla=None)

# x, mask -> the extremum of each window's valid elements
extremum_p: Pool = _masked(
    "masked_extremum",
    shape=like_output,
    jvp=_extremum_jvp,
    per_shard=Windows("xx->y", merges.extremum),
    expand=_extremum,
    transformed=primitives.extremum_p.transformed,
    reach="steps",
    widened=primitives.with_wide_values,
)
# x, mask -> the same, and each winner's offset
extremum_offsets_p: Pool = _masked(
    "masked_extremum_offsets",
    shape=primitives.values_and_offsets,
    jvp=_extremum_offsets_jvp,
    per_shard=Windows("xx->y", merges.extremum),
    expand=_extremum_offsets,
    transformed=_transformed_extremum_offsets,
    reach="steps",
    widened=primitives.with_wide_values,
    multiple_results=True,
)
# x, mask, [divisors] -> the sum of each window's valid elements, divided
sum_p: Pool = _masked(
    "masked_sum",
    shape=like_output,
    transpose=lambda *args, **params: spread_p.bind(*args, **params),
    per_shard=Windows("xxy->y", merges.windowed_sum),
    expand=_sum,
    transformed=primitives.sum_p.transformed,
    reach="steps",
    adds=True,
)
# y, mask, [divisors] -> the transpose of that
spread_p: Pool = _masked(
    "masked_spread",
    shape=like_input,
    transpose=sum_p.bind,
    per_shard=Windows("yoy->x", merges.spread),
    expand=_spread,
    transformed=primitives.spread_p.transformed,
    adds=True,
)
