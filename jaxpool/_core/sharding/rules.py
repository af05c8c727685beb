"""How a primitive is split among devices, on any kind of mesh: the values of `Pool.per_shard`."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
from jax import lax

from jaxpool._backends.site import Site
from jaxpool._core.sharding import borders, halos, merges, positions
from jaxpool._geometry import Axis, Geometry, ceil_div
from jaxpool._jax.meshes import Devices
from jaxpool._regions import Regions


class Use(NamedTuple):
    """One use of a primitive, on whole arrays."""

    bind: Callable[..., Any]  # with its backend
    params: dict[str, Any]
    operands: Sequence[tuple[int, ...]]  # their shapes
    results: Sequence[tuple[int, ...]]

    @classmethod
    def of(cls, bind: Callable[..., Any], params: dict[str, Any], site: Site) -> Self:
        return cls(bind, params, [x.shape for x in site.operands], [y.shape for y in site.results])


@dataclasses.dataclass(frozen=True)
class Windows:
    """For a primitive with a geometry. Each device borrows the halo that its results depend on.

    Args:
        sides: Such as "xy->y": a letter for each operand, and one for all results. Along the
            pooled axes an array is like the pool's input "x", or like its output "y", or it is
            whole on every device, "w". An "o" is like "x", but each element of a gradient reads
            only its own. An array may broadcast, and the last operands may be left out.
        merge: From `merges.py`, for global pooling.
        gives_indices: Whether its results are positions within the pooled axes.
    """

    sides: str
    merge: Callable[..., Any] | None = None
    gives_indices: bool = False

    def lacks_merge(self, geometry: Geometry) -> bool:
        """Whether it would gather an axis that the primitives of an expansion could merge."""
        return not self.merge and merges.suits(geometry)

    def shared(self, use: Use) -> list[tuple[int, ...]]:
        """For each operand and each result, the dimensions along which it may be split."""
        geometry, shapes = use.params["geometry"], [*use.operands, *use.results]
        letters = self.sides[: len(use.operands)] + self.sides[-1] * len(use.results)
        lone = [dim for dim, axis in geometry.by_dim if 1 in (axis.size, axis.out)]
        whole = [] if self._merges(geometry) else lone

        def dims(shape: tuple[int, ...], side: str) -> tuple[int, ...]:
            if len(shape) != len(shapes[0]):
                return ()
            excluded = geometry.dims if side == "w" else whole
            return tuple(d for d, size in enumerate(shape) if size != 1 and d not in excluded)

        return list(map(dims, shapes, letters))

    def on_device(self, use: Use, devices: Devices, *blocks: jax.Array) -> Any:
        params = dict(use.params)
        geometry = params.pop("geometry")
        axes = {dim: axis for dim, axis in geometry.by_dim if devices.count(dim) > 1}
        if not axes:
            return use.bind(*blocks, **use.params)
        if self.merge and self._merges(geometry):
            return self.merge(use.bind, merges.Block(geometry, devices), *blocks, **params)
        pool, sides = functools.partial(use.bind, **params), self._sides(use)
        is_backward = self.sides[-1] == "x"
        with_halos = functools.partial(
            halos.pooled, pool, devices, sides, is_backward, self.gives_indices
        )
        if self.gives_indices:
            return with_halos(geometry, list(axes), *blocks)
        ends = {dim: borders.of(axes[dim], devices.count(dim), is_backward) for dim in axes}
        return borders.pooled(with_halos, geometry, ends, sides, *blocks)

    def moves(self, use: Use, dim: int, shards: int) -> str:
        """What a device receives if `shards` of them split that dimension."""
        geometry = use.params["geometry"]
        if not any(dim in dims for dims in self.shared(use)):
            return "nothing" if use.operands[0][dim] == 1 else "the whole axis"
        if dim not in geometry.dims:
            return "nothing"
        axis = dict(geometry.by_dim)[dim]
        if self._merges(geometry):
            is_reduced = axis.out == 1 and self.sides[-1] == "y"
            return "the merged result" if is_reduced else "nothing"
        exchanges = halos.Split(dim, axis, shards, self.sides[-1] == "x").exchanges
        rows = [exchanges[side[dim]].borrowed if dim in side else 0 for side in self._sides(use)]
        counts = [f"a halo of {n} of operand {i}" for i, n in enumerate(rows) if n]
        return " and ".join(counts) or "nothing"

    def _merges(self, geometry: Geometry) -> bool:
        return bool(self.merge) and merges.suits(geometry)

    def _sides(self, use: Use) -> list[dict[int, str]]:
        shared = self.shared(use)[: len(use.operands)]
        return list(map(dict.fromkeys, shared, self.sides))


class Indexed(Windows):
    """An index may point anywhere, so the pooled side is gathered. The larger side never is."""

    def on_device(self, use: Use, devices: Devices, *blocks: jax.Array) -> jax.Array:
        (values, indices), whole = blocks, use.params["geometry"]
        splits = {dim: axis for dim, axis in whole.by_dim if devices.count(dim) > 1}
        if not splits:
            return use.bind(*blocks, **use.params)

        def gathered(y: jax.Array) -> jax.Array:
            for dim, axis in splits.items():
                y = lax.slice_in_dim(devices.gathered(y, dim), 0, axis.out, axis=dim)
            return y

        local, corner = whole, {}
        for dim, axis in splits.items():
            size = ceil_div(axis.size, devices.count(dim))
            local = local.with_axis(dim, Axis.bins(size, axis.out))
            corner[dim] = devices.shard(dim) * size
        indices = positions.of_part(gathered(indices), whole, local, corner)
        if self.sides[-1] == "x":
            return use.bind(gathered(values), indices, geometry=local)
        picked = use.bind(values, indices, geometry=local)
        for dim in splits:
            picked = devices.summed_and_split(picked, dim)
        return picked

    def moves(self, use: Use, dim: int, shards: int) -> str:
        return "all pooled values and indices" if dim in use.params["geometry"].dims else "nothing"


class Boxes:
    """For a primitive on regions. A box may lie anywhere, in any image of its batch."""

    def shared(self, use: Use) -> list[tuple[int, ...]]:
        regions: Regions = use.params["regions"]
        whole = regions.batch_rank, regions.dim, regions.dim + 1
        dims = tuple(dim for dim in range(len(use.results[0])) if dim not in whole)
        batch = dims[: regions.batch_rank]
        return [dims] * (len(use.operands) - 2) + [batch] * 2 + [dims] * len(use.results)

    def on_device(self, use: Use, devices: Devices, *blocks: jax.Array) -> Any:
        return use.bind(*blocks, **use.params)

    def moves(self, use: Use, dim: int, shards: int) -> str:
        return "nothing" if dim in self.shared(use)[0] else "the whole axis"


Rule = Windows | Boxes


def received(rule: Rule, use: Use, shards: dict[int, int]) -> str:
    """In words, what a device receives where each of those dimensions has that many `shards`."""
    dims = collections.defaultdict(list)
    for dim, count in shards.items():
        dims[rule.moves(use, dim, count)].append(str(dim))
    return "; ".join(f"{what} along axis {' or '.join(each)}" for what, each in dims.items())
