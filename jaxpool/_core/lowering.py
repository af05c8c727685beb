"""Turns a primitive into what the chosen backend runs: a custom call, or `lax` operations."""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpool import _jax
from jaxpool._backends import choose, kernels, site
from jaxpool._backends.choose import Choice, Runner
from jaxpool._core import sharding
from jaxpool._geometry import Geometry

# In elements. The kernels widen bytes a slab at a time, and one thread takes a slab, so it must be
# small. For a small call or small images, staging costs more than XLA's copy.
_MAX_WIDENED_SLAB = 1 << 19
_MIN_WIDENED_CALL = 1 << 16
_MIN_WIDENED_IMAGE = 1 << 8


class Lowered(NamedTuple):
    """A primitive as it was lowered, for `explain`."""

    primitive: Any
    ctx: _jax.Context
    params: dict[str, Any]
    choice: Choice


# While it is set, it hears of every choice, and the program is not going to run.
listener: contextvars.ContextVar[Callable[[Lowered], None] | None]
listener = contextvars.ContextVar("listener", default=None)


def lower(primitive: Any, ctx: _jax.Context, *operands: Any, **params: Any) -> Any:
    """The lowering rule of a `Pool`."""
    backend = params.pop("backend")

    def traced(function: _jax.Rule, **more: Any) -> Any:
        bound = functools.partial(function, **params, **more)
        return _jax.lower_traced(bound, ctx, operands, primitive.multiple_results)

    if primitive.widened and _is_too_narrow(ctx):
        return traced(functools.partial(primitive.widened, primitive), backend=backend)
    if primitive.from_bytes and (
        found := _bytes_to_read(ctx, operands, backend, params["geometry"])
    ):
        narrow_ctx, source, choice = found
        y: Any = ctx.avals_out[0]

        def from_bytes(x: jax.Array) -> Any:
            x = x.astype(jnp.uint8) if x.dtype == bool else x
            return primitive.from_bytes(x, dtype=y.dtype, backend=choice, **params)

        return _jax.lower_traced(from_bytes, narrow_ctx, [source], multiple_results=False)
    if primitive.expand or (primitive.with_modes and params["geometry"].has_modes):
        if staging := primitive.staged and _staging(ctx, operands, backend, params["geometry"]):
            return traced(primitive.staged, backend=staging)
        rule = primitive.expand or functools.partial(primitive.with_modes, primitive)
        return traced(rule, backend=backend)
    if primitive.per_shard and any(map(sharding.is_split, ctx.avals_in)):
        return traced(functools.partial(primitive.per_shard, primitive), backend=backend)

    facts = site.survey(ctx, operands, params.get("geometry"), primitive.fuses)
    hear = listener.get()
    is_chosen = isinstance(backend, Choice)  # by the call that moved this one's axes
    choice = backend if is_chosen else choose.choose(backend, facts, is_dry_run=hear is not None)
    if choice.first_pooled_axis is not None:
        moved = functools.partial(_with_axes_moved, primitive, choice.first_pooled_axis)
        return traced(moved, backend=choice._replace(first_pooled_axis=None))
    if hear:
        hear(Lowered(primitive, ctx, params, choice))
    if choice.runner is not Runner.XLA:
        target, call = primitive.name, primitive.call(**params)
        if facts.platforms == ("cuda",):
            arrays: Any = ctx.avals_in, ctx.avals_out
            ins, outs = ([(x.dtype.name, x.shape) for x in side] for side in arrays)
            capability = choose.compute_capability(facts.device)
            target = kernels.cuda_target(target, ins, outs, call.attributes, capability)
        return _jax.custom_call(ctx, target, operands, *call)

    def on_xla(x: jax.Array, *others: jax.Array, **params: Any) -> Any:
        # XLA may merge the crop into our padding, and so bring cropped elements back.
        x = jax.lax.optimization_barrier(x) if facts.may_follow_crop else x
        return primitive.xla(x, *others, **params, style=choice.style)

    return traced(on_xla)


def _is_too_narrow(ctx: _jax.Context) -> bool:
    """Whether the values must be widened first, for vectors to keep an offset beside each."""
    types: Any = ctx.avals_out
    value_bytes, offset_bytes = (x.dtype.itemsize for x in types)
    narrowest = 2 if _jax.platforms(ctx) == ("cpu",) else 4  # the CPU's kernels widen as they load
    return offset_bytes == 4 and value_bytes < narrowest


def _staging(ctx: _jax.Context, operands: Any, backend: Any, geometry: Geometry) -> Choice | None:
    """The choice of the CPU's kernels, if they are to apply the mask and the modes themselves."""
    x: Any = ctx.avals_in[0]
    facts = site.survey(ctx, operands, geometry, has_fusible_form=False)
    if facts.platforms != ("cpu",):
        return None
    choice = backend if isinstance(backend, Choice) else choose.choose(backend, facts)
    can_stage = choice.runner is Runner.KERNELS and all(
        axis.size >= (axis.extent if axis.has_mode else 1)
        and not sharding.mesh_axes(x.sharding, dim)
        for dim, axis in zip(geometry.dims, geometry.axes, strict=True)
    )
    return choice if can_stage else None


def _bytes_to_read(
    ctx: _jax.Context, operands: Any, backend: Any, geometry: Geometry
) -> tuple[_jax.Context, Any, Choice] | None:
    """The bytes that the operand was widened from, if the CPU's kernels can spare XLA that copy."""
    x: Any = ctx.avals_in[0]
    found = x.dtype.name in ("float32", "int32") and _jax.before_widening(ctx, operands[0])
    if not found or not (choice := _staging(ctx, operands, backend, geometry)):
        return None
    axis, line = geometry.axes[0], math.prod(x.shape[geometry.dims[0] + 1 :])
    # See `StagedPlan`: a band is four halos tall, and fewer than two bands are one.
    band = 2 * max(axis.extent, axis.stride, 4 * (axis.extent - axis.stride))
    slab = line * (axis.size if axis.adaptive else min(axis.size, band))
    is_large = x.size >= _MIN_WIDENED_CALL and line * axis.size >= _MIN_WIDENED_IMAGE
    return (*found, choice) if is_large and slab <= _MAX_WIDENED_SLAB else None


def _with_axes_moved(
    primitive: Any, first: int, *arrays: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """The same call in another layout. XLA's choice of layouts makes both transposes vanish."""
    moved = geometry.starting_at(first)
    arrays = tuple(jnp.moveaxis(x, geometry.dims, moved.dims) for x in arrays)
    results = primitive.bind(*arrays, geometry=moved, **params)
    return jax.tree.map(lambda y: jnp.moveaxis(y, moved.dims, geometry.dims), results)
