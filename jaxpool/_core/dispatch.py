"""From checked arguments to primitives: dtypes, axis order and sharding.

Each entry point is jitted, so an eager call compiles once and is then cached.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import choose, cudnn, kernels
from jaxpool._backends.activation import activate
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core import cudnn_primitives, primitives, sharding
from jaxpool._geometry import PLAIN_SUM, Axis, Divisor, Geometry, Taps

# Types that reach the kernels through an exact conversion.
_CARRIERS = {"bool": np.uint8, "int16": np.int32, "uint16": np.int32}


def _params(function: str, backend: str, x: jax.Array, geometry: Geometry) -> dict[str, Any]:
    """What every primitive is bound with. A backend that cannot take `x` says so now."""
    if backend in cudnn.BACKENDS:
        choose.require(function, backend, "cannot do this, as cuDNN has no indices")
    choose.require(function, backend, kernels.obstacle(x.dtype, x.shape, geometry))
    return {"geometry": geometry, "backend": backend}


def _on_consecutive_axes(pool: Callable[..., Any], geometry: Geometry, *arrays: jax.Array) -> Any:
    """`pool(geometry, *arrays)`, with the pooled axes brought together if they are apart."""
    if not geometry.axes:
        unit = Geometry((arrays[0].ndim,), (Axis(1, 1),))
        return jax.tree.map(lambda y: y[..., 0], pool(unit, *(x[..., None] for x in arrays)))
    together = geometry.starting_at(geometry.dims[0])
    results = pool(together, *(jnp.moveaxis(x, geometry.dims, together.dims) for x in arrays))
    return jax.tree.map(lambda y: jnp.moveaxis(y, together.dims, geometry.dims), results)


def _apply(function: str, pool: Callable[..., Any], geometry: Geometry, *arrays: jax.Array) -> Any:
    sharding.require_summed(function, arrays[0])
    with jax.named_scope(function):
        return _on_consecutive_axes(pool, geometry, *arrays)


def _carried(x: jax.Array) -> jax.Array:
    return x.astype(_CARRIERS[x.dtype.name]) if x.dtype.name in _CARRIERS else x


_entry_point = functools.partial(jax.jit, inline=True)


@_entry_point(
    static_argnames=("function", "geometry", "backend", "minimum", "activation", "indices")
)
def extremum(
    x: jax.Array,
    *,
    function: str,
    geometry: Geometry,
    backend: str,
    minimum: bool = False,
    activation: str | None = None,
    indices: bool = False,
) -> Any:
    """Each window's maximum or minimum, paired with its index if `indices`."""

    def pool(geometry: Geometry, x: jax.Array, activation: str | None = activation) -> Any:
        if not indices and (steps := sharding.two_steps(x, geometry)):
            return pool(steps[1], pool(steps[0], x, None), activation)
        x = sharding.divisible(x, geometry)
        if backend in cudnn.BACKENDS and not indices:
            y = cudnn_primitives.extremum(function, x, geometry, backend, minimum)
            return activate(y, activation)
        carried = _carried(x)
        params = _params(function, backend, carried, geometry)
        if not indices:
            y = primitives.extremum_p.bind(
                carried, minimum=minimum, activation=activation, **params
            )
            return primitives.narrowed(y, x.dtype)
        # A fused activation would erase the offsets of the winners that it flattens.
        y, offsets = primitives.extremum_with_offsets(
            carried, minimum=minimum, activation=None, **params
        )
        located = primitives.locate_p.bind(offsets, **params)
        return primitives.narrowed(activate(y, activation), x.dtype), located

    return _apply(function, pool, geometry, x)


@_entry_point(static_argnames=("function", "geometry", "backend", "divisor", "activation"))
def windowed_sum(
    x: jax.Array,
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
        activation: str | None = activation,
        divisor: Divisor = divisor or PLAIN_SUM,
    ) -> jax.Array:
        if steps := sharding.two_steps(x, geometry):
            partial = pool(steps[0], x.astype(accumulator_dtype(x.dtype)), None, PLAIN_SUM)
            count = 1 if divisor.taps == Taps.NONE else geometry.in_pixels
            y = pool(steps[1], partial, None, Divisor(factor=divisor.factor * count))
            return activate(y.astype(x.dtype), activation)
        if exponent := _excess_exponent(divisor.factor, x.dtype):
            wide = x.astype(accumulator_dtype(x.dtype))
            y = pool(geometry, wide, None, Divisor(factor=math.ldexp(divisor.factor, -exponent)))
            return activate(_scaled(y, -exponent).astype(x.dtype), activation)
        x = sharding.divisible(x, geometry)
        if backend in cudnn.BACKENDS:
            y = cudnn_primitives.windowed_sum(function, x, geometry, backend, divisor)
            return activate(y, activation)
        if jnp.iscomplexobj(x):
            return jax.lax.complex(*(pool(geometry, z, None, divisor) for z in (x.real, x.imag)))
        if x.dtype == np.uint32:  # both types wrap around alike
            return activate(pool(geometry, x.astype(np.int32), None).astype(x.dtype), activation)
        params = _params(function, backend, x, geometry)
        return primitives.sum_p.bind(x, divisor=divisor, activation=activation, **params)

    return _apply(function, pool, geometry, promoted(x, jnp.mean if divisor else jnp.sum))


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
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return x
    return x.astype(jax.eval_shape(reduction, jax.ShapeDtypeStruct((1,), x.dtype)).dtype)


@_entry_point(static_argnames=("function", "geometry", "backend"))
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
        y, indices = (sharding.divisible(x, geometry) for x in sharding.alike(y, indices))
        carried = _carried(y)
        params = _params(function, backend, carried, geometry)
        return primitives.unpool_p.bind(carried, indices, **params).astype(y.dtype)

    return _apply(function, place, geometry, y, indices)
