"""From checked arguments to primitives: dtypes, axis order and sharding."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import choose, cudnn, kernels
from jaxpool._backends.activation import activate
from jaxpool._backends.xla.reductions import accumulator_dtype, flat, widened
from jaxpool._core.entry import Request, entry_point
from jaxpool._core.sharding import placement
from jaxpool._core.windows import cudnn_primitives, masks, primitives
from jaxpool._geometry import PLAIN_SUM, Axis, Divisor, Geometry, Taps, is_static
from jaxpool._jax.tracing import Rule

# Types that reach the kernels through an exact conversion.
_CARRIERS = {"bool": np.uint8, "int16": np.int32, "uint16": np.int32}


def params_for(request: Request, x: jax.Array) -> dict[str, Any]:
    """What every primitive is bound with. A backend that cannot take `x` says so now."""
    if request.backend in cudnn.BACKENDS:
        choose.require(request, "cannot do this, as cuDNN has no indices")
    choose.require(request, kernels.obstacle(x.dtype, x.shape, request.geometry))
    return {"geometry": request.geometry, "backend": request.backend}


def _on_consecutive_axes(pool: Rule, request: Request, *arrays: jax.Array) -> Any:
    """`pool(request, *arrays)`, with the pooled axes brought together if they are apart."""
    if not (dims := request.geometry.dims):
        unit = request.over(Geometry((arrays[0].ndim,), (Axis(1, 1),)))
        return jax.tree.map(lambda y: y[..., 0], pool(unit, *(x[..., None] for x in arrays)))
    together = request.geometry.starting_at(dims[0])
    results = pool(request.over(together), *(jnp.moveaxis(x, dims, together.dims) for x in arrays))
    return jax.tree.map(lambda y: jnp.moveaxis(y, together.dims, dims), results)


def _within_kernel_rank(request: Request) -> Request:
    """Without the axes that it leaves alone, if it has more than the kernels take."""
    if len(request.geometry.axes) <= kernels.MAX_AXES:
        return request
    kept = {dim: axis for dim, axis in request.geometry.by_dim if not axis.is_identity}
    return request.over(Geometry(tuple(kept), tuple(kept.values())))


def _apply(request: Request, pool: Rule, *arrays: jax.Array, is_plain: bool = True) -> Any:
    placement.require_summed(request.function, arrays[0])
    with jax.named_scope(request.function):
        whole = functools.partial(_on_consecutive_axes, pool, request)
        return placement.evenly(whole, request.geometry, *arrays, is_plain=is_plain)


def apply_masked(request: Request, pool: Rule, x: jax.Array, mask: Any, **options: bool) -> Any:
    """`pool(request, x)`, with the mask as a third argument unless it is None."""

    def placed(request: Request, *arrays: jax.Array) -> Any:
        return pool(request, *placement.with_mask(*arrays))

    if request.backend in cudnn.BACKENDS and (mask is not None or request.geometry.has_modes):
        choose.require(request, "has no masks and no padding modes")
    if mask is None:
        return _apply(request, pool, x, **options)
    mask = jnp.broadcast_to(mask, request.geometry.in_shape(mask.shape))
    return _apply(request, placed, x, mask, **options)


def _carried(x: jax.Array) -> jax.Array:
    return x.astype(_CARRIERS[x.dtype.name]) if x.dtype.name in _CARRIERS else x


@entry_point("request", "minimum", "activation", "indices")
def extremum(
    request: Request,
    x: jax.Array,
    mask: jax.Array | None = None,
    minimum: bool = False,
    activation: str | None = None,
    indices: bool = False,
) -> Any:
    """Each window's maximum or minimum, paired with its index if `indices`."""

    def pool(request: Request, x: jax.Array, *valid: jax.Array) -> Any:
        if request.backend in cudnn.BACKENDS and not indices:
            return activate(cudnn_primitives.extremum(request, x, minimum), activation)
        carried = _carried(x)
        params = {"minimum": minimum, **params_for(request, carried)}
        family: Any = masks if valid else primitives
        if not indices:  # lowering carries 16-bit integers, wherever no kernel takes them
            values = carried if x.dtype == bool else x
            y = family.extremum_p.bind(values, *valid, activation=activation, **params)
            return primitives.narrowed(y, x.dtype)
        # A fused activation would erase the offsets of the winners that it flattens.
        y, offsets = family.extremum_offsets_p.bind(carried, *valid, activation=None, **params)
        located = primitives.locate_p.bind(offsets, **params_for(request, carried))
        return primitives.narrowed(activate(y, activation), x.dtype), located

    # Indices count the pixels of every axis that was named.
    return apply_masked(request if indices else _within_kernel_rank(request), pool, x, mask)


@entry_point("request", "divisor", "activation")
def windowed_sum(
    request: Request,
    x: jax.Array,
    mask: jax.Array | None = None,
    divisor: Divisor | None = None,
    activation: str | None = None,
) -> jax.Array:
    """Each window's sum, promoted as by `jnp.sum`; or with a `divisor`, as by `jnp.mean`."""
    pool = functools.partial(_sum, divisor=divisor or PLAIN_SUM, activation=activation)
    wide = promoted(x, jnp.mean if divisor else jnp.sum)
    terms = x.astype(np.int32) if fits_int32(x.dtype, wide.dtype, request.geometry.taps) else wide
    y = apply_masked(_within_kernel_rank(request), pool, terms, mask)
    return y if terms is wide else y.astype(wide.dtype)


def _sum(
    request: Request, x: jax.Array, *valid: jax.Array, divisor: Divisor, activation: Any = None
) -> jax.Array:
    if exponent := _excess_exponent(divisor.factor, x.dtype):
        moderate = Divisor(factor=math.ldexp(divisor.factor, -exponent))
        y = _sum(request, widened(x), *valid, divisor=moderate)
        return activate(_scaled(y, -exponent).astype(x.dtype), activation)
    if request.backend in cudnn.BACKENDS:
        return activate(cudnn_primitives.windowed_sum(request, x, divisor), activation)
    if jnp.iscomplexobj(x):
        parts = (_sum(request, z, *valid, divisor=divisor) for z in (x.real, x.imag))
        return jax.lax.complex(*parts)
    if x.dtype == np.uint32:  # both types wrap around alike
        y = _sum(request, x.astype(np.int32), *valid, divisor=PLAIN_SUM)
        return activate(y.astype(x.dtype), activation)
    params = params_for(request, x)
    if not valid:
        return primitives.sum_p.bind(x, divisor=divisor, activation=activation, **params)
    if divisor.taps != Taps.NONE:
        counts = _sum(request, valid[0].astype(accumulator_dtype(x.dtype)), divisor=PLAIN_SUM)
        valid += (masks.divisors(counts, request.geometry, divisor.taps),)
    y = masks.sum_p.bind(x, *valid, divisor=Divisor(factor=divisor.factor), **params)
    return activate(y, activation)


def fits_int32(given: np.dtype, result: np.dtype, weight: Any) -> bool:
    """Whether narrow integers of that total `weight` can be summed in the kernels' only integer."""
    count = 2 if given == np.bool_ else 256**given.itemsize
    return jnp.issubdtype(result, jnp.integer) and is_static(weight) and weight * count <= 2**31


def _excess_exponent(divisor: float, dtype: np.dtype) -> int:
    """The divisor's binary exponent, if it or its reciprocal is out of a sum's range; or else 0."""
    exponent = math.frexp(divisor)[1] - 1
    if not jnp.issubdtype(dtype, jnp.floating):
        return 0
    return exponent if abs(exponent) > _safe_exponent(accumulator_dtype(dtype)) else 0


def _safe_exponent(dtype: np.dtype) -> int:
    return jnp.finfo(dtype).maxexp - 4


def _scaled(y: jax.Array, exponent: int) -> jax.Array:
    """`y * 2 ** exponent`, in steps that the dtype can hold, and that XLA may not join again."""
    limit = _safe_exponent(y.dtype)
    for _ in range(3):  # which span more than the dtype's whole range
        step = max(-limit, min(exponent, limit))
        y, exponent = jax.lax.optimization_barrier(y * 2.0**step), exponent - step
    return y


def promoted(x: jax.Array, reduction: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """`x` in the dtype that `reduction` would return."""
    dtype = promoted_dtype(x.dtype, reduction)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(dtype)


def promoted_dtype(dtype: np.dtype, reduction: Callable[[jax.Array], jax.Array]) -> np.dtype:
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return jax.eval_shape(reduction, jax.ShapeDtypeStruct((1,), dtype)).dtype


@entry_point("request")
def unpool(request: Request, y: jax.Array, indices: jax.Array) -> jax.Array:
    """Zeros of the geometry's input shape, with `y` at the int32 `indices`."""

    def place(request: Request, y: jax.Array, indices: jax.Array) -> jax.Array:
        geometry = request.geometry
        if len(geometry.axes) > kernels.MAX_AXES:  # an index sees the pooled axes as one
            line = Geometry(
                geometry.dims[:1], (Axis.bins(geometry.in_pixels, geometry.out_pixels),)
            )
            x = place(request.over(line), flat(y, geometry), flat(indices, geometry))
            return x.reshape(geometry.in_shape(y.shape))
        carried = _carried(y)
        x = primitives.unpool_p.bind(carried, indices, **params_for(request, carried))
        return x.astype(y.dtype)

    return _apply(request, place, *placement.alike(y, indices))
