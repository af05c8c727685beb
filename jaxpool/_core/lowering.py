"""Turns a primitive into what the chosen backend runs: a custom call, or `lax` operations."""

import functools
from typing import Any

from jaxpool import _jax
from jaxpool._backends import choose
from jaxpool._backends.choose import Runner, Site
from jaxpool._core import sharding


def lower(
    primitive: Any, platform: str | None, ctx: _jax.Context, *operands: Any, **params: Any
) -> Any:
    """The lowering rule of a `Pool`. `platform` is None on those that have no kernels."""
    backend = params.pop("backend")

    def traced(function: _jax.Rule, **more: Any) -> Any:
        bound = functools.partial(function, **params, **more)
        return _jax.lower_traced(bound, ctx, operands, primitive.multiple_results)

    if primitive.per_shard and any(map(sharding.is_split, ctx.avals_in)):
        return traced(functools.partial(primitive.per_shard, primitive), backend=backend)
    site = Site(
        platform=platform or ", ".join(_jax.platforms(ctx)),
        device=_jax.gpu(ctx),
        is_exported=_jax.is_exporting(ctx),
        values=ctx.avals_out[0],
        geometry=params.get("geometry"),
    )
    if choose.choose(backend, site).runner is Runner.XLA:
        return traced((platform == "cpu" and primitive.xla_on_cpu) or primitive.xla)
    return _jax.custom_call(ctx, primitive.name, operands, *primitive.call(**params))
