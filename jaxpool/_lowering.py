"""Lowers each primitive to a kernel call on CPU and CUDA, and to `lax` operations elsewhere."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jaxpool import _extension, _per_shard, _sharding, _xla
from jaxpool._arguments import ACTIVATIONS
from jaxpool._geometry import Divisor, Geometry

_PLAIN_SUM = Divisor()


def register(primitive: Primitive) -> None:
    mlir.register_lowering(primitive, functools.partial(_lower, primitive, None))
    for platform in ("cpu", "cuda"):
        rule = functools.partial(_lower, primitive, platform)
        mlir.register_lowering(primitive, rule, platform=platform)


def _lower(
    primitive: Primitive,
    platform: str | None,
    ctx: mlir.LoweringRuleContext,
    *operands: ir.Value,
    geometry: Geometry,
    backend: str,
    **params: Any,
) -> Any:
    operand: Any = ctx.avals_in[0]
    if _sharding.is_split(operand.sharding):
        traced: Callable[..., Any] = functools.partial(_per_shard.run, primitive, backend=backend)
    elif _uses_kernels(ctx, platform, backend):
        return custom_call(ctx, primitive.name, operands, geometry, **_kernel_options(**params))
    else:
        traced = _xla.implementation(primitive.name, on_gpu=platform == "cuda")
    rule = mlir.lower_fun(traced, primitive.multiple_results)
    return rule(ctx, *operands, geometry=geometry, **params)


def _uses_kernels(ctx: mlir.LoweringRuleContext, platform: str | None, backend: str) -> bool:
    exporting = ctx.module_context.lowering_parameters.for_export
    if backend == "xla" or (backend == "auto" and (exporting or platform is None)):
        return False
    if platform is None:
        platforms = ", ".join(ctx.platforms or ctx.module_context.platforms)
        raise ValueError(f"jaxpool: backend='native' runs on cpu and cuda, not on {platforms}")
    if platform == "cuda" and not _extension.cuda:
        if backend == "native":
            raise RuntimeError(f"backend='native' cannot run on a GPU: {_extension.MISSING_CUDA}")
        _warn_of_missing_cuda()
        return False
    return True


@functools.cache
def _warn_of_missing_cuda() -> None:
    warnings.warn(f"Pooling takes the slower XLA path: {_extension.MISSING_CUDA}", stacklevel=1)


def _kernel_options(
    minimum: bool = False, activation: str | None = None, divisor: Divisor = _PLAIN_SUM
) -> dict[str, Any]:
    """The attributes of `ffi/common/binding.h`."""
    return {
        "minimum": minimum,
        "activation": np.int32(ACTIVATIONS.index(activation)),
        "divisor_rule": np.int32(divisor.taps),
        "divisor": np.float64(divisor.factor),
    }


def custom_call(
    ctx: mlir.LoweringRuleContext,
    target: str,
    operands: Sequence[ir.Value],
    geometry: Geometry,
    **options: Any,
) -> Any:
    """A call that XLA can partition along its batch axes."""
    batch_rank = geometry.dims[0]
    partitioning = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": _sharding_rule(batch_rank, ctx.avals_in, ctx.avals_out),
    }
    return jax.ffi.ffi_lowering(target, extra_attributes=partitioning)(
        ctx,
        *operands,
        first_axis=np.int64(batch_rank),
        axes=np.array([axis.fields for axis in geometry.axes], np.int64).ravel(),
        **options,
    )


def _sharding_rule(
    batch_rank: int, operands: Sequence[Any], results: Sequence[Any]
) -> ir.Attribute:
    """Shardy's rule for arrays that share their batch axes, and no other."""
    sizes = list(operands[0].shape[:batch_rank])

    def name(factor: int) -> str:
        return "ijklmnopqrstuvwxyz"[factor] if factor < 18 else f"z_{factor - 17}"

    def factors(aval: ShapedArray) -> str:
        own = range(len(sizes), len(sizes) + aval.ndim - batch_rank)
        sizes.extend(aval.shape[batch_rank:])
        return "[" + ", ".join(map(name, [*range(batch_rank), *own])) + "]"

    mapping = "->".join(f"({', '.join(map(factors, side))})" for side in (operands, results))
    listed = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{listed}}}, custom>")
