"""Carries out a primitive's route: emits a custom call, or traces a function."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from jaxpool._backends import cuda
from jaxpool._backends.choose import Runner
from jaxpool._backends.site import Origin, Site, on_one_device
from jaxpool._core.route import Kernel, PerDevice, Query, Rewrite, Route, Xla, route
from jaxpool._core.sharding import placement
from jaxpool._jax import meshes, mlir, partitioner

# While it is set, it hears of every route, and the program is not going to run.
listener: contextvars.ContextVar[Callable[[Any, Site, Route], None] | None]
listener = contextvars.ContextVar("listener", default=None)


def lower(primitive: Any, ctx: mlir.Context, *values: Any, backend: Any, **params: Any) -> Any:
    """The lowering rule of a `Pool`."""
    hear = listener.get()
    site = Site(ctx, values, params.get("geometry"), is_dry_run=hear is not None)
    taken = route(Query(primitive, site, backend, params))
    if hear:
        hear(primitive, site, taken)
    results = _emit(primitive, site, taken)
    if primitive.multiple_results and site.platforms == ("tpu",):
        site.origins[results[-1]] = Origin(primitive.name, site, params, results)
    return results


def _emit(primitive: Any, site: Site, taken: Route) -> Any:
    match taken:
        case Kernel(runner, target, call) if "cuda" in site.platforms:
            return cuda.custom_call(site, target, call, is_cudnn=runner is Runner.CUDNN)
        case Kernel(target=target, call=call):
            return mlir.custom_call(site.ctx, target, site.values, *call)
        case PerDevice():
            return _per_device(primitive, site, taken)
        case Rewrite(site=Site() as elsewhere):
            site = elsewhere
        case Rewrite() | Xla():
            pass
    return mlir.lower_traced(taken.function, site.ctx, site.values, primitive.multiple_results)


def _per_device(primitive: Any, site: Site, taken: PerDevice) -> Any:
    rule, use = primitive.per_shard, taken.use
    on_device = functools.partial(rule.on_device, use)
    surroundings = functools.partial(on_one_device, taken.survey)
    if taken.name and not site.is_dry_run:
        return partitioner.call(
            site.ctx, site.values, taken.name, rule.shared(use), on_device, surroundings
        )
    function = functools.partial(meshes.per_shard, on_device)
    if not any(map(placement.is_split, site.operands)):
        function = functools.partial(use.bind, **use.params)  # a dry run does not know the blocks
    ctx = mlir.without_varying_axes(site.ctx)
    with surroundings():
        return mlir.lower_traced(function, ctx, site.values, primitive.multiple_results)
