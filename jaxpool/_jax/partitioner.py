"""A custom call that we split among devices ourselves, once XLA has decided how arrays lie.

This is what `custom_partitioning` does inside. Unlike it, a call needs no devices while it is
lowered, and it is named by what it computes, so the compilation cache hits in every process.
"""

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.mlir import ir, passmanager

from jaxpool._jax.meshes import Devices
from jaxpool._jax.mlir import Context, is_exporting, is_offloaded, platforms, shardy_rule

_TARGET = "jaxpool_partitioned"
_AXIS = "partitions"


class _Pending(NamedTuple):
    """What XLA's compiler comes back for. It may do so later, and on another thread."""

    on_device: Callable[..., Any]
    lowering: Callable[[], Any]
    shared: Sequence[Collection[int]]
    platforms: Sequence[str]
    backend: Any
    has_x64: bool


_pending: dict[bytes, _Pending] = {}


def obstacle(ctx: Context) -> str | None:
    """Why `call` cannot be used here, if it cannot."""
    if not (_IS_REGISTERED and _works()):
        return "this release of JAX lacks the partitioner's interface"
    if getattr(ctx.module_context.axis_context, "manual_axes", ()):
        return "inside a shard_map, the other axes' devices have numbers that only XLA knows"
    if is_exporting(ctx):
        return "an exported module must compile without jaxpool"
    if is_offloaded(ctx) or not set(platforms(ctx)) <= {"cpu", "cuda", "rocm"}:
        return "its compiler may run where it cannot call back"
    return None


def call(
    ctx: Context,
    operands: Sequence[ir.Value],
    name: str,
    shared: Sequence[Collection[int]],
    on_device: Callable[..., Any],
    lowering: Callable[[], Any],
) -> Sequence[ir.Value]:
    """Emits a call that becomes `on_device(devices, *blocks)`.

    Args:
        ctx: The operation's context.
        operands: Its operands.
        name: Text that differs wherever `on_device` does.
        shared: For each operand and each result, the dimensions along which it is split as the
            others are. A dimension that the devices do not divide is filled up with any values.
        on_device: Computes one device's blocks of the results.
        lowering: Makes the context manager that `on_device` is lowered in.
    """
    module, has_x64 = ctx.module_context, bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined]
    key = hashlib.sha256(repr((name, shared, module.platforms, has_x64)).encode()).hexdigest()
    _pending[key.encode()] = _Pending(
        on_device, lowering, shared, module.platforms, module.backend, has_x64
    )
    results: Sequence[Any] = ctx.avals_out
    return mlir.custom_call(
        _TARGET,
        result_types=[
            ir.RankedTensorType.get(y.shape, mlir.dtype_to_ir_type(y.dtype)) for y in results
        ],
        operands=operands,
        backend_config=key,
        extra_attributes={"sdy.sharding_rule": shardy_rule(ctx, shared)},
    ).results


def _whole_along(grid: np.ndarray, kept: Collection[int], rank: int) -> np.ndarray:
    """The grid of devices for an array of `rank` dimensions, which is split along `kept` alone."""
    others = [dim for dim in range(grid.ndim) if dim not in kept]
    shape = [grid.shape[dim] if dim in kept else 1 for dim in range(rank)]
    return np.sort(grid.transpose(*sorted(kept), *others).reshape(*shape, -1), -1)


def _grid(sharding: Any, rank: int) -> np.ndarray:
    if sharding.is_replicated() or not sharding.is_tiled():
        return np.zeros((1,) * (rank + 1), np.int64)
    tiles = sharding.tile_assignment_dimensions()[:rank]
    return np.array(sharding.tile_assignment_devices(), np.int64).reshape(*tiles, -1)


def _sharding(grid: np.ndarray) -> Any:
    if grid.size == grid.shape[-1]:
        return xla_client.HloSharding.replicate()
    if grid.shape[-1] == 1:
        return xla_client.HloSharding.subgroup_with_device_ordering(grid[..., 0].copy(), [])
    replicas = [xla_client.OpSharding.Type.REPLICATED]
    return xla_client.HloSharding.subgroup_with_device_ordering(grid.copy(), replicas)


def _agreed(
    pending: _Pending, shapes: Sequence[Any], given: Sequence[Any]
) -> tuple[np.ndarray, list[Any]]:
    """The grid of the array that is cut into the most blocks, and every array's sharding on it."""
    ranks = [len(shape.dimensions()) for shape in shapes]
    proposals = [
        (_whole_along(_grid(sharding, rank), dims, max(ranks)), math.prod(shape.dimensions()))
        for sharding, shape, rank, dims in zip(given, shapes, ranks, pending.shared, strict=False)
    ]
    grid, _ = max(proposals, key=lambda pair: (pair[0][..., 0].size, pair[1]))
    pairs = zip(pending.shared, ranks, strict=True)
    return grid, [_sharding(_whole_along(grid, dims, rank)) for dims, rank in pairs]


def _shapes(result: Any) -> list[Any]:
    return result.tuple_shapes() if result.is_tuple() else [result]


def _packed(result: Any, shardings: Sequence[Any]) -> Any:
    if result.is_tuple():
        return xla_client.HloSharding.tuple_sharding(result, shardings)
    return shardings[0]


def _partition(
    operands: Sequence[Any], given: Sequence[Any], result: Any, wanted: Any, key: bytes
) -> tuple[bytes, Sequence[Any], Any]:
    pending = _pending[key]
    of_results = wanted.tuple_elements() if result.is_tuple() else [wanted]
    grid, shardings = _agreed(pending, [*operands, *_shapes(result)], [*given, *of_results])
    tiles = [sharding.tile(shape) for sharding, shape in zip(shardings, operands, strict=False)]
    blocks = [jax.ShapeDtypeStruct(tile.dimensions(), tile.numpy_dtype()) for tile in tiles]
    mesh: Any = jax.sharding.AbstractMesh((grid.size,), (_AXIS,))
    with (
        jax.enable_x64(pending.has_x64),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
        core.extend_axis_env_nd(mesh.shape.items()),
        pending.lowering(),
    ):
        local = functools.partial(pending.on_device, Devices((_AXIS,), grid))
        module = mlir.build_mlir_module_helper(
            jax.make_jaxpr(local)(*blocks),
            name="on_device",
            platforms=pending.platforms,
            backend=pending.backend,
            axis_context=sharding_impls.SPMDAxisContext(mesh, frozenset({_AXIS})),
        )
    with module.context:  # its stack frames mean nothing in the program, and XLA warns of each
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
    count = len(operands)
    return mlir.module_to_bytecode(module), shardings[:count], _packed(result, shardings[count:])


def _infer(operands: Sequence[Any], given: Sequence[Any], result: Any, key: bytes) -> Any:
    """Only the partitioner before Shardy asks."""
    _, shardings = _agreed(_pending[key], [*operands, *_shapes(result)], given)
    return _packed(result, shardings[len(operands) :])


@functools.cache
def _works() -> bool:
    """A rehearsal. Once XLA calls back, it is too late to do without a private function."""

    def swap(devices: Devices, x: jax.Array) -> jax.Array:
        return devices.sent(x, 0, [(0, 1), (1, 0)]) + devices.shard(0)

    _pending[b""] = _Pending(swap, contextlib.nullcontext, [(0,)] * 2, ("cpu",), None, False)
    try:
        shape = xla_client.Shape.array_shape(np.dtype(np.int32), (2,))
        split = _sharding(np.arange(4).reshape(2, 2))
        _partition([shape], [split], shape, split, b"")
        return hasattr(mlir, "custom_call")
    except Exception:
        return False


try:
    from jax._src import core, sharding_impls, xla_bridge
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client

    _register = functools.partial(
        xla_client.register_custom_call_partitioner,
        name=_TARGET,
        prop_user_sharding=lambda sharding, *_: sharding,
        partition=_partition,
        infer_sharding_from_operands=_infer,
    )
    _register()
    xla_bridge.register_plugin_callbacks(_register)
    _IS_REGISTERED = True
except Exception:
    _IS_REGISTERED = False
