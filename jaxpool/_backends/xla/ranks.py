"""The elements of given ranks in each window, in `lax`, and their derivatives.

Elements are compared as integer *keys*, which XLA can neither flush to zero nor drop as it may NaN.
A window's winner is named by its tap's row-major number, padding included. All ones is none.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.xla import reductions
from jaxpool._backends.xla.reductions import flat, shifted, spanned, unspanned, widened
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, ceil_div, is_static

ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}  # in the kernels' order


def tap_dtype(geometry: Geometry) -> np.dtype:
    return np.min_scalar_type(geometry.taps)


def _keys(x: jax.Array) -> jax.Array:
    """Integers in the order of `x`, where -0 is 0, and NaN is the least of all."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    bits = lax.bitcast_convert_type(x, np.dtype(f"int{8 * x.dtype.itemsize}"))
    limits = np.iinfo(bits.dtype)
    size = bits & np.array(limits.max, bits.dtype)
    return jnp.where(
        jnp.isnan(x), np.array(limits.min, bits.dtype), jnp.where(bits < 0, -size, size)
    )


def _values(keys: jax.Array, dtype: np.dtype) -> jax.Array:
    if not jnp.issubdtype(dtype, jnp.floating):
        return keys
    sign = np.array(np.iinfo(keys.dtype).min, keys.dtype)
    bits = jnp.where(keys == sign, ~sign, jnp.where(keys < 0, -keys | sign, keys))
    return lax.bitcast_convert_type(bits, dtype)


def _positions(geometry: Geometry, windows: jax.Array, taps: jax.Array) -> jax.Array:
    """The row-major number of a window's tap among the spanned pixels."""
    position, pitch = jnp.int32(0), jnp.int32(1)
    for axis in reversed(geometry.axes):
        windows, window = jnp.divmod(windows, axis.out)
        taps, tap = jnp.divmod(taps, axis.window)
        position = position + (window * axis.stride + tap * axis.dilation) * pitch
        pitch = pitch * axis.span
    return position


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange: a network that sorts any `count` values."""
    top = 1 << max((count - 1).bit_length() - 1, 0)
    for p in (top >> i for i in range(top.bit_length())):
        q, r, d = top, 0, p
        while d:
            yield from ((i, i + d) for i in range(count - d) if i & p == r)
            q, r, d = q // 2, p, q - p


class _Slices:
    """A few taps, each an array of its own, sorted by a network. XLA fuses all of it."""

    def __init__(
        self, keys: Sequence[jax.Array], valid: Sequence[jax.Array], taps: np.ndarray
    ) -> None:
        self.keys, self.valid, self.taps, self.sorted = keys, valid, taps, list(keys)
        for i, j in _exchanges(len(keys)):
            pair = self.sorted[i], self.sorted[j]
            self.sorted[i], self.sorted[j] = lax.min(*pair), lax.max(*pair)
        self.least = self.sorted[0]
        self.count = sum(v.astype(np.int32) for v in valid) if valid else len(keys)

    def at(self, rank: Any) -> jax.Array:
        return lax.select_n(rank, *self.sorted) if self.valid else self.sorted[rank]

    def first(self, key: jax.Array, none: Any) -> jax.Array:
        found = jnp.full_like(key, none, none.dtype)
        for i in reversed(range(len(self.keys))):
            is_equal = (self.keys[i] == key) & (self.valid[i] if self.valid else True)
            found = jnp.where(is_equal, self.taps[i].astype(none.dtype), found)
        return found


class _Gathered:
    """Some windows, with their taps along `dim`. A rank's key is found a bit at a time."""

    def __init__(self, keys: jax.Array, valid: jax.Array | None, taps: jax.Array, dim: int) -> None:
        self.keys, self.valid, self.taps, self.dim = keys, valid, taps, dim
        self.least = keys.min(dim)
        self.count = len(taps) if valid is None else valid.sum(dim, np.int32)

    def at(self, rank: Any) -> jax.Array:
        limits = np.iinfo(self.keys.dtype)

        def raise_if_below(key: jax.Array, step: Any) -> tuple[jax.Array, None]:
            below = (self.keys < jnp.expand_dims(key + step, self.dim)).sum(self.dim, np.int32)
            return jnp.where(below <= rank, key + step, key), None

        steps = (np.uint64(1) << np.arange(limits.bits, dtype=np.uint64)[::-1]).astype(limits.dtype)
        lowest = jnp.full_like(self.least, np.array(limits.min, limits.dtype))
        return lax.scan(raise_if_below, lowest, steps)[0]

    def first(self, key: jax.Array, none: Any) -> jax.Array:
        is_equal = self.keys == jnp.expand_dims(key, self.dim)
        is_equal = is_equal if self.valid is None else is_equal & self.valid
        taps = self.taps.astype(none.dtype).reshape(-1, *[1] * (is_equal.ndim - self.dim - 1))
        return jnp.where(is_equal, taps, none).min(self.dim)


def select(
    x: jax.Array,
    *mask: jax.Array,
    geometry: Geometry,
    q: float,
    roundings: Sequence[str],
    footprint: bytes | None,
    finds_taps: bool,
    **_: Any,
) -> list[jax.Array]:
    """For each rounding of the rank `q * (count - 1)`, the values; and then for each, the taps."""
    keys = _keys(x)
    limits = np.iinfo(keys.dtype)
    absent = np.array(limits.max, keys.dtype)
    keys = spanned(jnp.where(mask[0], keys, absent) if mask else keys, geometry, absent)
    valid = []
    if mask or geometry.is_padded:
        valid = [spanned(mask[0] != 0 if mask else jnp.ones_like(x, bool), geometry)]
    kept = np.frombuffer(footprint, np.uint8) if footprint else np.ones(geometry.taps, bool)
    taps = np.flatnonzero(kept)
    none = np.array(-1).astype(tap_dtype(geometry))

    def results(windows: _Slices | _Gathered) -> list[jax.Array]:
        values, winners = [], []
        for rounding in roundings:
            ranks = ROUNDINGS[rounding](np.arange(-1, len(taps)).clip(0) * q).astype(np.int32)
            key = windows.at(jnp.asarray(ranks)[windows.count] if valid else ranks[-1])
            if jnp.issubdtype(x.dtype, jnp.floating):
                key = jnp.where(
                    windows.least == np.array(limits.min, key.dtype), windows.least, key
                )
            winners += [windows.first(key, none)] if finds_taps else []
            values.append(_values(jnp.where(windows.count > 0, key, 0), x.dtype))
        return values + winners

    if len(taps) <= _tuning.MAX_SORTED_TAPS:
        slices = [
            [reductions.tap(array, geometry, int(n)) for n in taps] for array in (keys, *valid)
        ]
        return results(_Slices(slices[0], slices[1] if valid else [], taps))

    # So many steps that the windows of one are no larger than the input.
    dim, pixels = geometry.dims[0], geometry.out_pixels
    overlap = math.prod(ceil_div(axis.window, axis.stride) for axis in geometry.axes)
    steps = min(overlap, pixels) if is_static(pixels) else overlap
    at_once = ceil_div(pixels, steps)

    def some_windows(step: jax.Array) -> list[jax.Array]:
        numbers = jnp.asarray(taps, np.int32) if footprint else lax.iota(np.int32, len(taps))
        windows = (step * at_once + lax.iota(np.int32, at_once))[:, None]
        positions = _positions(geometry, windows, numbers)
        held = [jnp.take(flat(a, geometry), positions, dim, mode="clip") for a in (keys, *valid)]
        return results(_Gathered(held[0], held[1] if valid else None, numbers, dim + 1))

    def joined(y: jax.Array) -> jax.Array:
        y = lax.collapse(jnp.moveaxis(y, 0, dim), dim, dim + 2)
        return shifted(y, dim, 0, pixels).reshape(geometry.out_shape(x.shape))

    return list(map(joined, lax.map(some_windows, lax.iota(np.int32, steps))))


def _winners(taps: jax.Array, geometry: Geometry) -> jax.Array:
    """Their positions among the spanned pixels, with the pooled axes as one. None lies past all."""
    taps = flat(taps, geometry)
    windows = lax.broadcasted_iota(np.int32, taps.shape, geometry.dims[0])
    positions = _positions(geometry, windows, taps.astype(np.int32))
    return jnp.where(taps < geometry.taps, positions, np.iinfo(np.int32).max)


def take(x: jax.Array, taps: jax.Array, *, geometry: Geometry, **_: Any) -> jax.Array:
    pixels = flat(spanned(x, geometry), geometry)
    at = _winners(taps, geometry)
    y = jnp.take_along_axis(pixels, at, geometry.dims[0], mode="fill", fill_value=0)
    return y.reshape(taps.shape)


def put(dy: jax.Array, taps: jax.Array, *, geometry: Geometry, style: Style) -> jax.Array:
    wide, shape = widened(dy), geometry.spanned_shape(dy.shape)
    zero = np.zeros((), wide.dtype)

    def shares(tap: Any, starts: Sequence[Any] | None = None) -> jax.Array:
        """Those of one tap, `stride` apart; and if its `starts` are given, in their place."""
        edges = [(0, 0, 0)] * dy.ndim
        for i, (dim, axis) in enumerate(geometry.by_dim):
            sides = (starts[i], axis.extent - 1 - starts[i]) if starts else (0, 0)
            edges[dim] = *sides, axis.stride - 1
        return lax.pad(jnp.where(taps == tap, wide, zero), zero, edges)

    def add_tap(dx: jax.Array, tap: jax.Array) -> tuple[jax.Array, None]:
        starts: list[Any] = [np.int32(0)] * dy.ndim
        rest = tap
        for dim, axis in reversed(geometry.by_dim):
            rest, digit = jnp.divmod(rest, axis.window)
            starts[dim] = digit * axis.dilation
        own = shares(tap.astype(taps.dtype))
        return lax.dynamic_update_slice(
            dx, lax.dynamic_slice(dx, starts, own.shape) + own, starts
        ), None

    if geometry.taps <= _tuning.MAX_UNROLLED_TAPS:
        starts = itertools.product(
            *(range(0, axis.extent, axis.dilation) for axis in geometry.axes)
        )
        dx = functools.reduce(lax.add, itertools.starmap(shares, enumerate(starts)))
    elif style.on_cpu or not any(axis.overlaps for axis in geometry.axes):  # so it adds in order
        dx = flat(jnp.zeros_like(wide, shape=shape), geometry)
        at = list(jnp.indices(flat(dy, geometry).shape, sparse=True))
        at[geometry.dims[0]] = _winners(taps, geometry)
        dx = dx.at[tuple(at)].add(flat(wide, geometry), mode="drop").reshape(shape)
    else:
        dx = lax.scan(
            add_tap, jnp.zeros_like(wide, shape=shape), lax.iota(np.int32, geometry.taps)
        )[0]
    return unspanned(dx, geometry).astype(dy.dtype)
