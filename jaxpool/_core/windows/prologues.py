"""Which prologues the CPU's kernels read through, and the operands that they take for one."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool import _tuning
from jaxpool._backends.site import Site
from jaxpool._geometry import Geometry, Shape, is_static
from jaxpool._jax import prologue
from jaxpool._jax.prologue import Step
from jaxpool._jax.tracing import Rule

# What a primitive's load can take over: casts that are exact, or any steps.
Reach: TypeAlias = Literal["widening", "steps"]

# As in `ffi/common/transforms.h`.
_CODES = "add", "mul", "max", "min", "bfloat16", "float16"
_MAX_CODES = 12


class Through(NamedTuple):
    """A rule of `transforms.py` that starts from the source of a prologue, and its operands."""

    rule: Rule
    site: Site
    is_product: bool  # whether it only multiplies


def read_through(site: Site, reach: Reach, rule: Rule) -> Through | None:
    """In place of that rule, if the first operand has a prologue that suits."""
    x, geometry = site.operands[0], site.geometry
    assert geometry
    if not is_static(*x.shape):
        return None
    takes_steps = reach == "steps" and not (site.may_be_partitioned or site.is_exported)

    def accepts(steps: list[Step]) -> bool:
        if not (codes := _codes(steps)):
            return True
        shape = _term_shape(x.shape, geometry, steps)
        # Terms that differ among a few channels would leave most of each vector empty.
        fills_vectors = math.prod(shape) == 1 or not (
            1 < math.prod(x.shape[geometry.dims[-1] + 1 :]) < _tuning.MIN_PROLOGUE_CHANNELS
        )
        are_few = len(codes) * math.prod(shape) <= x.size * _tuning.MAX_TERM_SHARE
        return takes_steps and len(codes) <= _MAX_CODES and fills_vectors and are_few

    if not (found := prologue.find(site.values[0], accepts)):
        return None
    source, *terms = found.types
    ctx = site.ctx.replace(avals_in=[source, *site.operands[1:], *terms])
    values = [found.values[0], *site.values[1:], *found.values[1:]]
    before = Site(ctx, values, geometry, site.is_dry_run)
    # XLA would take the steps at no cost, in the loop that it needs for the source anyway.
    if source.dtype.itemsize >= x.dtype.itemsize and before.survey.follows_elementwise:
        return None
    form = functools.partial(_apply, rule, found.steps, len(site.values))
    return Through(form, before, [step.name for step in found.steps] == ["mul"])


def _codes(steps: Sequence[Step]) -> list[tuple[str, Step | None]]:
    """What the kernels do, each with the step whose term it takes. They compute in float32."""
    codes: list[tuple[str, Step | None]] = []
    for step in steps:
        if step.name != "cast":
            codes.append(("add" if step.name == "sub" else step.name, step))
        if step.dtype.itemsize < 4 and step.name not in ("max", "min"):
            codes.append((step.dtype.name, None))
    return codes


def _term_shape(shape: Shape, geometry: Geometry, steps: Sequence[Step]) -> Shape:
    """It spans each of the pooled axes, the channels and the last of the batch, if terms vary."""
    shapes = (step.term.aval.shape for step in steps if step.term is not None)
    joint = np.broadcast_shapes((1,) * len(shape), *shapes)
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    repeated = next((dim for dim in range(first) if joint[dim] > 1), first)
    parts = slice(repeated), slice(repeated, first), slice(first, stop), slice(stop, None)
    return tuple(n for p in parts for n in (joint if math.prod(joint[p]) == 1 else shape)[p])


def _apply(rule: Rule, steps: Sequence[Step], count: int, *arrays: jax.Array, **params: Any) -> Any:
    """The first `count` arrays are the rule's operands, and the others are the traced terms."""
    operands, traced = arrays[:count], iter(arrays[count:])
    if not (codes := _codes(steps)):
        return rule(*operands, **params)
    shape = _term_shape(operands[0].shape, params["geometry"], steps)

    def term(step: Step | None) -> jax.Array:
        if step is None:
            return jnp.zeros(shape, np.float32)
        given = next(traced) if prologue.is_traced(step) else jnp.asarray(step.term.val)
        wide = jnp.broadcast_to(given.astype(step.dtype).astype(np.float32), shape)
        return -wide if step.name == "sub" else wide

    terms = jnp.stack([term(step) for _, step in codes])
    return rule(*operands, terms=terms, steps=tuple(_CODES.index(c) for c, _ in codes), **params)
