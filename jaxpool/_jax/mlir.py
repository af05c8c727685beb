"""Lowering rules: where an operation is going to run, and how to emit a custom call."""

import inspect
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import jax
import jaxlib.version
from jax._src import config
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jaxpool._jax.tracing import Rule

Context: TypeAlias = mlir.LoweringRuleContext

# Whether XLA still has the faults that `_backends/xla/fences.py` describes.
NEEDS_FENCES = jaxlib.version.__version_info__ < (0, 12, 2)


def register_lowering(primitive: Primitive, rule: Rule) -> None:
    """Uncached, since a cached rule sees only placeholders for its operands, not their makers.

    JAX calls that flag temporary. Without it, the survey finds no neighbours.
    One rule serves all platforms: JAX 0.10 cannot export uncached rules that differ among them.
    """
    has_flag = "cacheable" in inspect.signature(mlir.register_lowering).parameters
    flags: dict[str, Any] = {"cacheable": False} if has_flag else {}
    mlir.register_lowering(primitive, rule, **flags)


def lower_traced(
    function: Rule, ctx: Context, operands: Sequence[ir.Value], multiple_results: bool
) -> Any:
    """The user's strictness is about the user's code, and a lowering is no part of that."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return mlir.lower_fun(function, multiple_results)(ctx, *operands)


def without_varying_axes(ctx: Context) -> Context:
    """For a `shard_map` that does not track them. Its operands would keep those of an outer one,
    and all that is computed from them would not.
    """
    arrays: Sequence[Any] = ctx.avals_in
    plain = [jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in arrays]
    return ctx.replace(avals_in=plain)


def notes(ctx: Context) -> dict[Any, Any]:
    """For a rule to tell later ones something. They last as long as the lowering does."""
    return getattr(ctx.module_context, "cached_primitive_lowerings", {}).setdefault("jaxpool", {})


def is_exporting(ctx: Context) -> bool:
    return ctx.module_context.lowering_parameters.for_export


def may_be_partitioned(ctx: Context) -> bool:
    """Whether XLA may split the operation among devices, in a way that no type shows."""
    context: Any = ctx.module_context.axis_context
    arrays: Sequence[Any] = ctx.avals_in
    mesh = next((x.sharding.mesh for x in arrays if not x.sharding.mesh.empty), None)
    if hasattr(context, "manual_axes"):  # in a `shard_map`
        names = mesh.auto_axes if mesh else context.mesh.auto_axes
        return any(context.mesh.shape[name] > 1 for name in set(names) - context.manual_axes)
    is_auto = mesh is None or any(mesh.shape[name] > 1 for name in mesh.auto_axes)
    return is_auto and getattr(context, "num_devices", None) != 1


def device_count(ctx: Context) -> int:
    """Of the whole program, outside any `shard_map`."""
    return getattr(ctx.module_context.axis_context, "num_devices", 1)


def compute_type() -> str:
    """What `compute_on` was given for the operation that is being lowered, or "device"."""
    return config.compute_on_context_manager.value or "device"


def platforms(ctx: Context) -> tuple[str, ...]:
    """Where the operation may run. Only an exported module has more than one."""
    if compute_type() == "device_host":
        return ("cpu",)
    return tuple(ctx.platforms or ctx.module_context.platforms)


def is_offloaded(ctx: Context) -> bool:
    """Whether the operation runs on the host of a program that is for another platform."""
    return platforms(ctx) == ("cpu",) and "cpu" not in ctx.module_context.platforms


def scope(ctx: Context) -> str:
    """The names of the scopes and transformations that the operation was traced in."""
    return re.sub(r"^jit\([^()]*\)/?", "", str(ctx.name_stack))


def gpu(ctx: Context) -> Any:
    """A GPU that the program is being compiled for, or None if it is lowered without one."""
    backend: Any = ctx.module_context.backend
    devices = [*backend.local_devices(), *backend.devices()] if backend else []
    return next((device for device in devices if device.platform == "gpu"), None)


def barriers(values: Sequence[ir.Value]) -> list[ir.Value]:
    """One each. XLA logs a warning about a custom call whose results all go into one."""
    if compute_type().startswith("gpu_stream:") and jax.__version_info__ >= (0, 12):
        return list(values)  # it cannot compile one there, so only the handlers' checks remain
    return [stablehlo.OptimizationBarrierOp([value]).results[0] for value in values]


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
    batch, arrays = avals[0].shape[:batch_rank], [*avals, *ctx.avals_out]
    shared = [range(batch_rank * (x.shape[:batch_rank] == batch)) for x in arrays]  # not scratch
    partitioning = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": shardy_rule(ctx, shared),
    }
    return jax.ffi.ffi_lowering(target, extra_attributes=partitioning)(ctx, *operands, **attributes)


def _shardy_factor(number: int) -> str:
    return "ijklmnopqrstuvwxyz"[number] if number < 18 else f"z_{number - 17}"


def shardy_rule(ctx: Context, shared: Sequence[Collection[int]]) -> ir.Attribute:
    """That the operands and the results are split alike along their `shared` dimensions.

    As for `reduce_window`, a factor stands for a dimension even where its sizes differ.
    """
    arrays: list[Any] = [*ctx.avals_in, *ctx.avals_out]
    sizes: dict[Any, set[int]] = {}
    factors = [
        [dim if dim in dims else (i, dim) for dim in range(x.ndim)]
        for i, (x, dims) in enumerate(zip(arrays, shared, strict=True))
    ]
    for x, own in zip(arrays, factors, strict=True):
        for factor, size in zip(own, x.shape, strict=True):
            sizes.setdefault(factor, set()).add(size)
    names = {factor: _shardy_factor(number) for number, factor in enumerate(sizes)}
    spelled = ["[" + ", ".join(map(names.__getitem__, own)) + "]" for own in factors]
    count = len(ctx.avals_in)
    mapping = f"({', '.join(spelled[:count])})->({', '.join(spelled[count:])})"
    listed = ", ".join(f"{names[factor]}={max(each)}" for factor, each in sizes.items())
    resized = ", ".join(names[factor] for factor, each in sizes.items() if len(each) > 1)
    kinds = f" permutation={{{resized}}}" if resized else ""
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{listed}}}{kinds}, custom>")
