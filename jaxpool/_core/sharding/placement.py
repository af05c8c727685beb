"""Readies sharded arrays for the primitives, whose results are sharded like their operands.

Only `Explicit` mesh axes and the varying axes of `shard_map` show in an array's type.
"""

import math
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._geometry import Geometry, is_static
from jaxpool._jax import meshes, tracing
from jaxpool._jax.tracing import Rule


def shard_count(sharding: NamedSharding, dim: int) -> int:
    return math.prod(sharding.mesh.shape[name] for name in meshes.mesh_axes(sharding, dim))


def is_split(aval: Any) -> bool:
    return any(names is not None for names in meshes.partitions(aval.sharding))


def require_summed(function: str, x: jax.Array) -> None:
    if meshes.is_unreduced(x):
        raise ValueError(
            f"{function}: inputs must not be unreduced, got {jax.typeof(x)}; reshard it first"
        )


def with_tangents_alike(x: Any) -> Any:
    """`x`, or a list of arrays, with each tangent that it carries split as its primal is.

    `jvp` lets them differ, but a jitted function is traced as if they did not.
    """
    if not isinstance(x, jax.core.Tracer):
        return list(map(with_tangents_alike, x)) if type(x) is list else x
    for pair in tracing.tangent_pairs(x):
        if len({meshes.partitions(jax.typeof(each).sharding) for each in pair}) > 1:
            split = next(each for each in pair if is_split(jax.typeof(each)))
            typed: Any = jax.typeof(split) if isinstance(split, jax.core.Tracer) else split
            return jax.reshard(x, NamedSharding(typed.sharding.mesh, jax.typeof(x).sharding.spec))
    return x


def alike(y: jax.Array, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both arrays, split and varying in the same way."""
    split = next((aval.sharding for aval in map(jax.typeof, (y, indices)) if is_split(aval)), None)
    varying = meshes.varying_axes(y) | meshes.varying_axes(indices)

    def match(x: jax.Array) -> jax.Array:
        return meshes.made_varying(x if split is None else jax.reshard(x, split), varying)

    return match(y), match(indices)


def with_mask(x: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both arrays, varying alike, and split as `x` is wherever the mask does not broadcast."""
    varying = meshes.varying_axes(x) | meshes.varying_axes(mask)
    split = next((aval.sharding for aval in map(jax.typeof, (x, mask)) if is_split(aval)), None)
    if split is not None:
        pairs = zip(meshes.partitions(jax.typeof(x).sharding), mask.shape, strict=True)
        spec = PartitionSpec(*(None if size == 1 else names for names, size in pairs))
        mask = jax.reshard(mask, NamedSharding(split.mesh, spec))
    return meshes.made_varying(x, varying), meshes.made_varying(mask, varying)


def evenly(pool: Rule, geometry: Geometry, *arrays: jax.Array, is_plain: bool = True) -> Any:
    """`pool(*arrays)`, where the first array may be split in a way that its results cannot be.

    No type shows an uneven split, and XLA makes one only along an `Auto` axis. So the mesh axis
    becomes one for this call, and a result that it does not divide is gathered afterwards. Unless
    the pool `is_plain`, it passes through arrays of other sizes, and any split counts as uneven.
    """
    x = jax.typeof(arrays[0])
    is_forward = x.shape == geometry.in_shape(x.shape)
    uneven, whole = [], []
    for dim, axis in geometry.by_dim:
        shards, size = shard_count(x.sharding, dim), axis.out if is_forward else axis.size
        if shards > 1 and not (is_static(*axis.fields) and axis.size and size % shards == 0):
            whole.append(dim)
        if dim in whole or (shards > 1 and not is_plain):
            uneven.append(dim)
    for dim in whole:
        pool = jax.named_scope(f"result_gathered_along_axis_{dim}")(pool)  # for `explain`
    return (meshes.left_to_xla(pool, x.sharding, uneven, whole) if uneven else pool)(*arrays)
