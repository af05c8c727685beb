"""Every decision of what runs a primitive, each with its reason. `lowering.py` carries them out."""

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxpool import _tuning
from jaxpool._backends import kernels
from jaxpool._backends.choose import Choice, Runner, choose
from jaxpool._backends.site import Site
from jaxpool._backends.xla import fences
from jaxpool._core.sharding import placement
from jaxpool._geometry import Geometry, is_static
from jaxpool._jax import program
from jaxpool._jax.tracing import Rule


class Kernel(NamedTuple):
    """A custom call: to our kernels, or to cuDNN."""

    runner: Runner
    target: str
    call: kernels.CustomCall
    reason: str


class Xla(NamedTuple):
    """`lax` operations."""

    function: Rule  # of the operands
    reason: str


class Rewrite(NamedTuple):
    """Other primitives of ours, each of which then gets a route of its own."""

    function: Rule  # of the operands
    reason: str
    site: Site | None = None  # where to find the operands, if they are not the primitive's own


Route: TypeAlias = Kernel | Xla | Rewrite


def route(primitive: Any, site: Site, backend: str | Choice, params: dict[str, Any]) -> Route:
    """The first row that fits decides. A rewrite may pass on a choice in place of a backend."""

    def rewrite(form: Rule, reason: str, backend: str | Choice = backend) -> Rewrite:
        return Rewrite(functools.partial(form, backend=backend, **params), reason)

    def chosen(can_fuse: bool) -> Choice:
        return backend if isinstance(backend, Choice) else choose(backend, site, can_fuse)

    def staging() -> Choice | None:
        choice = chosen(can_fuse=False) if _can_stage(site) else None
        return choice if choice and choice.runner is Runner.KERNELS else None

    has_modes = primitive.with_modes and site.geometry and site.geometry.has_modes
    if primitive.widened and _is_too_narrow(site):
        form = functools.partial(primitive.widened, primitive)
        return rewrite(form, "its values are too narrow for vectors to keep offsets beside them")
    if primitive.from_bytes and (choice := staging()) and (narrow := _before_widening(site)):
        form = functools.partial(_from_bytes, primitive, dtype=site.results[0].dtype)
        reason = "the kernels widen its bytes as they load them"
        return rewrite(form, reason, choice)._replace(site=narrow)
    if primitive.expand or has_modes:
        if primitive.staged and (choice := staging()):
            return rewrite(primitive.staged, "the kernels transform it as they load it", choice)
        if primitive.expand:
            return rewrite(primitive.expand, "it is composed from plain pools here")
        form = functools.partial(primitive.with_modes, primitive)
        return rewrite(form, "nothing here applies padding modes as it loads")
    if primitive.per_shard and any(map(placement.is_split, site.operands)):
        form = functools.partial(primitive.per_shard, primitive)
        return rewrite(form, "an Explicit mesh splits it, so each device pools its own part")

    choice = chosen(primitive.fuses)
    if choice.first_pooled_axis is not None:
        form = functools.partial(_with_axes_moved, primitive, choice.first_pooled_axis)
        return rewrite(form, "its axes move", choice._replace(first_pooled_axis=None))
    if choice.runner is not Runner.XLA:
        return Kernel(choice.runner, primitive.name, primitive.call(**params), choice.reason)

    form = functools.partial(primitive.xla, **params, style=choice.style)
    return Xla(functools.partial(fences.fenced, form, site.geometry, choice.style), choice.reason)


def _is_too_narrow(site: Site) -> bool:
    value_bytes, offset_bytes = (x.dtype.itemsize for x in site.results)
    narrowest = 2 if site.platforms == ("cpu",) else 4  # the CPU's kernels widen as they load
    return offset_bytes == 4 and value_bytes < narrowest


def _can_stage(site: Site) -> bool:
    """Whether the CPU's kernels could apply the mask and the modes themselves."""
    assert site.geometry
    return site.platforms == ("cpu",) and all(
        is_static(axis.size, axis.extent)
        and axis.size >= (axis.extent if axis.has_mode else 1)
        and not placement.mesh_axes(site.operands[0].sharding, dim)
        for dim, axis in site.geometry.by_dim
    )


def _before_widening(site: Site) -> Site | None:
    """The bytes that the operand was widened from, if the CPU's kernels can spare XLA that copy."""
    x, geometry = site.operands[0], site.geometry
    if x.dtype.name not in ("float32", "int32"):
        return None
    assert geometry
    axis, line = geometry.axes[0], math.prod(x.shape[geometry.dims[0] + 1 :])
    # See `StagedPlan`: a band is four halos tall, and fewer than two bands are one.
    band = 2 * max(axis.extent, axis.stride, 4 * (axis.extent - axis.stride))
    slab = line * (axis.size if axis.adaptive else min(axis.size, band))
    is_large = x.size >= _tuning.MIN_WIDENED_CALL and line * axis.size >= _tuning.MIN_WIDENED_IMAGE
    if not is_large or slab > _tuning.MAX_WIDENED_SLAB:
        return None
    found = program.before_widening(site.ctx, site.values[0])
    return found and Site(found[0], [found[1]], geometry, site.is_dry_run)


def _from_bytes(primitive: Any, x: jax.Array, **params: Any) -> Any:
    return primitive.from_bytes(x.astype(jnp.uint8) if x.dtype == bool else x, **params)


def _with_axes_moved(
    primitive: Any, first: int, *arrays: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """The same call in another layout. XLA's choice of layouts makes both transposes vanish."""
    moved = geometry.starting_at(first)
    arrays = tuple(jnp.moveaxis(x, geometry.dims, moved.dims) for x in arrays)
    results = primitive.bind(*arrays, geometry=moved, **params)
    return jax.tree.map(lambda y: jnp.moveaxis(y, moved.dims, geometry.dims), results)
