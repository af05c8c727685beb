"""Every decision of what runs a primitive, each with its reason. `lowering.py` carries them out."""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from jaxpool import _tuning
from jaxpool._backends import kernels
from jaxpool._backends.choose import Choice, Runner, choose, without_kernels
from jaxpool._backends.site import Site, Survey
from jaxpool._backends.xla import fences, selection
from jaxpool._core.sharding import placement, rules
from jaxpool._core.windows import prologues
from jaxpool._geometry import Geometry, is_static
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


class PerDevice(NamedTuple):
    """The same primitive on each device's blocks, where it then gets a route of its own."""

    use: rules.Use
    reason: str
    survey: Survey
    name: str | None = None  # for the compilation cache, if XLA's compiler is to call back


Route: TypeAlias = Kernel | Xla | Rewrite | PerDevice


def route(primitive: Any, site: Site, backend: str | Choice, params: dict[str, Any]) -> Route:
    """The first row that fits decides. A rewrite may pass on a choice in place of a backend."""

    if primitive.is_cpu_only and isinstance(backend, str) and site.platforms != ("cpu",):
        backend = without_kernels(backend, site)

    def rewrite(form: Rule, reason: str, backend: str | Choice = backend) -> Rewrite:
        return Rewrite(functools.partial(form, backend=backend, **params), reason)

    def chosen(can_fuse: bool, site: Site = site) -> Choice:
        return backend if isinstance(backend, Choice) else choose(backend, site, can_fuse)

    if primitive.reselected and (selecting := _reselect(primitive, site, backend)):
        return selecting

    is_auto = site.may_be_partitioned and not site.partitioner_obstacle and _has_elements(site)
    if is_auto or any(map(placement.is_split, site.operands)):
        rule = primitive.per_shard
        if primitive.expand and not (rule and (not is_auto or rule.can_split(site.geometry))):
            return rewrite(primitive.expand, "it is split among devices as the pools it is made of")
        if rule:
            return _per_device(primitive, site, backend, params, is_auto)

    has_modes = primitive.with_modes and site.geometry and site.geometry.has_modes
    if primitive.widened and _has_short_integers(site) and _can_transform(site):
        wide = [y.update(dtype=np.dtype(np.int32)) for y in site.results]
        choice = chosen(False, dataclasses.replace(site, ctx=site.ctx.replace(avals_out=wide)))
        if choice.runner is Runner.KERNELS and not params["activation"]:
            form = functools.partial(primitive.transformed, dtype=site.results[0].dtype)
            return rewrite(form, "the CPU's kernels compare 16-bit integers as they are", choice)
    if has_modes and primitive.is_cpu_only:
        has_modes = chosen(can_fuse=False).runner is Runner.XLA
    if primitive.widened and _is_too_narrow(site):
        form = functools.partial(primitive.widened, primitive)
        return rewrite(form, "its values are too narrow for the kernels here")
    if primitive.transformed and _can_transform(site):
        form = functools.partial(primitive.transformed, dtype=site.results[0].dtype)
        is_plain = not (primitive.expand or has_modes)
        is_worth = primitive.reach and not (is_plain and _is_small(site))
        if is_worth and (through := prologues.read_through(site, primitive.reach, form)):
            choice = chosen(is_plain and primitive.fuses, through.site)
            if choice.runner is Runner.KERNELS:
                reason = "the kernels take over the elementwise operations before it"
                return rewrite(through.rule, reason, choice)._replace(site=through.site)
        if not is_plain and (choice := chosen(can_fuse=False)).runner is Runner.KERNELS:
            return rewrite(form, "the kernels transform it as they load and store", choice)
    if primitive.expand:
        return rewrite(primitive.expand, "it is composed from plain pools here")
    if has_modes:
        form = functools.partial(primitive.with_modes, primitive)
        return rewrite(form, "nothing here applies padding modes as it loads")

    choice = chosen(primitive.fuses)
    if choice.first_pooled_axis is not None:
        form = functools.partial(_with_axes_moved, primitive, choice.first_pooled_axis)
        return rewrite(form, "its axes move", choice._replace(first_pooled_axis=None))
    if choice.runner is not Runner.XLA:
        return Kernel(choice.runner, primitive.name, primitive.call(**params), choice.reason)

    form = functools.partial(primitive.xla, **params, style=choice.style)
    if primitive.adds and site.is_global_gradient:  # it neither reduces nor pads
        return Xla(form, choice.reason)
    return Xla(functools.partial(fences.fenced, form, site.geometry, choice.style), choice.reason)


def _reselect(primitive: Any, site: Site, backend: str | Choice) -> Rewrite | None:
    """In place of offsets, the input and the result of the pool that found them."""
    origin = site.origins.get(site.values[1])
    if not origin or (origin.name, origin.site.geometry) != (
        "jaxpool_extremum_offsets",
        site.geometry,
    ):
        return None
    if not selection.suits(origin.params["geometry"]):
        return None
    options = {"backend": backend, "may_be_split": site.may_be_partitioned, **origin.params}
    arrays = [site.operands[0], *origin.site.operands, origin.site.results[0]]
    values = [site.values[0], *origin.site.values, origin.results[0]]
    return Rewrite(
        functools.partial(primitive.reselected, **options),
        "a TPU has hardware to find the winners again",
        Site(site.ctx.replace(avals_in=arrays), values, site.geometry, site.is_dry_run),
    )


def _per_device(
    primitive: Any, site: Site, backend: str | Choice, params: dict[str, Any], is_auto: bool
) -> PerDevice:
    use = rules.Use.of(functools.partial(primitive.bind, backend=backend), params, site)
    survey = site.survey if backend == "auto" else Survey()
    x, name = site.operands[0], None
    if is_auto:
        shards = dict.fromkeys(range(x.ndim), site.device_count)
        reason = f"XLA may split it {site.device_count} ways, and a device then receives"
        # All that the routes on each device will rest on.
        choice = backend if isinstance(backend, Choice) else choose(backend, site, primitive.fuses)
        name = repr((jaxpool.__version__, primitive, backend, choice, survey, *use[1:]))
    else:
        shards = {d: n for d in range(x.ndim) if (n := placement.shard_count(x.sharding, d)) > 1}
        reason = "an Explicit mesh splits it, and a device receives"
    # The words take a plan for every axis, and only `explain` reads them.
    moved = rules.received(primitive.per_shard, use, shards) if site.is_dry_run else None
    return PerDevice(use, f"{reason} {moved or 'nothing'}", survey, name)


def _has_elements(site: Site) -> bool:
    return all(x.size for x in (*site.operands, *site.results))


def _has_short_integers(site: Site) -> bool:
    return site.results[0].dtype.name in ("int16", "uint16")


def _is_too_narrow(site: Site) -> bool:
    if len(site.results) == 1:
        return _has_short_integers(site)
    value_bytes, offset_bytes = (x.dtype.itemsize for x in site.results)
    narrowest = 2 if site.platforms == ("cpu",) else 4  # the CPU's kernels widen as they load
    return offset_bytes == 4 and value_bytes < narrowest


def _can_transform(site: Site) -> bool:
    """Only the CPU's kernels have loads and stores."""
    return site.platforms == ("cpu",)


def _is_small(site: Site) -> bool:
    x = site.operands[0]
    return is_static(*x.shape) and x.size < _tuning.MIN_PROLOGUE_ELEMENTS


def _with_axes_moved(
    primitive: Any, first: int, *arrays: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """The same call in another layout. XLA's choice of layouts makes both transposes vanish."""
    moved = geometry.starting_at(first)
    arrays = tuple(jnp.moveaxis(x, geometry.dims, moved.dims) for x in arrays)
    results = primitive.bind(*arrays, geometry=moved, **params)
    return jax.tree.map(lambda y: jnp.moveaxis(y, moved.dims, geometry.dims), results)
