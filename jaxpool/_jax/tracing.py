"""Tracers, and the rules of derivatives, batching and the other transformations."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental import jet, xla_metadata
from jax.extend import source_info_util
from jax.extend.core import Primitive, jaxprs_in_params
from jax.interpreters import ad, batching, partial_eval, xla

Rule: TypeAlias = Callable[..., Any]

# `jit`, but dissolved into its caller while tracing, so that lowering sees a pool's surroundings.
# Newer releases take `inline=True` to mean after lowering.
inlined_jit: Any = functools.partial(
    jax.jit, inline=jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
)


def never_inlined(function: Rule) -> Rule:
    """`function` as a call that XLA compiles apart, and so fuses with nothing around it."""

    def call(*operands: jax.Array) -> Any:
        with jax.disable_jit(False):
            results, tree = jax.tree.flatten(jax.jit(function)(*operands))
        # The mark goes to the operation that made the value.
        results[0] = xla_metadata.set_xla_metadata(results[0], inlineable="false")
        return jax.tree.unflatten(tree, results)

    return call


def known_scalar(value: Any) -> Any:
    """`value` as a Python number, if it is a scalar that is known while tracing; or else None.

    Under `jit`, even `jnp.float32(0)` and `-jnp.array(jnp.inf)` are tracers.
    """
    if isinstance(value, jax.core.Tracer):
        value = value.full_lower()
    if not isinstance(value, jax.core.Tracer):
        is_number = isinstance(value, int | float | np.generic | np.ndarray | jax.Array)
        return np.asarray(value).item() if is_number and np.ndim(value) == 0 else None
    step = getattr(value, "parent", None)
    if not step or step.effects or len(step.invars) != 1 or step.primitive.multiple_results:
        return None
    if (operand := known_scalar(step.invars[0])) is None:
        return None
    with jax.ensure_compile_time_eval():
        typed = np.asarray(operand, step.invars[0].dtype)
        return known_scalar(step.primitive.bind(typed, **step.params))


def equations(jaxpr: Any) -> Iterator[Any]:
    """All of them, with those of inner functions, loops and branches once for each use."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def traceback() -> Any:
    """In a lowering rule, where the primitive was bound."""
    return source_info_util.current().traceback


def register_eager_call(primitive: Primitive) -> None:
    """As for JAX's own primitives, which `debug_nans` does not try to take apart any further."""
    primitive.def_impl(functools.partial(xla.apply_primitive, primitive))


def register_jvp(primitive: Primitive, rule: Rule) -> None:
    ad.primitive_jvps[primitive] = rule


def register_transpose(primitive: Primitive, rule: Rule) -> None:
    ad.primitive_transposes[primitive] = rule


def register_pruned(primitive: Primitive, pruned: Primitive) -> None:
    """Where only its first result is used, as under `jax.checkpoint`, `pruned` takes its place."""

    def rule(used: list[bool], *others: Any) -> tuple[list[bool], Any]:
        equation = others[-1]  # newer releases pass more before it
        if not any(used[1:]):
            equation = equation.replace(primitive=pruned, outvars=equation.outvars[:1])
        return [any(used)] * len(equation.invars), equation if any(used) else None

    partial_eval.dce_rules[primitive] = rule


def is_zero(tangent: Any) -> bool:
    """Whether a tangent or a cotangent is JAX's symbolic zero."""
    return type(tangent) is ad.Zero


def tangent_pairs(x: Any) -> Iterator[tuple[jax.Array, jax.Array]]:
    """Each primal and tangent within `x`, through any nesting of transformations."""
    if isinstance(x, ad.JVPTracer) and not is_zero(x.tangent):
        yield x.primal, x.tangent
    for name in ("primal", "tangent", "val") if isinstance(x, jax.core.Tracer) else ():
        yield from tangent_pairs(getattr(x, name, None))


def zero_tangent(primal: jax.Array) -> Any:
    return ad.Zero(jax.typeof(primal).to_tangent_aval())


def dense(tangent: Any) -> jax.Array:
    return ad.instantiate_zeros(tangent)


def register_batching(primitive: Primitive, rule: Rule) -> None:
    """`rule(mapped_axis, args, dims, **params)`; `mapped_axis` is only for `mapped_at`."""
    batching.fancy_primitive_batchers[primitive] = rule


def mapped_at(
    dim: int, mapped_axis: Any, args: Sequence[jax.Array], dims: Sequence[int | None]
) -> list[jax.Array]:
    """The arrays, each with the mapped axis at `dim`, and all split alike along it."""
    names = mapped_axis.explicit_mesh_axis

    def broadcast(x: jax.Array) -> jax.Array:
        if names and jax.typeof(x).sharding.mesh.empty:  # JAX would leave the new axis whole
            mesh = next(mesh for a in args if not (mesh := jax.typeof(a).sharding.mesh).empty)
            x = jax.reshard(x, jax.NamedSharding(mesh, jax.P()))
        return batching.broadcast(x, mapped_axis.size, dim, names)

    return [
        broadcast(x) if at is None else jax.numpy.moveaxis(x, at, dim)
        for x, at in zip(args, dims, strict=True)
    ]


def register_taylor_series(primitive: Primitive, rule: Rule) -> None:
    with contextlib.suppress(AttributeError):  # JAX does not promise this table
        jet.jet_rules[primitive] = rule


def taylor_series_of(function: Any) -> Rule:
    """The rule of a primitive that equals `function`. Rules get plain Taylor coefficients."""
    return lambda primals, series, **params: jet.jet(
        functools.partial(function, **params), primals, series, factorial_scaled=False
    )


def taylor_series_of_quadratic(primitive: Primitive) -> Rule:
    """The rule of a primitive whose third derivatives are 0, from its first and second ones."""

    def rule(primals: Any, series: Any, **params: Any) -> Any:
        floats = tuple(x for x in primals if jax.numpy.issubdtype(x.dtype, np.floating))
        terms = list(zip(*series[: len(floats)], strict=True))

        def function(*xs: jax.Array) -> Any:
            return primitive.bind(*xs, *primals[len(xs) :], **params)

        def slope(along: Any, *xs: jax.Array) -> Any:
            return jax.jvp(function, xs, along)[1]

        def coefficient(order: int) -> Any:
            bends = [
                jax.jvp(functools.partial(slope, terms[i]), floats, terms[order - 1 - i])[1]
                for i in range(order)
            ]
            linear = slope(terms[order], *floats)
            return jax.tree.map(lambda first, *bends: first + sum(bends) / 2, linear, *bends)

        by_order = list(map(coefficient, range(len(terms))))
        return function(*floats), jax.tree.map(lambda *each: list(each), *by_order)

    return rule


def register_nan_check(primitive: Primitive) -> None:
    with contextlib.suppress(ImportError, AttributeError):  # nor these
        from jax._src import checkify

        checkify.error_checks[primitive] = functools.partial(checkify.nan_error_check, primitive)
