"""Runs a primitive shard by shard on an `Explicit` mesh.

Along a split pooled axis, a device borrows a halo from its neighbours and computes all of its own
results from it, gradients too. Each device gets a geometry of its own, with padding only where the
whole array has it, so every rule holds as on one device.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from jaxpool._backends.xla import indexing
from jaxpool._backends.xla.style import Style
from jaxpool._core.sharding import placement
from jaxpool._geometry import Axis, Geometry, ceil_div
from jaxpool._jax import meshes


class _Halo(NamedTuple):
    """How many elements lie before and after a device's own."""

    low: int = 0
    high: int = 0


class _Part(NamedTuple):
    """One device's share of a pooled axis."""

    axis: Axis
    inputs: _Halo = _Halo()
    outputs: _Halo = _Halo()


class _Split(NamedTuple):
    """A pooled dimension, and the mesh axes that split it into `shards`."""

    dim: int
    axis: Axis
    names: tuple[Hashable, ...]
    shards: int


def alone(primitive: Primitive, *arrays: jax.Array, **params: Any) -> Any:
    """For a primitive whose operands are only ever split along their batch and their channels."""
    spec = jax.typeof(arrays[0]).sharding.spec
    return meshes.per_shard(functools.partial(primitive.bind, **params), arrays, spec)


def _splits(x: jax.Array, geometry: Geometry) -> list[_Split]:
    sharding = jax.typeof(x).sharding
    return [
        _Split(dim, axis, placement.mesh_axes(sharding, dim), shards)
        for dim, axis in zip(geometry.dims, geometry.axes, strict=True)
        if (shards := placement.shard_count(sharding, dim)) > 1
    ]


def _run(
    local: Callable[..., Any],
    backward: bool,
    primitive: Primitive,
    *arrays: jax.Array,
    geometry: Geometry,
    **params: Any,
) -> Any:
    """`local` on every device. Going `backward`, the result is shaped like the pool's input."""
    splits = _splits(arrays[0], geometry)
    on_device = functools.partial(local, primitive, backward, splits, geometry, params)
    return meshes.per_shard(on_device, arrays, jax.typeof(arrays[0]).sharding.spec)


def _replaced(geometry: Geometry, splits: Sequence[_Split], axes: Sequence[Axis]) -> Geometry:
    new = {split.dim: axis for split, axis in zip(splits, axes, strict=True)}
    return Geometry(geometry.dims, tuple(map(new.get, geometry.dims, geometry.axes)))


def _part(split: _Split, shard: int, backward: bool) -> _Part:
    axis = split.axis
    size, out = axis.size // split.shards, axis.out // split.shards
    if axis.adaptive:  # no bin crosses a boundary that the input and the output share
        return _Part(dataclasses.replace(axis, size=size, out=out))
    own, own_windows = (range(shard * n, (shard + 1) * n) for n in (size, out))

    first, stop = own_windows.start, own_windows.stop
    if backward:  # every window that holds an element of this shard
        earliest = ceil_div(own.start + axis.pad_low - axis.extent + 1, axis.stride)
        first = max(min(first, earliest), 0)
        stop = min(max(stop, ceil_div(own.stop + axis.pad_low, axis.stride)), axis.out)

    begin = first * axis.stride - axis.pad_low
    end = (stop - 1) * axis.stride - axis.pad_low + axis.extent
    # At least one extent of elements, as fewer would change the base of the offsets.
    low = max(min(own.start, begin, axis.size - axis.extent), 0)
    high = min(max(own.stop, end, axis.extent), axis.size)
    pad_high = min(end, axis.size + axis.pad_high) - high
    return _Part(
        dataclasses.replace(
            axis, size=high - low, out=stop - first, pad_low=low - begin, pad_high=pad_high
        ),
        _Halo(own.start - low, high - own.stop),
        _Halo(own_windows.start - first, stop - own_windows.stop),
    )


def _trim(x: jax.Array, dim: int, low: int, high: int) -> jax.Array:
    return lax.slice_in_dim(x, low, x.shape[dim] - high, axis=dim)


def _shift(x: jax.Array, split: _Split, distance: int) -> jax.Array:
    """The `x` of the shard that lies `distance` before this one, or zeros."""
    # `ppermute` numbers devices in the mesh's order of axes, whatever order they are named in.
    mesh = jax.sharding.get_abstract_mesh()
    names = tuple(name for name in mesh.axis_names if name in split.names)
    devices = np.arange(split.shards).reshape([mesh.shape[name] for name in names])
    order = devices.transpose([names.index(name) for name in split.names]).ravel().tolist()
    sources = range(max(-distance, 0), split.shards - max(distance, 0))
    return lax.ppermute(x, names, [(order[i], order[i + distance]) for i in sources])


def _extend(x: jax.Array, split: _Split, halo: _Halo) -> jax.Array:
    """`x` between its halos, which may span several shards."""
    dim, size = split.dim, x.shape[split.dim]
    before = [
        _shift(_trim(x, dim, max(hops * size - halo.low, 0), 0), split, hops)
        for hops in range(ceil_div(halo.low, size), 0, -1)
    ]
    after = [
        _shift(_trim(x, dim, 0, max(hops * size - halo.high, 0)), split, -hops)
        for hops in range(1, ceil_div(halo.high, size) + 1)
    ]
    return lax.concatenate([*before, x, *after], dim)


def _with_halos(
    primitive: Primitive,
    backward: bool,
    splits: Sequence[_Split],
    geometry: Geometry,
    params: dict[str, Any],
    *blocks: jax.Array,
) -> Any:
    def halos(part: _Part) -> list[_Halo]:
        return [part.outputs if backward or i else part.inputs for i in range(len(blocks))]

    # All devices run one program: each receives the widest halo, and drops what it does not need.
    choices, margins, choice = [], [], jnp.int32(0)
    for split in splits:
        parts = [_part(split, shard, backward) for shard in range(split.shards)]
        widest = [_Halo(*sides) for sides in np.max(list(map(halos, parts)), axis=0).tolist()]
        blocks = tuple(_extend(x, split, halo) for x, halo in zip(blocks, widest, strict=True))
        distinct = list(dict.fromkeys(parts))
        numbers = jnp.array(list(map(distinct.index, parts)), np.int32)
        choice = choice * len(distinct) + numbers[lax.axis_index(split.names)]
        choices.append(distinct)
        margins.append(widest)

    def pool(parts: Sequence[_Part], *operands: jax.Array) -> Any:
        for split, part, widest in zip(splits, parts, margins, strict=True):
            operands = tuple(
                _trim(x, split.dim, has.low - needs.low, has.high - needs.high)
                for x, has, needs in zip(operands, widest, halos(part), strict=True)
            )
        local = _replaced(geometry, splits, [part.axis for part in parts])
        result = primitive.bind(*operands, geometry=local, **params)
        if backward:
            for split, part in zip(splits, parts, strict=True):
                result = _trim(result, split.dim, *part.inputs)
        return result

    branches = [functools.partial(pool, parts) for parts in itertools.product(*choices)]
    return lax.switch(choice, branches, *blocks)


def _by_index(
    primitive: Primitive,
    backward: bool,
    splits: Sequence[_Split],
    geometry: Geometry,
    params: dict[str, Any],
    values: jax.Array,
    indices: jax.Array,
) -> jax.Array:
    """An index may point anywhere, so the pooled side is gathered. The larger side never is."""

    def along_splits(collective: Callable[..., jax.Array], x: jax.Array, keyword: str) -> jax.Array:
        for split in splits:
            x = collective(x, split.names, tiled=True, **{keyword: split.dim})
        return x

    own = [Axis.bins(split.axis.size // split.shards, split.axis.out) for split in splits]
    local = _replaced(geometry, splits, own)
    if splits:
        indices = along_splits(lax.all_gather, indices, "axis")
        indices = _local_indices(indices, splits, geometry, local)
    if backward:
        values = along_splits(lax.all_gather, values, "axis")
        return primitive.bind(values, indices, geometry=local, **params)
    picked = primitive.bind(values, indices, geometry=local, **params)
    return along_splits(lax.psum_scatter, picked, "scatter_dimension")


def _local_indices(
    indices: jax.Array, splits: Sequence[_Split], whole: Geometry, local: Geometry
) -> jax.Array:
    """Positions within this device's block, or -1 for those outside it."""
    shards = {split.dim: lax.axis_index(split.names) for split in splits}
    rest, result, weight, is_inside = indices, jnp.zeros_like(indices), 1, jnp.array(True)
    for dim, axis, own in reversed(list(zip(whole.dims, whole.axes, local.axes, strict=True))):
        rest, position = jnp.divmod(rest, axis.size)
        shard, position = jnp.divmod(position, own.size)
        is_inside &= shard == shards.get(dim, 0)
        result += position * weight
        weight *= own.size
    return jnp.where(is_inside & (rest == 0), result, -1)


with_input_halos = functools.partial(_run, _with_halos, False)
with_output_halos = functools.partial(_run, _with_halos, True)
pick = functools.partial(_run, _by_index, False)
unpool = functools.partial(_run, _by_index, True)


def locate(primitive: Primitive, offsets: jax.Array, *, geometry: Geometry, **params: Any) -> Any:
    if _splits(offsets, geometry):  # elementwise, but in the positions of the whole array
        return indexing.locate(offsets, geometry=geometry, style=Style())
    return with_input_halos(primitive, offsets, geometry=geometry, **params)
