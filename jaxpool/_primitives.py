"""The primitives and their rules: shapes, batching, derivatives.

The set is closed under differentiation, so every order of derivative, in either mode, runs on
kernels. Each takes a `geometry` with consecutive dimensions, and a `backend`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxpool import _lowering
from jaxpool._activation import has_slope
from jaxpool._geometry import Geometry
from jaxpool._xla.reductions import worst


def define(
    name: str, abstract_eval: Callable[..., Any], multiple_results: bool = False
) -> Primitive:
    """A pooling primitive that runs eagerly and under `vmap`."""
    primitive = Primitive(f"jaxpool_{name}")
    primitive.multiple_results = multiple_results
    primitive.def_abstract_eval(abstract_eval)
    primitive.def_impl(functools.partial(_run_eagerly, primitive))
    batching.fancy_primitive_batchers[primitive] = functools.partial(_batch, primitive)
    return primitive


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(primitive: Primitive, params: tuple[tuple[str, Any], ...], *args: jax.Array) -> Any:
    return primitive.bind(*args, **dict(params))


def _run_eagerly(primitive: Primitive, *args: jax.Array, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(primitive, tuple(params.items()), *args)


def _batch(
    primitive: Primitive,
    axis_data: Any,
    args: Sequence[jax.Array],
    batch_dims: Sequence[int | None],
    *,
    geometry: Geometry,
    **params: Any,
) -> tuple[Any, Any]:
    """One call for the whole batch: the mapped axis is just one more that is not pooled."""
    dim = next((dim for dim in batch_dims if dim is not None), None)
    if dim is not None:
        first, last = geometry.dims[0], geometry.dims[-1]
        # XLA partitions a kernel call along its leading axes only.
        may_be_split = any(jax.typeof(arg).sharding.mesh.auto_axes for arg in args)
        dim = 0 if first < dim and (dim <= last or may_be_split) else dim
        geometry = geometry.starting_at(first + (dim <= first))
        args = [
            batching.broadcast(arg, axis_data.size, dim, axis_data.explicit_mesh_axis)
            if source is None
            else jnp.moveaxis(arg, source, dim)
            for arg, source in zip(args, batch_dims, strict=True)
        ]
    result = primitive.bind(*args, geometry=geometry, **params)
    return result, [dim] * len(result) if primitive.multiple_results else dim


def like_output(x: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return x.update(shape=geometry.out_shape(x.shape))


def like_input(y: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return y.update(shape=geometry.in_shape(y.shape))


def _values_and_offsets(x: ShapedArray, *, geometry: Geometry, **_: Any) -> list[ShapedArray]:
    y = like_output(x, geometry=geometry)
    return [y, y.update(dtype=geometry.offset_dtype, weak_type=False)]


def _indices(offsets: ShapedArray, **_: Any) -> ShapedArray:
    return offsets.update(dtype=np.dtype(np.int32))


extremum_p = define("extremum", like_output)
extremum_offsets_p = define("extremum_offsets", _values_and_offsets, multiple_results=True)
gather_p = define("gather", like_output)
scatter_p = define("scatter", like_input)
sum_p = define("sum", like_output)
spread_p = define("spread", like_input)
locate_p = define("locate", _indices)
unpool_p = define("unpool", like_input)
pick_p = define("pick", like_output)

ALL = (
    extremum_p,
    extremum_offsets_p,
    gather_p,
    scatter_p,
    sum_p,
    spread_p,
    locate_p,
    unpool_p,
    pick_p,
)
for _primitive in ALL:
    _lowering.register(_primitive)


def extremum_with_offsets(x: jax.Array, *, geometry: Geometry, **params: Any) -> Any:
    """Each window's extremum and its offset."""
    if geometry.offset_dtype.itemsize <= max(2, x.dtype.itemsize):
        return extremum_offsets_p.bind(x, geometry=geometry, **params)
    # Kernels keep an offset in a lane as wide as its value's. Widening is exact.
    wide = x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)
    y, offsets = extremum_offsets_p.bind(wide, geometry=geometry, **params)
    return narrowed(y, x.dtype), offsets


def narrowed(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """Extrema back in `dtype`. That of an empty window was the extreme of the wider type."""
    if y.dtype != dtype and dtype != np.bool_:
        low, high = (worst(dtype, minimum).astype(y.dtype) for minimum in (False, True))
        y = jnp.where(y < low, low, jnp.where(y > high, high, y))
    return y.astype(dtype)


def _extremum_offsets_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y, offsets = extremum_with_offsets(*primals, **params)
    dy = gather_p.bind(*tangents, offsets, geometry=params["geometry"], backend=params["backend"])
    return (y, offsets), (dy, ad.Zero(jax.typeof(offsets).to_tangent_aval()))


def _extremum_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    (y, _), (dy, _) = _extremum_offsets_jvp(primals, tangents, **params)
    return y, dy


def _sum_jvp(primals: Any, tangents: Any, *, activation: str | None, **params: Any) -> Any:
    y = sum_p.bind(*primals, activation=activation, **params)
    dy = sum_p.bind(*tangents, activation=None, **params)
    return y, _masked(has_slope(y, activation), dy) if activation else dy


@functools.partial(jax.checkpoint, prevent_cse=False)  # or the zeros would be saved too
def _masked(mask: jax.Array, dy: jax.Array) -> jax.Array:
    return jnp.where(mask, dy, jnp.zeros_like(dy))


def _sum_transpose(dy: Any, _: Any, *, activation: None, **params: Any) -> list[Any]:
    return [None if type(dy) is ad.Zero else spread_p.bind(dy, **params)]


def _define_linear(primitive: Primitive, transpose: Callable[..., jax.Array]) -> None:
    """Rules for a primitive that is linear in its first operand; a second is integer."""

    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        y = primitive.bind(*primals, **params)
        return y, primitive.bind(ad.instantiate_zeros(tangents[0]), *primals[1:], **params)

    def transposed(cotangent: Any, _: Any, *fixed: jax.Array, **params: Any) -> list[Any]:
        result = None if type(cotangent) is ad.Zero else transpose(cotangent, *fixed, **params)
        return [result, *(None for _ in fixed)]

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transposed


ad.primitive_jvps[extremum_p] = _extremum_jvp
ad.primitive_jvps[extremum_offsets_p] = _extremum_offsets_jvp
ad.primitive_jvps[sum_p] = _sum_jvp
ad.primitive_transposes[sum_p] = _sum_transpose
ad.defjvp(locate_p, None)
_define_linear(spread_p, functools.partial(sum_p.bind, activation=None))
_define_linear(gather_p, scatter_p.bind)
_define_linear(scatter_p, gather_p.bind)
_define_linear(unpool_p, pick_p.bind)
_define_linear(pick_p, unpool_p.bind)
