"""What runs a primitive, and why. `lowering.py` carries it out."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

import jaxpool
from jaxpool._backends import kernels
from jaxpool._backends.choose import Choice, Runner
from jaxpool._backends.site import Site, Survey
from jaxpool._backends.xla import fences
from jaxpool._core.sharding import placement, rules
from jaxpool._geometry import Geometry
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


class Query(NamedTuple):
    """One use of a primitive, which needs a route."""

    primitive: Any
    site: Site
    backend: str | Choice  # a rewrite may pass on its choice
    params: dict[str, Any]

    def choice(self, can_fuse: bool = False, site: Site | None = None) -> Choice:
        if isinstance(self.backend, Choice):
            return self.backend
        return self.primitive.choose(self.backend, site or self.site, can_fuse)

    def rewrite(self, form: Rule, reason: str, choice: Choice | None = None) -> Rewrite:
        backend = choice or self.backend
        return Rewrite(functools.partial(form, backend=backend, **self.params), reason)

    def kernel(self, choice: Choice) -> Kernel:
        call = self.primitive.call(**self.params)
        return Kernel(choice.runner, self.primitive.name, call, choice.reason)


Candidate: TypeAlias = Callable[[Query], Route | None]  # None if it does not apply


def route(query: Query) -> Route:
    """That of the primitive's first candidate that applies, or else the one that always does."""
    primitive, site, _, params = query
    for candidate in primitive.candidates:
        if found := candidate(query):
            return found
    if primitive.expand:
        return query.rewrite(primitive.expand, "it is composed from plain pools here")
    if primitive.with_modes and params["geometry"].has_modes:
        form = functools.partial(primitive.with_modes, primitive)
        return query.rewrite(form, "nothing here applies padding modes as it loads")

    choice = query.choice(primitive.fuses)
    if choice.first_pooled_axis is not None:
        form = functools.partial(_with_axes_moved, primitive, choice.first_pooled_axis)
        return query.rewrite(form, "its axes move", choice._replace(first_pooled_axis=None))
    if choice.runner is not Runner.XLA:
        return query.kernel(choice)
    form = functools.partial(primitive.xla, **params, style=choice.style)
    if primitive.adds and site.fills_tiles and params["geometry"].is_global:  # so it only repeats
        return Xla(form, choice.reason)
    return Xla(functools.partial(fences.fenced, form, site.geometry, choice.style), choice.reason)


def split(query: Query) -> Route | None:
    """The candidate for arrays that are split among devices, or may be."""
    primitive, site, backend, params = query
    rule, has_elements = primitive.per_shard, all(x.size for x in (*site.operands, *site.results))
    is_auto = site.may_be_partitioned and not site.partitioner_obstacle and has_elements
    if not (is_auto or any(map(placement.is_split, site.operands))):
        return None
    if primitive.expand and (not rule or (is_auto and rule.lacks_merge(site.geometry))):
        reason = "it is split among devices as the pools it is made of"
        return query.rewrite(primitive.expand, reason)

    use = rules.Use.of(functools.partial(primitive.bind, backend=backend), params, site)
    survey = site.survey if backend == "auto" else Survey()
    x, name = site.operands[0], None
    if is_auto:
        shards = dict.fromkeys(range(x.ndim), site.device_count)
        reason = f"XLA may split it {site.device_count} ways, and a device then receives"
        # All that the routes on each device will rest on.
        choice = query.choice(primitive.fuses)
        name = repr((jaxpool.__version__, primitive, backend, choice, survey, *use[1:]))
    else:
        shards = {d: n for d in range(x.ndim) if (n := placement.shard_count(x.sharding, d)) > 1}
        reason = "an Explicit mesh splits it, and a device receives"
    # The words take a plan for every axis, and only `explain` reads them.
    moved = rules.received(rule, use, shards) if site.is_dry_run else None
    return PerDevice(use, f"{reason} {moved or 'nothing'}", survey, name)


def _with_axes_moved(
    primitive: Any, first: int, *arrays: jax.Array, geometry: Geometry, **params: Any
) -> Any:
    """The same call in another layout. XLA's choice of layouts makes both transposes vanish."""
    moved = geometry.starting_at(first)
    arrays = tuple(jnp.moveaxis(x, geometry.dims, moved.dims) for x in arrays)
    results = primitive.bind(*arrays, geometry=moved, **params)
    return jax.tree.map(lambda y: jnp.moveaxis(y, moved.dims, geometry.dims), results)
