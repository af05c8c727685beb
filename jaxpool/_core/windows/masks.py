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
from jaxpool._backends.xla.reductions import widened, worst
from jaxpool._core.primitive import on_windows, values_and_offsets
from jaxpool._core.route import split
from jaxpool._core.sharding import merges
from jaxpool._core.windows import primitives, transforms
from jaxpool._geometry import Geometry, Taps


def filled(x: jax.Array, mask: jax.Array, fill: Any = 0) -> jax.Array:
    return jnp.where(mask, x, np.array(fill, x.dtype))


def divisors(counts: jax.Array, geometry: Geometry, taps: Taps) -> jax.Array:
    """From each window's number of valid elements. Never 0: an empty window averages to 0."""
    if taps == Taps.PADDED:
        real = jnp.ones((1,) * counts.ndim, counts.dtype)
        for dim, axis in geometry.padded.by_dim:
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


def _loaded_offsets(x: jax.Array, mask: jax.Array, **params: Any) -> Any:
    return transforms.extremum_offsets(x, mask, _first_valid(mask, **params), **params)


def _sum(x: jax.Array, mask: jax.Array, *divisors: jax.Array, **params: Any) -> jax.Array:
    pool = functools.partial(primitives.sum_p.bind, activation=None, **params)
    if not divisors:
        return pool(filled(x, mask))
    return (pool(widened(filled(x, mask))) / divisors[0]).astype(x.dtype)


def _spread(dy: jax.Array, mask: jax.Array, *divisors: jax.Array, **params: Any) -> jax.Array:
    shares = widened(dy) / divisors[0] if divisors else dy
    return filled(primitives.spread_p.bind(shares, **params).astype(dy.dtype), mask)


# x, mask -> the extremum of each window's valid elements, and its winner's offset
extremum_offsets_p = on_windows(
    "masked_extremum_offsets",
    "xx->y",
    merges.extremum,
    shape=values_and_offsets,
    multiple_results=True,
    expand=_extremum_offsets,
    candidates=(split, primitives.long_offsets, transforms.loaded(_loaded_offsets, "steps")),
    jvp=primitives.offsets_jvp,
)
# x, mask -> the same, with no offsets
extremum_p = on_windows(
    "masked_extremum",
    "xx->y",
    merges.extremum,
    expand=_extremum,
    candidates=primitives.extremum_p.candidates,
    first_of=extremum_offsets_p,
)
# x, mask, [divisors] -> the sum of each window's valid elements, divided
sum_p = on_windows(
    "masked_sum",
    "xxy->y",
    merges.windowed_sum,
    adds=True,
    expand=_sum,
    candidates=primitives.sum_p.candidates,
)
# y, mask, [divisors] -> the transpose of that
spread_p = on_windows(
    "masked_spread",
    "yoy->x",
    merges.spread,
    adds=True,
    expand=_spread,
    candidates=primitives.spread_p.candidates,
    transpose_of=sum_p,
)
