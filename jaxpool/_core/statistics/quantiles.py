"""Medians and quantiles: their primitives, and the way to them from checked arguments."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import ranks
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, like_output
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import counts, rules
from jaxpool._core.windows import pools
from jaxpool._jax import tracing

Method: TypeAlias = Literal["linear", "midpoint", "lower", "higher", "nearest"]
METHODS = get_args(Method)


def _selection(*operands: Any, roundings: Any, finds_taps: bool, **params: Any) -> list[Any]:
    y = like_output(*operands, **params)
    taps = y.update(dtype=ranks.tap_dtype(params["geometry"]), weak_type=False)
    return [y] * len(roundings) + [taps] * len(roundings) * finds_taps


def _select_jvp(_: Pool, primals: Any, tangents: Any, *, finds_taps: bool, **params: Any) -> Any:
    results = select_p.bind(*primals, finds_taps=True, **params)
    values, taps = results[: len(results) // 2], results[len(results) // 2 :]
    windows = {"geometry": params["geometry"], "backend": params["backend"]}
    slopes = [take_p.bind(tracing.dense(tangents[0]), own, **windows) for own in taps]
    zeros = list(map(tracing.zero_tangent, taps))
    return (results, slopes + zeros) if finds_taps else (values, slopes)


# x, [mask] -> for each rounding of the quantile's rank, the valid element of that rank. If it
# `finds_taps`, then also for each the first tap that holds that value.
select_p: Pool = rules.statistic(
    "select", "xx->y", shape=_selection, jvp=_select_jvp, xla=ranks.select, multiple_results=True
)
# x, taps -> the element at each window's tap, or 0
take_p = rules.statistic("take", "xy->y", xla=ranks.take)
# y, taps -> the transpose of that. Unlike those of an extremum, the taps may be any.
put_p = rules.statistic("put", "yy->x", adds=True, xla=ranks.put, transpose_of=take_p)


def quantile(
    request: Request,
    x: jax.Array,
    mask: jax.Array | None,
    q: float,
    method: str,
    min_count: int = 0,
    footprint: bytes | None = None,
) -> jax.Array:
    """Each window's quantile. A `footprint` has a byte for each tap, and 0 leaves it out."""

    def select(*roundings: str) -> Any:
        wanted = {"q": q, "roundings": roundings, "footprint": footprint}
        return rules.apply(request, select_p, _carried(x), mask, finds_taps=False, **wanted)

    if method in ranks.ROUNDINGS:
        y, dtype = select(method)[0], x.dtype
    else:
        dtype = pools.promoted_dtype(x.dtype, jnp.mean)
        y = _interpolated(request, select, accumulator_dtype(dtype), mask, q, method)
    return counts.with_minimum(request, y.astype(dtype), min_count, mask)


def _carried(x: jax.Array) -> jax.Array:
    """An exact copy, in one of the few dtypes that the kernels sort."""
    if x.dtype in (np.bool_, np.uint8):
        return x.astype(np.uint8)
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return x.astype(np.float32 if is_float else np.int32) if x.dtype.itemsize < 4 else x


def _interpolated(
    request: Request, select: Callable[..., Any], dtype: np.dtype, mask: Any, q: float, method: str
) -> jax.Array:
    geometry = request.geometry
    fractions = np.arange(-1, geometry.taps).clip(0) * q % 1  # for each count
    is_full = mask is None and not geometry.padded.is_padded
    if not (fractions[-1:] if is_full else fractions).any():
        return select("lower")[0]

    low, high = (y.astype(dtype) for y in select("lower", "higher"))
    shares: Any
    if method == "midpoint" or q == 0.5:  # with a fraction of 0, both are the same element
        shares = np.full(2, 0.5, dtype)
    elif is_full:
        shares = np.array([1 - fractions[-1], fractions[-1]], dtype)
    else:
        valid = counts.valid_elements(request, mask, (), low.ndim).astype(np.int32)
        low, valid = placement.with_mask(low, valid)
        shares = [_looked_up(table.astype(dtype), valid) for table in (1 - fractions, fractions)]
    return jnp.where(low == high, low, shares[0] * low + shares[1] * high)


def _looked_up(table: np.ndarray, at: jax.Array) -> jax.Array:
    aval = jax.typeof(at)
    split = aval.sharding if placement.is_split(aval) else None
    return jnp.asarray(table).at[at].get(mode="clip", out_sharding=split)
