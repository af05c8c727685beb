"""Medians and quantiles: their primitives, and the way to them from checked arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxpool._backends.xla import ranks
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._core.sharding import placement
from jaxpool._core.statistics import counts, rules
from jaxpool._core.windows import pools
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing

Method: TypeAlias = Literal["linear", "midpoint", "lower", "higher", "nearest"]
METHODS = get_args(Method)


def _selection(
    x: ShapedArray,
    *_: Any,
    geometry: Geometry,
    roundings: Sequence[str],
    finds_taps: bool,
    **__: Any,
) -> list[ShapedArray]:
    y = like_output(x, geometry=geometry)
    taps = y.update(dtype=ranks.tap_dtype(geometry), weak_type=False)
    return [y] * len(roundings) + [taps] * len(roundings) * finds_taps


def _select_jvp(primals: Any, tangents: Any, *, finds_taps: bool, **params: Any) -> tuple[Any, Any]:
    results = select_p.bind(*primals, finds_taps=True, **params)
    values, taps = results[: len(results) // 2], results[len(results) // 2 :]
    windows = {"geometry": params["geometry"], "backend": params["backend"]}
    slopes = [take_p.bind(tracing.dense(tangents[0]), own, **windows) for own in taps]
    return (
        (results, slopes + list(map(tracing.zero_tangent, taps)))
        if finds_taps
        else (values, slopes)
    )


# x, [mask] -> for each rounding of the quantile's rank, the valid element of that rank. If it
# `finds_taps`, then also for each the first tap that holds that value.
select_p: Pool = rules.statistic(
    "select", "xx->y", shape=_selection, jvp=_select_jvp, xla=ranks.select, multiple_results=True
)
# x, taps -> the element at each window's tap, or 0
take_p: Pool = rules.statistic(
    "take",
    "xy->y",
    shape=like_output,
    transpose=lambda *args, **params: put_p.bind(*args, **params),
    xla=ranks.take,
)
# y, taps -> the transpose of that. Unlike those of an extremum, the taps may be any.
put_p: Pool = rules.statistic(
    "put", "yy->x", shape=like_input, transpose=take_p.bind, xla=ranks.put, adds=True
)


def quantile(
    x: jax.Array,
    mask: jax.Array | None,
    *,
    q: float,
    method: str,
    min_count: int = 0,
    footprint: bytes | None = None,
    **windows: Any,
) -> jax.Array:
    """Each window's quantile. A `footprint` has a byte for each tap, and 0 leaves it out."""

    def select(*roundings: str) -> Any:
        def pool(params: dict[str, Any], *operands: jax.Array) -> Any:
            ranks = {"q": q, "roundings": roundings, "footprint": footprint}
            return select_p.bind(*operands, finds_taps=False, **ranks, **params)

        return rules.apply(pool, _carried(x), mask, **windows)

    if method in ranks.ROUNDINGS:
        y = select(method)[0].astype(x.dtype)
    else:
        dtype = pools.promoted_dtype(x.dtype, jnp.mean)
        y = _interpolated(select, accumulator_dtype(dtype), mask, q, method, **windows).astype(
            dtype
        )
    return counts.with_minimum(y, min_count, mask, **windows)


def _carried(x: jax.Array) -> jax.Array:
    """An exact copy, in one of the few dtypes that the kernels sort."""
    if x.dtype in (np.bool_, np.uint8):
        return x.astype(np.uint8)
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return x.astype(np.float32 if is_float else np.int32) if x.dtype.itemsize < 4 else x


def _interpolated(
    select: Callable[..., Any],
    dtype: np.dtype,
    mask: jax.Array | None,
    q: float,
    method: str,
    **windows: Any,
) -> jax.Array:
    geometry = windows["geometry"]
    fractions = np.arange(-1, geometry.taps).clip(0) * q % 1  # for each count
    is_full = mask is None and not any(axis.is_padded for axis in geometry.padded.axes)
    if not (fractions[-1:] if is_full else fractions).any():
        return select("lower")[0]

    low, high = (y.astype(dtype) for y in select("lower", "higher"))
    shares: Any
    if method == "midpoint" or q == 0.5:  # with a fraction of 0, both are the same element
        shares = np.full(2, 0.5, dtype)
    elif is_full:
        shares = np.array([1 - fractions[-1], fractions[-1]], dtype)
    else:
        valid = counts.valid_elements(mask, (), low.ndim, **windows).astype(np.int32)
        low, valid = placement.with_mask(low, valid)
        shares = [_looked_up(table.astype(dtype), valid) for table in (1 - fractions, fractions)]
    return jnp.where(low == high, low, shares[0] * low + shares[1] * high)


def _looked_up(table: np.ndarray, at: jax.Array) -> jax.Array:
    aval = jax.typeof(at)
    split = aval.sharding if placement.is_split(aval) else None
    return jnp.asarray(table).at[at].get(mode="clip", out_sharding=split)
