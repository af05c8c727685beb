"""Global pooling of split axes: each device pools its block, and the results are merged.

Each function takes a primitive's `bind`, the `Block` of this device, and the primitive's arguments.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._backends.activation import clamp, has_slope
from jaxpool._backends.xla.reductions import widened, worst
from jaxpool._core.sharding import positions
from jaxpool._geometry import PLAIN_SUM, Axis, Divisor, Geometry, Taps, ceil_div
from jaxpool._jax.meshes import Devices

_Bind = Callable[..., Any]


def suits(geometry: Geometry) -> bool:
    """Whether it pools some axes whole, and leaves the others alone."""
    pooled = [axis for axis in geometry.axes if not axis.is_identity]
    return bool(pooled) and all(axis.is_global for axis in pooled)


class Block:
    """One device's block of the pooled axes."""

    def __init__(self, whole: Geometry, devices: Devices) -> None:
        self.whole, self.devices = whole, devices
        sizes = {dim: ceil_div(axis.size, devices.count(dim)) for dim, axis in whole.by_dim}
        self.dims = [dim for dim, axis in whole.by_dim if axis.out == 1 < devices.count(dim)]
        axes = (Axis.bins(sizes[d], 1 if axis.out == 1 else sizes[d]) for d, axis in whole.by_dim)
        self.geometry = Geometry(whole.dims, tuple(axes))
        self.corner = {dim: devices.shard(dim) * sizes[dim] for dim in self.dims}

    def cleared(self, x: jax.Array, fill: Any) -> jax.Array:
        """`x`, with `fill` wherever the block reaches beyond the array."""
        for dim, axis in self.whole.by_dim:
            if dim in self.dims and axis.size % self.devices.count(dim):
                position = lax.broadcasted_iota(np.int32, x.shape, dim) + self.corner[dim]
                x = jnp.where(position < axis.size, x, np.array(fill, x.dtype))
        return x

    def merged(self, collective: Callable[..., jax.Array], y: jax.Array) -> jax.Array:
        return self.devices.reduced(collective, y, self.dims)

    def offsets(self, offsets: jax.Array, are_own: bool) -> jax.Array:
        """Those of this block as the whole window's, or the other way."""
        old, new = (self.geometry, self.whole) if are_own else (self.whole, self.geometry)
        shifts = [self.corner.get(dim, 0) * (1 if are_own else -1) for dim in old.dims]
        sizes = [[axis.radix for axis in geometry.axes] for geometry in (old, new)]
        return positions.renumbered(offsets, sizes[0], sizes[1], shifts, dtype=new.offset_dtype)

    def fixed(self, divisor: Divisor) -> Divisor:
        """The divisor of the whole window."""
        taps = 1 if divisor.taps == Taps.NONE else self.whole.taps
        return Divisor(factor=divisor.factor * taps)


def extremum(
    bind: _Bind, block: Block, x: jax.Array, *mask: jax.Array, minimum: bool, activation: str | None
) -> Any:
    """With offsets too, if the primitive gives them."""
    x, masks = block.cleared(x, worst(x.dtype, minimum)), [block.cleared(m, 0) for m in mask]
    results = bind(x, *masks, geometry=block.geometry, minimum=minimum, activation=None)
    y, *offsets = jax.tree.leaves(results)
    y, is_winner = _best(block, y, minimum)
    if not offsets:
        return clamp(y, activation)
    own = block.offsets(offsets[0], are_own=True)
    first = block.merged(lax.pmin, jnp.where(is_winner, own, ~jnp.zeros_like(own)))
    if activation:
        first = jnp.where(has_slope(y, activation), first, ~jnp.zeros_like(first))
    return [clamp(y, activation), first]


def _best(block: Block, y: jax.Array, minimum: bool) -> tuple[jax.Array, jax.Array]:
    """The best of all devices' `y`, and whether this one's ties with it.

    A maximum of floats across devices may drop NaN, so they travel as integers of the same order.
    """
    collective = lax.pmin if minimum else lax.pmax
    if not jnp.issubdtype(y.dtype, jnp.floating):
        best = block.merged(collective, y)
        return best, y == best
    floats = y if y.dtype.itemsize > 1 else y.astype(np.float32)
    limits = np.iinfo(f"int{8 * floats.dtype.itemsize}")

    def ordered(bits: jax.Array) -> jax.Array:  # and back again
        return jnp.where(bits < 0, bits ^ limits.max, bits)

    nan = np.array(limits.min if minimum else limits.max, limits.dtype)
    own = jnp.where(y != y, nan, ordered(lax.bitcast_convert_type(floats, limits.dtype)))
    best = block.merged(collective, own)
    are_zeros = (ordered(own) | ordered(best)) & limits.max == 0
    merged = lax.bitcast_convert_type(ordered(best), floats.dtype).astype(y.dtype)
    return merged, (own == best) | are_zeros


def gather(bind: _Bind, block: Block, x: jax.Array, offsets: jax.Array) -> jax.Array:
    y = bind(x, block.offsets(offsets, are_own=False), geometry=block.geometry)
    return block.merged(lax.psum, widened(y)).astype(y.dtype)


def scatter(bind: _Bind, block: Block, dy: jax.Array, offsets: jax.Array) -> jax.Array:
    return bind(dy, block.offsets(offsets, are_own=False), geometry=block.geometry)


def windowed_sum(
    bind: _Bind, block: Block, x: jax.Array, *masked: jax.Array, divisor: Divisor, **params: Any
) -> jax.Array:
    """`masked` is a mask, and perhaps its divisors. The result is rounded once."""
    wide = widened(block.cleared(x, 0))
    plain = dict.fromkeys(params)  # no activation
    sums = bind(wide, *masked[:1], geometry=block.geometry, divisor=PLAIN_SUM, **plain)
    sums = block.merged(lax.psum, sums)
    # The division is the primitive's own, over windows of one element.
    single = Geometry(block.whole.dims, tuple(Axis(a.out, a.out) for a in block.geometry.axes))
    valid = [jnp.ones(single.in_shape(mask.shape), mask.dtype) for mask in masked[:1]]
    y = bind(sums, *valid, *masked[1:], geometry=single, divisor=block.fixed(divisor), **plain)
    return clamp(y.astype(x.dtype), params.get("activation"))


def spread(bind: _Bind, block: Block, *operands: jax.Array, divisor: Divisor) -> jax.Array:
    return bind(*operands, geometry=block.geometry, divisor=block.fixed(divisor))
