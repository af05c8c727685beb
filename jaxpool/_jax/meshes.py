"""What an array's type says of the devices that hold it."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax

from jaxpool._jax.tracing import Rule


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
