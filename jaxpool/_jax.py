"""Every use of JAX that is private, experimental, or known to change between releases.

When a new JAX breaks jaxpool, the fix should be here and nowhere else.
"""

import collections
import functools
import math
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax._src import checkify
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

Context: TypeAlias = mlir.LoweringRuleContext
Rule: TypeAlias = Callable[..., Any]

# `jit`, but dissolved into its caller while tracing, so that lowering sees a pool's surroundings.
# Newer releases take `inline=True` to mean after lowering.
inlined_jit: Any = functools.partial(
    jax.jit, inline=jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
)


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


# Derivatives, batching and the other transformations.


def register_derivatives(primitive: Primitive, jvp: Rule, transpose: Rule | None) -> None:
    ad.primitive_jvps[primitive] = jvp
    if transpose:
        ad.primitive_transposes[primitive] = transpose


def is_zero(tangent: Any) -> bool:
    """Whether a tangent or a cotangent is JAX's symbolic zero."""
    return type(tangent) is ad.Zero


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
    jet.jet_rules[primitive] = rule


def taylor_series_of(function: Any) -> Rule:
    """The rule of a primitive that equals `function`. Rules get plain Taylor coefficients."""
    return lambda primals, series, **params: jet.jet(
        functools.partial(function, **params), primals, series, factorial_scaled=False
    )


def is_in_jet(x: object) -> bool:
    """`jet` fails on any function that has a `custom_jvp`."""
    return isinstance(x, jet.JetTracer)


def register_nan_check(primitive: Primitive) -> None:
    checkify.error_checks[primitive] = functools.partial(checkify.nan_error_check, primitive)


# Shardings.


def partitions(sharding: jax.sharding.NamedSharding) -> tuple[Any, ...]:
    """For each dimension: None, the name of a mesh axis, or a tuple of them."""
    return sharding.spec.partitions


def repartitioned(x: jax.Array, new: Sequence[Any]) -> jax.Array:
    sharding = jax.typeof(x).sharding
    return jax.reshard(x, sharding.update(spec=sharding.spec.update(partitions=new)))


def is_unreduced(x: jax.Array) -> bool:
    aval = jax.typeof(x)
    return bool(aval.sharding.spec.unreduced or aval.mat.unreduced)


def varying_axes(x: jax.Array) -> frozenset[Hashable]:
    """The axes of a `shard_map` along which `x` differs from device to device."""
    return jax.typeof(x).mat.varying


def made_varying(x: jax.Array, axes: frozenset[Hashable]) -> jax.Array:
    return jax.lax.pcast(x, tuple(sorted(axes - varying_axes(x), key=str)), to="varying")


def may_be_split_by_xla(x: jax.Array) -> bool:
    return bool(jax.typeof(x).sharding.mesh.auto_axes)


def per_shard(function: Rule, arrays: Sequence[jax.Array], out_specs: Any) -> Any:
    """`function` on each device's blocks of `arrays`, which lie on an `Explicit` mesh."""
    mesh = jax.typeof(arrays[0]).sharding.mesh
    return jax.shard_map(
        function,
        mesh=mesh,
        in_specs=tuple(jax.typeof(x).sharding.spec for x in arrays),
        out_specs=out_specs,
        axis_names=set(mesh.explicit_axes),
        check_vma=False,
    )(*arrays)


# Lowering.


def register_lowering(primitive: Primitive, rule: Rule) -> None:
    """Uncached, since a cached rule sees only placeholders for its operands, not their makers.

    One rule serves all platforms: JAX 0.10 cannot export uncached rules that differ among them.
    """
    mlir.register_lowering(primitive, rule, cacheable=False)


def lower_traced(
    function: Rule, ctx: Context, operands: Sequence[ir.Value], multiple_results: bool
) -> Any:
    return mlir.lower_fun(function, multiple_results)(ctx, *operands)


def is_exporting(ctx: Context) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def platforms(ctx: Context) -> tuple[str, ...]:
    """Where the operation may run. Only an exported module has more than one."""
    if getattr(ctx.jaxpr_eqn_ctx, "compute_type", None) == "device_host":  # until JAX 0.12
        return ("cpu",)
    return tuple(ctx.platforms or ctx.module_context.platforms)


def scope(ctx: Context) -> str:
    """The names of the scopes and transformations that the operation was traced in."""
    return str(ctx.name_stack).removeprefix("jit(<lambda>)").lstrip("/")


def gpu(ctx: Context) -> Any:
    """A GPU that the program is being compiled for, or None if it is lowered without one."""
    backend: Any = ctx.module_context.backend
    devices = [*backend.local_devices(), *backend.devices()] if backend else []
    return next((device for device in devices if device.platform == "gpu"), None)


class Operation(NamedTuple):
    """An operation of the module that is being lowered."""

    name: str  # such as "stablehlo.add"
    operand_shapes: list[tuple[int, ...]]
    element_type: str  # of its result, such as "f32"
    crops: bool  # it is a pad with a negative edge


def upstream(ctx: Context, value: Any, ends: Container[str]) -> Iterator[Operation]:
    """What made `value`, nearest first, through calls and back to the operations in `ends`.

    It follows no operand that is smaller than `value`, such as a bias before its broadcast.
    """
    size = math.prod(_shape(value))
    queue, seen = collections.deque([value]), set()
    while queue:
        value = queue.popleft()
        if value in seen or isinstance(value.owner, ir.Block) or math.prod(_shape(value)) < size:
            continue
        seen.add(value)
        op = value.owner.operation
        if op.name == "func.call":
            callee = ctx.module_context.symbol_table[op.attributes["callee"].value]
            body = callee.regions[0].blocks[0].operations
            queue.append(body[len(body) - 1].operands[ir.OpResult(value).result_number])
        else:
            edges = ("edge_padding_low", "edge_padding_high") if op.name == "stablehlo.pad" else ()
            crops = any(edge < 0 for side in edges for edge in op.attributes[side])
            yield Operation(
                op.name, list(map(_shape, op.operands)), str(value.type.element_type), crops
            )
        if op.name not in ends:
            queue.extend(op.operands)


def before_widening(ctx: Context, value: Any) -> tuple[Context, ir.Value] | None:
    """If the only operand was converted from bytes: the context that has those, and the bytes."""
    if isinstance(value.owner, ir.Block) or value.owner.operation.name != "stablehlo.convert":
        return None
    source = value.owner.operation.operands[0]
    if dtype := {"i1": np.bool_, "i8": np.int8, "ui8": np.uint8}.get(str(source.type.element_type)):
        x: Any = ctx.avals_in[0]
        return ctx.replace(avals_in=[x.update(dtype=np.dtype(dtype), weak_type=False)]), source
    return None


def argument_shapes(ctx: Context) -> list[tuple[int, ...]]:
    """Those of the whole program."""
    main = ctx.module_context.module.body.operations[0]
    return list(map(_shape, main.regions[0].blocks[0].arguments))


def is_nested() -> bool:
    """Whether what is being lowered lies in a loop, a branch or an inner `jit`."""
    parent = ir.InsertionPoint.current.block.owner.operation
    return parent.name != "func.func" or parent.attributes["sym_name"].value != "main"


def _shape(value: ir.Value) -> tuple[int, ...]:
    return tuple(getattr(value.type, "shape", ()))


def custom_call(
    ctx: Context,
    target: str,
    operands: Sequence[ir.Value],
    batch_rank: int,
    attributes: dict[str, Any],
    squeezed: int = 0,
) -> Any:
    """An FFI call that XLA can partition along the `batch_rank` leading axes of its arrays.

    That takes a target registered as batch-partitionable, and both of these attributes.
    """
    avals: list[Any] = list(ctx.avals_in)
    operands = list(operands)
    for i, x in enumerate(avals[:squeezed]):
        shape = x.shape[:batch_rank] + x.shape[batch_rank + 1 :]
        avals[i] = jax.core.ShapedArray(shape, x.dtype)
        element = ir.RankedTensorType(operands[i].type).element_type
        operands[i] = stablehlo.reshape(ir.RankedTensorType.get(shape, element), operands[i])
    ctx = ctx.replace(avals_in=avals)
    partitioning = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": _shardy_rule(batch_rank, ctx.avals_in, ctx.avals_out),
    }
    return jax.ffi.ffi_lowering(target, extra_attributes=partitioning)(ctx, *operands, **attributes)


def _shardy_rule(batch_rank: int, operands: Sequence[Any], results: Sequence[Any]) -> ir.Attribute:
    """The rule for arrays that share their batch axes, and no other."""
    sizes = list(operands[0].shape[:batch_rank])

    def name(factor: int) -> str:
        return "ijklmnopqrstuvwxyz"[factor] if factor < 18 else f"z_{factor - 17}"

    def factors(aval: Any) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - batch_rank)
        sizes.extend(aval.shape[batch_rank:])
        return "[" + ", ".join(map(name, [*range(batch_rank), *own])) + "]"

    mapping = "->".join(f"({', '.join(map(factors, side))})" for side in (operands, results))
    listed = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>")
