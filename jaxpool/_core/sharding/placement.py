"""Readies sharded arrays for the primitives, whose results are sharded like their operands.

Only `Explicit` mesh axes and the varying axes of `shard_map` show in an array's type.
"""

import math
from collections.abc import Hashable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._geometry import Axis, Geometry, is_static
from jaxpool._jax import meshes


def mesh_axes(sharding: NamedSharding, dim: int) -> tuple[Hashable, ...]:
    """The mesh axes that split dimension `dim`, major to minor."""
    names = meshes.partitions(sharding)[dim]
    return names if isinstance(names, tuple) else () if names is None else (names,)


def shard_count(sharding: NamedSharding, dim: int) -> int:
    return math.prod(sharding.mesh.shape[name] for name in mesh_axes(sharding, dim))


def is_split(aval: Any) -> bool:
    return any(names is not None for names in meshes.partitions(aval.sharding))


def require_summed(function: str, x: jax.Array) -> None:
    if meshes.is_unreduced(x):
        raise ValueError(
            f"{function}: inputs must not be unreduced, got {jax.typeof(x)}; reshard it first"
        )


def like(x: jax.Array, model: jax.Array) -> jax.Array:
    """`x`, split as `model` is."""
    own, wanted = (jax.typeof(each).sharding for each in (x, model))
    if meshes.partitions(own) == meshes.partitions(wanted):
        return x
    return jax.reshard(x, own.update(spec=wanted.spec) if wanted.mesh.empty else wanted)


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


def divisible(x: jax.Array, geometry: Geometry) -> jax.Array:
    """`x`, gathered along each pooled axis whose input and output do not both split evenly.

    Halos know nothing of padding modes, so an axis that has one is gathered too.
    """
    sharding = jax.typeof(x).sharding
    partitions = list(meshes.partitions(sharding))
    for dim, axis in zip(geometry.dims, geometry.axes, strict=True):
        shards = shard_count(sharding, dim)
        is_plain = is_static(*axis.fields) and axis.size and not axis.has_mode
        if not is_plain or axis.size % shards or axis.out % shards:
            partitions[dim] = None
    is_unchanged = tuple(partitions) == meshes.partitions(sharding)
    return x if is_unchanged else meshes.repartitioned(x, partitions)


def two_steps(x: jax.Array, geometry: Geometry) -> tuple[Geometry, Geometry] | None:
    """Global pooling of a split axis as two pools: within each shard, then over their results."""
    sharding, axes = jax.typeof(x).sharding, geometry.axes
    if not all(axis.is_global and is_static(axis.size) for axis in axes):
        return None
    # Earlier axes wait for the second step, so that ties still go in row-major order.
    for i in reversed(range(len(axes))):
        shards = shard_count(sharding, geometry.dims[i])
        if 1 < shards < axes[i].size:
            kept = (Axis(axis.size, axis.size) for axis in axes[:i])
            first = (*kept, Axis.bins(axes[i].size, shards), *axes[i + 1 :])
            second = tuple(Axis.bins(axis.out, 1) for axis in first)
            return Geometry(geometry.dims, first), Geometry(geometry.dims, second)
    return None
