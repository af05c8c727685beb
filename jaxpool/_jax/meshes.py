"""What an array's type says of the devices that hold it, and what they send each other."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._jax.tracing import Rule


def partitions(sharding: jax.sharding.NamedSharding) -> tuple[Any, ...]:
    """For each dimension: None, the name of a mesh axis, or a tuple of them."""
    return sharding.spec.partitions


def mesh_axes(sharding: jax.sharding.NamedSharding, dim: int) -> tuple[Hashable, ...]:
    """The mesh axes that split dimension `dim`, major to minor."""
    names = partitions(sharding)[dim]
    return names if isinstance(names, tuple) else () if names is None else (names,)


def left_to_xla(function: Rule, sharding: Any, dims: Sequence[int], whole: Sequence[int]) -> Rule:
    """`function`, with the mesh axes that split `dims` made `Auto` within it.

    Its results get the `sharding`, but are gathered along the dimensions `whole`.
    """
    kept = [None if dim in whole else names for dim, names in enumerate(partitions(sharding))]
    return jax.sharding.auto_axes(
        function,
        axes=tuple(name for dim in dims for name in mesh_axes(sharding, dim)),  # type: ignore[misc]
        out_sharding=sharding.update(spec=sharding.spec.update(partitions=kept)),
    )


def is_unreduced(x: jax.Array) -> bool:
    aval = jax.typeof(x)
    return bool(aval.sharding.spec.unreduced or aval.mat.unreduced)


def varying_axes(x: jax.Array) -> frozenset[Hashable]:
    """The axes of a `shard_map` along which `x` differs from device to device."""
    return jax.typeof(x).mat.varying


def made_varying(x: jax.Array, axes: frozenset[Hashable]) -> jax.Array:
    return jax.lax.pcast(x, tuple(sorted(axes - varying_axes(x), key=str)), to="varying")


class Devices(NamedTuple):
    """The devices that run one function, each on its own blocks."""

    names: tuple[Hashable, ...]  # the mesh axes that number them
    grid: np.ndarray  # their numbers: an axis for each dimension, and a last one for replicas

    def count(self, dim: int) -> int:
        return self.grid.shape[dim]

    def shard(self, dim: int) -> Any:
        """Which block along `dim` this device holds."""
        return self.own(dim, {shard: shard for shard in range(self.count(dim))})

    def own(self, dim: int, values: Mapping[int, int]) -> Any:
        """This device's value, given one for each shard that cares. An int if they are equal."""
        last = values[max(values)]
        if all(value == last for value in values.values()):
            return last
        table = np.full(self.grid.size, last, np.int32)
        for shard, value in values.items():
            table[self.grid.take(shard, dim)] = value
        return lax.dynamic_index_in_dim(
            table, lax.axis_index(self.names), keepdims=False, allow_negative_indices=False
        )

    def sent(self, x: jax.Array, dim: int, pairs: Iterable[tuple[int, int]]) -> jax.Array:
        """The `x` that each pair's first shard sends to its second. The others get zeros."""
        pairs = list(pairs)
        links = [(line[i], line[j]) for line in self._groups([dim]) for i, j in pairs]
        return lax.ppermute(x, self.names, links)

    def gathered(self, x: jax.Array, dim: int) -> jax.Array:
        groups = self._groups([dim])
        return lax.all_gather(x, self.names, axis_index_groups=groups, axis=dim, tiled=True)

    def summed_and_split(self, x: jax.Array, dim: int) -> jax.Array:
        """This device's block of the sum of `x` over the shards of `dim`."""
        filler = [(0, -x.shape[d] % self.count(d) if d == dim else 0) for d in range(x.ndim)]
        return lax.psum_scatter(
            jnp.pad(x, filler),
            self.names,
            scatter_dimension=dim,
            axis_index_groups=self._groups([dim]),
            tiled=True,
        )

    def reduced(
        self, collective: Callable[..., jax.Array], x: jax.Array, dims: Sequence[int]
    ) -> jax.Array:
        """`lax.psum` or its like, over the shards of `dims`."""
        return collective(x, self.names, axis_index_groups=self._groups(dims)) if dims else x

    def _groups(self, dims: Sequence[int]) -> list[list[int]]:
        """Each holds the devices that differ only in their shards of `dims`."""
        lines = np.moveaxis(self.grid, dims, range(-len(dims), 0))
        return lines.reshape(-1, np.prod(lines.shape[-len(dims) :])).tolist()


def explicit_devices(sharding: Any) -> Devices:
    """Those among which an array's type splits it."""
    mesh, names = sharding.mesh, tuple(sharding.mesh.explicit_axes)
    by_dim = [mesh_axes(sharding, dim) for dim in range(len(partitions(sharding)))]
    used = [names.index(name) for each in by_dim for name in each]
    numbers = np.arange(np.prod([mesh.shape[name] for name in names]))
    numbers = numbers.reshape([mesh.shape[name] for name in names])
    counts = [int(np.prod([mesh.shape[name] for name in each])) for each in by_dim]
    return Devices(names, np.moveaxis(numbers, used, range(len(used))).reshape(*counts, -1))


def per_shard(on_device: Rule, *arrays: jax.Array) -> Any:
    """`on_device(devices, *blocks)` on an `Explicit` mesh. Results are split like the first."""
    sharding = jax.typeof(arrays[0]).sharding
    return jax.shard_map(
        lambda *blocks: on_device(explicit_devices(sharding), *blocks),
        mesh=sharding.mesh,
        in_specs=tuple(jax.typeof(x).sharding.spec for x in arrays),
        out_specs=sharding.spec,
        axis_names=set(sharding.mesh.explicit_axes),
        check_vma=False,
    )(*arrays)
