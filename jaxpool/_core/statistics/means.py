"""A masked rolling mean with a minimum count. The CPU has one kernel that counts as it adds."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool import _tuning
from jaxpool._backends import kernels
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, like_output
from jaxpool._core.statistics import rules
from jaxpool._core.windows import masks, pools
from jaxpool._geometry import Divisor, Geometry
from jaxpool._jax import tracing


def suits(x: jax.Array, mask: jax.Array | None, geometry: Geometry) -> bool:
    """A mask that broadcasts is cheap to count apart, and the kernel stores the padding."""
    if mask is None or mask.shape != x.shape or x.dtype not in (np.float32, np.float64):
        return False
    if len(geometry.axes) != 1 or kernels.obstacle(x.dtype, x.shape, geometry):
        return False
    (axis,) = geometry.axes
    is_short = 1 < axis.window <= _tuning.MAX_ROLLED_WINDOW and axis.span <= 2 * axis.size
    return is_short and axis.stride == 1


def of(request: Request, x: jax.Array, mask: jax.Array | None, min_count: int) -> jax.Array:
    return rules.apply(request, mean_p, x, mask, min_count=min_count, keeps_counts=False)[0]


def _shape(*operands: Any, keeps_counts: bool, **params: Any) -> list[Any]:
    return [like_output(*operands, **params)] * (1 + keeps_counts)


def _composed(
    x: jax.Array, mask: jax.Array, *, min_count: int, keeps_counts: bool, **params: Any
) -> list[jax.Array]:
    total = functools.partial(pools.windowed_sum, Request("avg_pool", **params))
    counts = total(mask.astype(x.dtype))
    y = masks.filled(total(x, mask != 0) / jnp.maximum(counts, 1), counts >= min_count, np.nan)
    return [y, counts][: 1 + keeps_counts]


def _jvp(_: Pool, primals: Any, tangents: Any, *, min_count: int, **params: Any) -> Any:
    keeps_counts = params.pop("keeps_counts")
    y, counts = mean_p.bind(*primals, min_count=min_count, keeps_counts=True, **params)
    sums = masks.sum_p.bind(tangents[0], primals[1] != 0, divisor=Divisor(), **params)
    dy = masks.filled(sums / jnp.maximum(counts, 1), counts >= min_count)
    return ([y, counts], [dy, tracing.zero_tangent(counts)]) if keeps_counts else ([y], [dy])


# x, mask -> the mean of each window's valid elements, or NaN if they are too few. If it
# `keeps_counts`, then also how many they are.
mean_p: Pool = rules.statistic(
    "mean", "xx->y", shape=_shape, multiple_results=True, expand=_composed, jvp=_jvp
)
