"""Teaches jax2onnx the primitives, so that pools become ONNX's own operators.

jax2onnx has no hook for other packages, and jaxpool must not import it, so every pool that is
called first looks whether it has been loaded.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._backends.activation import activate
from jaxpool._backends.xla import reductions, tables
from jaxpool._backends.xla.style import Style
from jaxpool._core import entry
from jaxpool._core.primitive import Pool
from jaxpool._core.windows import primitives
from jaxpool._geometry import Axis, Divisor, Geometry, Taps, is_static


def _register_if_loaded() -> None:
    if "jax2onnx" in sys.modules:
        _register()


entry.observers.append(_register_if_loaded)


@functools.cache
def _register() -> None:
    from jax2onnx.plugins.plugin_system import PrimitiveLeafPlugin, register_primitive

    for primitive in Pool.all:
        plugin = type(primitive.name, (PrimitiveLeafPlugin,), {"lower": staticmethod(_lower)})
        register_primitive(jaxpr_primitive=primitive.name)(plugin)


def _lower(ctx: Any, eqn: Any) -> None:
    primitive, params = eqn.primitive, dict(eqn.params)
    backend, x = params.pop("backend"), eqn.invars[0].aval
    if backend == "onnx":
        return _emit_operator(ctx, eqn)
    form: Callable[..., Any]
    if primitive.expand:
        form = functools.partial(primitive.expand, backend=backend)
    elif primitive.with_modes and params["geometry"].has_modes:
        form = functools.partial(primitive.with_modes, primitive, backend=backend)
    elif primitive in _AS_OPERATOR and _has_operator(x, params["geometry"]):
        form = _AS_OPERATOR[primitive]
    else:
        form = functools.partial(primitive.xla, style=Style(unrolls=True, is_exported=True))
    _inline(ctx, eqn, functools.partial(form, **params))
    # jax2onnx traced our jitted functions with a `jnp` of its own, which JAX cannot compile.
    jax.clear_caches()


def _inline(ctx: Any, eqn: Any, function: Callable[..., Any]) -> None:
    from jax2onnx.plugins.jax.lax._control_flow_utils import lower_jaxpr_eqns

    traced = jax.make_jaxpr(function)(*(var.aval for var in eqn.invars))
    for var, value in zip(traced.jaxpr.constvars, traced.consts, strict=True):
        ctx.bind_const_for_var(var, np.asarray(value))
    for inner, outer in zip(traced.jaxpr.invars, eqn.invars, strict=True):
        ctx.bind_value_for_var(inner, ctx.get_value_for_var(outer))
    lower_jaxpr_eqns(ctx, traced.jaxpr)
    for inner, outer in zip(traced.jaxpr.outvars, eqn.outvars, strict=True):
        ctx.bind_value_for_var(outer, ctx.get_value_for_var(inner))


def _has_operator(x: Any, geometry: Geometry) -> bool:
    def fits(axis: Axis) -> bool:
        pads = axis.pad_low, axis.pad_high_with_overhang
        is_plain = not axis.adaptive and is_static(axis.window, *pads)
        return is_plain and reductions.slides(axis) and max(pads) < axis.window

    is_expressible = geometry.is_global or all(map(fits, geometry.axes))
    return is_expressible and jnp.issubdtype(x.dtype, jnp.floating) and len(geometry.axes) <= 3


def _channels_first(primitive: Pool, x: jax.Array, geometry: Geometry, **params: Any) -> jax.Array:
    """The primitive on `[batch, channels, pooled...]`, marked as one that is an ONNX operator."""
    for dim, axis in geometry.by_dim:
        x, axis = reductions.without_crop(x, dim, axis)
        geometry = geometry.with_axis(dim, axis)
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    pool = functools.partial(primitive.bind, geometry=geometry.starting_at(2), backend="onnx")
    if (first, stop) == (2, x.ndim):
        return pool(x, **params)
    flat = x.reshape(math.prod(x.shape[:first]), *x.shape[first:stop], math.prod(x.shape[stop:]))
    y = jnp.moveaxis(pool(jnp.moveaxis(flat, -1, 1), **params), 1, -1)
    return y.reshape(geometry.out_shape(x.shape))


def _extremum(
    x: jax.Array, *, geometry: Geometry, minimum: bool, activation: str | None
) -> jax.Array:
    pool = functools.partial(_channels_first, primitives.extremum_p, geometry=geometry)
    return activate(lax.neg(pool(lax.neg(x))) if minimum else pool(x), activation)


def _sum(
    x: jax.Array, *, geometry: Geometry, divisor: Divisor, activation: str | None
) -> jax.Array:
    """ONNX has only averages, and one that counts padding counts the overhang with it."""
    pool = functools.partial(_channels_first, primitives.sum_p, x, geometry)
    has_overhang = any(axis.pad_high_with_overhang != axis.pad_high for axis in geometry.axes)
    if divisor == Divisor(Taps.REAL) or (divisor == Divisor(Taps.PADDED) and not has_overhang):
        return activate(pool(divisor=divisor), activation)
    counts = tables.window_divisors(geometry, divisor.taps, x.ndim, x.dtype)
    scale = jnp.asarray(geometry.taps, x.dtype) / (counts * divisor.factor)
    return activate(pool(divisor=Divisor(Taps.PADDED)) * scale, activation)


_AS_OPERATOR: dict[Pool, Callable[..., jax.Array]] = {
    primitives.extremum_p: _extremum,
    primitives.sum_p: _sum,
}


def _emit_operator(ctx: Any, eqn: Any) -> None:
    geometry, divisor = eqn.params["geometry"], eqn.params.get("divisor")
    name, axes = "AveragePool" if divisor else "MaxPool", geometry.axes
    attributes: dict[str, Any] = {}
    if geometry.is_global:
        name = f"Global{name}"
    else:
        attributes["kernel_shape"] = [axis.window for axis in axes]
        attributes["strides"] = [axis.stride for axis in axes]
        attributes["pads"] = [a.pad_low for a in axes] + [a.pad_high_with_overhang for a in axes]
        if any(axis.dilation > 1 for axis in axes):  # which older opsets lack
            attributes["dilations"] = [axis.dilation for axis in axes]
        if divisor:
            attributes["count_include_pad"] = int(divisor.taps == Taps.PADDED)
    x, like = (ctx.get_value_for_var(var) for var in (*eqn.invars, *eqn.outvars))
    y = getattr(ctx.builder, name)(x, _outputs=[ctx.fresh_name(name)], **attributes)
    y.type, y.shape = like.type, like.shape
    ctx.bind_value_for_var(eqn.outvars[0], y)
