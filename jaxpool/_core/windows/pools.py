"""From checked arguments to primitives: dtypes, axis order and sharding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import choose, cudnn, kernels
from jaxpool._backends.activation import activate
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import entry_point
from jaxpool._core.sharding import placement
from jaxpool._core.windows import cudnn_primitives, masks, primitives
from jaxpool._geometry import PLAIN_SUM, Axis, Divisor, Geometry, Taps, is_static

# Types that reach the kernels through an exact conversion.
_CARRIERS = {"bool": np.uint8, "int16": np.int32, "uint16": np.int32}


def params_for(function: str, backend: str, x: jax.Array, geometry: Geometry) -> dict[str, Any]:
    """What every primitive is bound with. A backend that cannot take `x` says so now."""
    if backend in cudnn.BACKENDS:
        choose.require(function, backend, "cannot do this, as cuDNN has no indices")
    choose.require(function, backend, kernels.obstacle(x.dtype, x.shape, geometry))
    return {"geometry": geometry, "backend": backend}


def on_consecutive_axes(pool: Callable[..., Any], geometry: Geometry, *arrays: jax.Array) -> Any:
    """`pool(geometry, *arrays)`, with the pooled axes brought together if they are apart."""
    if not geometry.axes:
        unit = Geometry((arrays[0].ndim,), (Axis(1, 1),))
        return jax.tree.map(lambda y: y[..., 0], pool(unit, *(x[..., None] for x in arrays)))
    together = geometry.starting_at(geometry.dims[0])
    results = pool(together, *(jnp.moveaxis(x, geometry.dims, together.dims) for x in arrays))
    return jax.tree.map(lambda y: jnp.moveaxis(y, together.dims, geometry.dims), results)


def _within_kernel_rank(geometry: Geometry) -> Geometry:
    """Without the axes that it leaves alone, if it has more than the kernels take."""
    if len(geometry.axes) <= kernels.MAX_AXES:
        return geometry
    pairs = zip(geometry.dims, geometry.axes, strict=True)
    kept = {dim: axis for dim, axis in pairs if axis != Axis(axis.size, axis.size)}
    return Geometry(tuple(kept), tuple(kept.values()))


def _apply(function: str, pool: Callable[..., Any], geometry: Geometry, *arrays: jax.Array) -> Any:
    placement.require_summed(function, arrays[0])
    with jax.named_scope(function):
        whole = functools.partial(on_consecutive_axes, pool, geometry)
        return placement.evenly(whole, geometry, *arrays)


def apply_masked(
    function: str,
    backend: str,
    pool: Callable[..., Any],
    geometry: Geometry,
    x: jax.Array,
    mask: jax.Array | None,
) -> Any:
    """`pool(geometry, x)`, with the mask as a third argument if there is one."""
    if backend in cudnn.BACKENDS and (mask is not None or geometry.has_modes):
        choose.require(function, backend, "has no masks and no padding modes")
    if mask is None:
        return _apply(function, pool, geometry, x)
    return _apply(
        function, pool, geometry, x, jnp.broadcast_to(mask, geometry.in_shape(mask.shape))
    )


def _placed(x: jax.Array, mask: Sequence[jax.Array]) -> Sequence[jax.Array]:
    return placement.with_mask(x, *mask) if mask else [x]


def _carried(x: jax.Array) -> jax.Array:
    return x.astype(_CARRIERS[x.dtype.name]) if x.dtype.name in _CARRIERS else x


@entry_point("function", "geometry", "backend", "minimum", "activation", "indices")
def extremum(
    x: jax.Array,
    mask: jax.Array | None = None,
    *,
    function: str,
    geometry: Geometry,
    backend: str,
    minimum: bool = False,
    activation: str | None = None,
    indices: bool = False,
) -> Any:
    """Each window's maximum or minimum, paired with its index if `indices`."""

    def pool(geometry: Geometry, x: jax.Array, *mask: jax.Array) -> Any:
        x, *valid = _placed(x, mask)
        if backend in cudnn.BACKENDS and not indices:
            y = cudnn_primitives.extremum(function, x, geometry, backend, minimum)
            return activate(y, activation)
        carried = _carried(x)
        params = params_for(function, backend, carried, geometry)
        family: Any = masks if valid else primitives
        if not indices:  # lowering carries 16-bit integers, wherever no kernel takes them
            y = family.extremum_p.bind(
                carried if x.dtype == bool else x,
                *valid,
                minimum=minimum,
                activation=activation,
                **params,
            )
            return primitives.narrowed(y, x.dtype)
        # A fused activation would erase the offsets of the winners that it flattens.
        y, offsets = family.extremum_offsets_p.bind(
            carried, *valid, minimum=minimum, activation=None, **params
        )
        located = primitives.locate_p.bind(offsets, **params)
        return primitives.narrowed(activate(y, activation), x.dtype), located

    if not indices:  # which count the pixels of every axis that was named
        geometry = _within_kernel_rank(geometry)
    return apply_masked(function, backend, pool, geometry, x, mask)


@entry_point("function", "geometry", "backend", "divisor", "activation")
def windowed_sum(
    x: jax.Array,
    mask: jax.Array | None = None,
    *,
    function: str,
    geometry: Geometry,
    backend: str,
    divisor: Divisor | None,
    activation: str | None = None,
) -> jax.Array:
    """Each window's sum, promoted as by `jnp.sum`; or with a `divisor`, as by `jnp.mean`."""

    def pool(
        geometry: Geometry,
        x: jax.Array,
        *mask: jax.Array,
        activation: str | None = activation,
        divisor: Divisor = divisor or PLAIN_SUM,
    ) -> jax.Array:
        plain = functools.partial(pool, activation=None, divisor=PLAIN_SUM)
        wide = accumulator_dtype(x.dtype)

        if exponent := _excess_exponent(divisor.factor, x.dtype):
            moderate = Divisor(factor=math.ldexp(divisor.factor, -exponent))
            y = plain(geometry, x.astype(wide), *mask, divisor=moderate)
            return activate(_scaled(y, -exponent).astype(x.dtype), activation)
        x, *valid = _placed(x, mask)
        if backend in cudnn.BACKENDS:
            y = cudnn_primitives.windowed_sum(function, x, geometry, backend, divisor)
            return activate(y, activation)
        if jnp.iscomplexobj(x):
            parts = (plain(geometry, z, *valid, divisor=divisor) for z in (x.real, x.imag))
            return jax.lax.complex(*parts)
        if x.dtype == np.uint32:  # both types wrap around alike
            return activate(plain(geometry, x.astype(np.int32), *valid).astype(x.dtype), activation)
        params = params_for(function, backend, x, geometry)
        if not valid:
            return primitives.sum_p.bind(x, divisor=divisor, activation=activation, **params)
        if divisor.taps != Taps.NONE:
            counts = plain(geometry, valid[0].astype(jnp.finfo(wide).dtype))
            valid.append(masks.divisors(counts, geometry, divisor.taps))
        y = masks.sum_p.bind(x, *valid, divisor=Divisor(factor=divisor.factor), **params)
        return activate(y, activation)

    wide = promoted(x, jnp.mean if divisor else jnp.sum)
    terms = x.astype(np.int32) if _sums_fit_int32(x.dtype, wide.dtype, geometry) else wide
    y = apply_masked(function, backend, pool, _within_kernel_rank(geometry), terms, mask)
    return y if terms is wide else y.astype(wide.dtype)


def _sums_fit_int32(given: np.dtype, result: np.dtype, geometry: Geometry) -> bool:
    """Whether sums of narrow integers can be taken in int32, the kernels' only integer sum."""
    windows = [axis.window for axis in geometry.axes]
    if not jnp.issubdtype(result, jnp.integer) or not is_static(*windows):
        return False
    return math.prod(windows) << (1 if given == np.bool_ else 8 * given.itemsize) <= 2**31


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
    return (
        x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(promoted_dtype(x.dtype, reduction))
    )


def promoted_dtype(dtype: np.dtype, reduction: Callable[[jax.Array], jax.Array]) -> np.dtype:
    if jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return jax.eval_shape(reduction, jax.ShapeDtypeStruct((1,), dtype)).dtype


@entry_point("function", "geometry", "backend")
def unpool(
    y: jax.Array, indices: jax.Array, *, function: str, geometry: Geometry, backend: str
) -> jax.Array:
    """Zeros of the geometry's input shape, with `y` at the int32 `indices`."""

    def place(geometry: Geometry, y: jax.Array, indices: jax.Array) -> jax.Array:
        if len(geometry.axes) > kernels.MAX_AXES:  # an index sees the pooled axes as one
            first, stop = geometry.dims[0], geometry.dims[-1] + 1
            line = Geometry((first,), (Axis.bins(geometry.in_pixels, geometry.out_pixels),))
            flat = (jax.lax.collapse(x, first, stop) for x in (y, indices))
            return place(line, *flat).reshape(geometry.in_shape(y.shape))
        carried = _carried(y)
        params = params_for(function, backend, carried, geometry)
        return primitives.unpool_p.bind(carried, indices, **params).astype(y.dtype)

    return _apply(function, place, geometry, *placement.alike(y, indices))
