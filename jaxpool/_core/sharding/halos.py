"""Pools one device's blocks, where pooled axes are split.

A device borrows from its neighbours what its own results depend on, gradients too. It then pools
with a geometry of its own (`parts.py`), so every rule holds as on one device.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._backends.xla.reductions import shifted
from jaxpool._core.sharding import parts, positions
from jaxpool._core.sharding.parts import Runs
from jaxpool._geometry import Axis, Geometry, ceil_div
from jaxpool._jax.meshes import Devices


class _Segment(NamedTuple):
    """Rows of the block that lies `hops` after a device's own."""

    hops: int
    rows: range


class Exchange:
    """How each shard comes by the rows that it wants, of an axis of `size`.

    All devices run one program. So for each distance there is one message, as long as the longest
    that any device needs. Laid end to end around a device's own block, the messages are its buffer.
    """

    def __init__(self, size: int, shards: int, wanted: Sequence[Runs]) -> None:
        self.size, self.shards, self.block = size, shards, ceil_div(size, shards)
        self.segments = [list(self._cut(*pair)) for pair in enumerate(wanted)]
        lengths = {0: self.block}
        for hops, rows in itertools.chain(*self.segments):
            lengths[hops] = max(lengths.get(hops, 0), len(rows))
        self.lengths = dict(sorted(lengths.items()))
        self.gathers = sum(lengths.values()) - self.block > shards * self.block

    @property
    def borrowed(self) -> int:
        """How many rows a device receives at most."""
        return (
            self.shards * self.block if self.gathers else sum(self.lengths.values())
        ) - self.block

    def pieces(self, x: jax.Array, dim: int, devices: Devices) -> list[jax.Array]:
        """The buffer of the device that holds the block `x`."""
        if self.gathers:
            return [devices.gathered(x, dim)]

        def message(hops: int, length: int) -> jax.Array:
            starts = {
                (shard + hops) % self.shards: self._start(segment)
                for shard, segments in enumerate(self.segments)
                for segment in segments
                if segment.hops == hops
            }
            rows = lax.dynamic_slice_in_dim(x, devices.own(dim, starts), length, dim)
            return devices.sent(rows, dim, [(i, (i - hops) % self.shards) for i in starts])

        return [message(hops, length) if hops else x for hops, length in self.lengths.items()]

    def in_buffer(self, shard: int) -> Runs:
        """Where the rows that a shard wants lie in its buffer."""
        ends = dict(zip(self.lengths, itertools.accumulate(self.lengths.values()), strict=True))
        runs: list[range] = []
        for segment in self.segments[shard]:
            hops, rows = segment
            if self.gathers:
                origin = (shard + hops) % self.shards * self.block
            else:
                origin = ends[hops] - self.lengths[hops] - self._start(segment)
            start = origin + rows.start
            is_joined = runs and runs[-1].stop == start
            runs.append(range(runs.pop().start if is_joined else start, origin + rows.stop))
        return tuple(runs)

    def _cut(self, shard: int, runs: Runs) -> Iterator[_Segment]:
        for run in runs:
            while run:
                turn, position = divmod(run.start, self.size)
                source, first = divmod(position, self.block)
                count = min(len(run), self.block - first, self.size - position)
                yield _Segment(turn * self.shards + source - shard, range(first, first + count))
                run = run[count:]

    def _start(self, segment: _Segment) -> int:
        """The first row of its message, which has any spare rows on the far side."""
        length = self.lengths[segment.hops]
        if segment.hops < 0:
            return max(segment.rows.stop - length, 0)
        return min(segment.rows.start, self.block - length)


class _Unread(Exchange):
    """For rows on which no result of the shard's own depends. Zeros stand in for them."""

    @property
    def borrowed(self) -> int:
        return super().borrowed if self.gathers else 0

    def pieces(self, x: jax.Array, dim: int, devices: Devices) -> list[jax.Array]:
        if self.gathers:
            return super().pieces(x, dim, devices)
        return [
            jnp.zeros_like(lax.slice_in_dim(x, 0, length, axis=dim)) if hops else x
            for hops, length in self.lengths.items()
        ]


class Split:
    """A pooled dimension that is cut into shards, and what each of them has to do."""

    def __init__(self, dim: int, axis: Axis, shards: int, is_backward: bool) -> None:
        self.dim, self.shards = dim, shards
        size = axis.size if is_backward else axis.out
        self.block = ceil_div(size, shards)
        owned = [range(at, min(at + self.block, size)) for at in range(0, size, self.block)]
        blocks = [parts.block(axis.size, shards, shard) for shard in range(len(owned))]
        self.parts = [
            parts.backward(axis, own) if is_backward else parts.forward(axis, own, block)
            for own, block in zip(owned, blocks, strict=True)
        ]
        self.results = [
            parts.within(part.inputs if is_backward else part.outputs, own)
            for part, own in zip(self.parts, owned, strict=True)
        ]
        inputs = [part.inputs for part in self.parts]
        self.exchanges = {
            "x": Exchange(axis.size, shards, inputs),
            "o": _Unread(axis.size, shards, inputs),
            "y": Exchange(axis.out, shards, [part.outputs for part in self.parts]),
        }

    def cases(self, sides: Sequence[str]) -> list[list[int]]:
        """The shards that can run the same code, for operands of those `sides`."""
        alike = collections.defaultdict(list)
        for shard, (part, result) in enumerate(zip(self.parts, self.results, strict=True)):
            runs = (_from_zero(self.exchanges[side].in_buffer(shard)) for side in sides)
            alike[part.axis, len(result), *runs].append(shard)
        return list(alike.values())


def pooled(
    pool: Callable[..., Any],
    devices: Devices,
    sides: Sequence[dict[int, str]],
    is_backward: bool,
    gives_indices: bool,
    geometry: Geometry,
    dims: Sequence[int],
    *blocks: jax.Array,
) -> Any:
    """This device's block of `pool(*arrays, geometry=geometry)`, where the pooled `dims` are split.

    `sides` says for each operand and each dimension that splits it, its letter in `Windows`.
    """
    axes = dict(geometry.by_dim)
    splits = [Split(dim, axes[dim], devices.count(dim), is_backward) for dim in dims]

    def buffer(x: jax.Array, side: dict[int, str]) -> Callable[..., jax.Array]:
        """Borrows now. The function takes the rows that the shards of some cases want."""
        own = [split for split in splits if split.dim in side]
        pieces, last = [x], 0
        for split in own:  # one after another, which brings the corners too
            exchange, x = split.exchanges[side[split.dim]], lax.concatenate(pieces, last)
            pieces, last = exchange.pieces(x, split.dim, devices), split.dim

        def take(cases: dict[int, list[int]]) -> jax.Array:
            rest = pieces
            for split in reversed(own):
                exchange = split.exchanges[side[split.dim]]
                runs = {shard: exchange.in_buffer(shard) for shard in cases[split.dim]}
                rest = [_taken(rest, split.dim, runs, devices)]
            return rest[0]

        return take

    buffers = list(map(buffer, blocks, sides))

    def branch(cases: dict[int, list[int]]) -> Any:
        local = geometry
        for split in splits:
            local = local.with_axis(split.dim, split.parts[cases[split.dim][0]].axis)
        results = pool(*(take(cases) for take in buffers), geometry=local)
        if gives_indices:
            corner = {split.dim: _first_input(split, devices) for split in splits}
            results = positions.of_whole(results, local, geometry, corner)
        for split in splits:
            keep = functools.partial(_own_block, split, cases[split.dim], devices)
            results = jax.tree.map(keep, results)
        return results

    every_case, number = {}, 0
    for split in splits:
        cases = split.cases(sorted({side[split.dim] for side in sides if split.dim in side}))
        numbers = {shard: i for i, shards in enumerate(cases) for shard in shards}
        every_case[split.dim], number = cases, number * len(cases) + devices.own(split.dim, numbers)
    branches = [
        functools.partial(branch, dict(zip(every_case, cases, strict=True)))
        for cases in itertools.product(*every_case.values())
    ]
    return lax.switch(number, branches)


def _first_input(split: Split, devices: Devices) -> Any:
    return devices.own(split.dim, {i: part.inputs[0].start for i, part in enumerate(split.parts)})


def _own_block(split: Split, shards: list[int], devices: Devices, y: jax.Array) -> jax.Array:
    own = _taken([y], split.dim, {shard: (split.results[shard],) for shard in shards}, devices)
    return shifted(own, split.dim, 0, split.block)


def _from_zero(runs: Runs) -> Runs:
    return tuple(range(run.start - runs[0].start, run.stop - runs[0].start) for run in runs)


def _taken(pieces: list[jax.Array], dim: int, runs: dict[int, Runs], devices: Devices) -> jax.Array:
    """This shard's runs of the pieces, laid end to end. Shards differ only in where they begin."""
    start = devices.own(dim, {shard: own[0].start for shard, own in runs.items()})
    pattern, rows = _from_zero(next(iter(runs.values()))), []
    if not isinstance(start, int):
        x = lax.concatenate(pieces, dim)
        rows = [lax.dynamic_slice_in_dim(x, start + run.start, len(run), dim) for run in pattern]
        return lax.concatenate(rows, dim)
    for run in pattern:  # from each piece, which spares a copy of the whole buffer
        low, high = start + run.start, start + run.stop
        for x in pieces:
            if max(low, 0) < min(high, x.shape[dim]):
                rows.append(lax.slice_in_dim(x, max(low, 0), min(high, x.shape[dim]), axis=dim))
            low, high = low - x.shape[dim], high - x.shape[dim]
    return lax.concatenate(rows, dim)
