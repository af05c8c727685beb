"""Lp norms, composed from sums, with no branch: their time does not depend on the data.

The powers of a float span more than its range. So for a small `p`, elements are sorted into a few
*tiers* of magnitude, each with a scale and a sum of its own, as in Blue's algorithm for the
Euclidean norm. A large `p` would need too many tiers. There, each partial sum carries its own
scale, and long windows are put together from short ones.
"""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool import _tuning
from jaxpool._backends.xla.reductions import accumulator_dtype, widened
from jaxpool._core.entry import Request
from jaxpool._core.sharding import placement
from jaxpool._core.windows import maps, masks, pools, scaled_sums
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import Axis, Geometry, Shape, resized

_MAX_KERNEL_EXPONENT = 6  # see `ffi/common/transforms.h`


def norms(request: Request, x: jax.Array, mask: jax.Array | None, p: float) -> jax.Array:
    """Each window's norm, promoted as by `jnp.mean`."""
    if jnp.iscomplexobj(x):  # masked first, or a masked NaN would have a gradient
        x = jnp.abs(x if mask is None else masks.filled(*placement.with_mask(x, mask)))
    dtype = pools.promoted_dtype(x.dtype, jnp.mean)
    if p != 1 and p <= float(jnp.finfo(accumulator_dtype(dtype)).max):
        powers = _POWERS if p <= _MAX_KERNEL_EXPONENT else _HIGH_POWERS
        return powers.pool(request, x, mask, p=p, given=x.dtype)

    def pool(request: Request, *arrays: jax.Array) -> jax.Array:
        padded, sizes = request.over(request.geometry.padded), magnitude(_terms(request, *arrays))
        if p == 1:
            return pools.windowed_sum(padded, sizes).astype(dtype)
        peaks = pools.extremum(padded, sizes)
        return jnp.where(peaks < 0, 0, peaks).astype(dtype)  # an empty window has none

    return pools.apply_masked(request, pool, x.astype(dtype), mask, is_plain=False)


def _terms(request: Request, x: jax.Array, *mask: jax.Array) -> jax.Array:
    """The input of a composed norm over `geometry.padded`, with 0 for what is masked."""
    # Widened before the padding, so that gradients round once.
    return padding.padded(widened(masks.filled(x, *mask) if mask else x), request.geometry)


def _composed(request: Request, *arrays: jax.Array, **params: Any) -> jax.Array:
    x = _terms(request, *arrays)
    return _method(request, x.dtype, **params).norms(x)


def _tangents(request: Request, *arrays: jax.Array, p: float, given: np.dtype) -> jax.Array:
    """Those of the norms `y` of `x`.

    The scales cancel out of the derivative. Dividing a tangent by one and multiplying it back, as
    the chain rule would, could overflow.
    """
    dx, x, y, *mask = arrays
    dx, x = (_terms(request, array, *mask) for array in (dx, x))
    fixed = lax.stop_gradient(jnp.where(y == 0, 1, y))
    # An element that is in no window gets a cotangent of 0, which NaN or infinity would spoil.
    dy = _method(request, y.dtype, p, given).tangents(jnp.where(jnp.isfinite(x), x, 1), dx, fixed)
    # This factor is 1, but higher derivatives come through it.
    dy *= _about_one(jnp.where(y == 0, 1, y), fixed) ** (1 - p)
    return jnp.where(y == 0, 0, dy)


_POWERS = maps.Map("norm", 1, _composed, _tangents, is_local=True)
_HIGH_POWERS = maps.Map("high_norm", 0, _composed, _tangents)  # which may take `_Doubling`


def magnitude(x: jax.Array) -> jax.Array:
    """`abs`, but with no gradient at 0."""
    return jnp.where(x == 0, 0, jnp.abs(x))


def _power(x: jax.Array, p: float) -> jax.Array:
    """`abs(x) ** p`, with finite derivatives of every order at 0."""
    exponent = int(p) if p.is_integer() and p <= _tuning.MAX_MULTIPLIED_EXPONENT else p
    if isinstance(exponent, int) and exponent % 2 == 0:
        return x**exponent
    base = jnp.abs(jnp.where(x == 0, 1, x))
    return jnp.where(x == 0, 0, jnp.sqrt(base) if p == 0.5 else base**exponent)


def _wide_power(x: jax.Array, q: float) -> tuple[jax.Array, jax.Array]:
    """`sign(x) * abs(x) ** q`, split as in `scaled_sums`, since it may be out of range."""
    factor, exponent = scaled_sums.split(x)
    power = factor if q == 1 else jnp.where(x < 0, -1, 1) * _power(factor, q)
    if q.is_integer():
        return power, exponent * int(q)
    coarse, real = round(q * 256) / 256, exponent.astype(x.dtype)  # their product is exact
    whole = jnp.floor(real * q)
    rest = real * coarse - whole + real * (q - coarse)
    return power * jnp.exp(rest * math.log(2)), whole.astype(np.int32)


def _about_one(x: jax.Array, fixed: jax.Array) -> jax.Array:
    """`x / fixed`, but exactly 1 where they are equal, however the device divides."""
    return 1 + (x - fixed) / fixed


def _method(request: Request, wide: np.dtype, p: float, given: np.dtype) -> "_Tiers | _Doubling":
    """For values of the dtype `given`, which have been widened and padded."""
    request = request.over(request.geometry.padded)
    return _Tiers.of(request, p, given, wide) or _Doubling(request, p)


def padded_shapes(shape: Shape, geometry: Geometry, p: float) -> list[Shape]:
    """The copies of the input that `_Doubling` may make, each with the padding of one axis."""
    lengths = ((dim, axis.size + axis.pad_low + axis.pad_high) for dim, axis in geometry.by_dim)
    may_double = p < math.inf and _tier_count(p, 1) > _tuning.MAX_MAGNITUDE_TIERS
    return [resized(shape, {dim: length}) for dim, length in lengths if may_double]


def _tier_count(p: float, share: float) -> int:
    """For values that span this `share` of the exponents."""
    return math.ceil(1.5 * min(p, 1e9) * share) | 1 if p > 1 else 1


@dataclasses.dataclass(frozen=True)
class _Tiers:
    request: Request
    p: float
    exponents: tuple[int, ...]  # of each tier's scale, ascending, with 0 in the middle
    span: int  # the exponents of the values are within this of 0

    @classmethod
    def of(cls, request: Request, p: float, given: np.dtype, wide: np.dtype) -> "_Tiers | None":
        """Powers may use two thirds of the exponent range, which leaves room for sums."""
        available = jnp.finfo(wide).maxexp
        if jnp.issubdtype(given, jnp.floating):
            needed = min(available, jnp.finfo(given).nmant - jnp.finfo(given).minexp)
        else:
            needed = 8 * given.itemsize
        count = _tier_count(p, needed / available)
        if count > _tuning.MAX_MAGNITUDE_TIERS:
            return None
        steps = range(-(count // 2), count // 2 + 1)
        return cls(request, p, tuple(round(2 * needed * step / count) for step in steps), needed)

    def norms(self, x: jax.Array) -> jax.Array:
        members, scaled = self._sorted(x)
        powers = _power(scaled, self.p)
        sums = [
            pools.windowed_sum(self.request, jnp.where(member, powers, 0)) for member in members
        ]
        # Only a window's highest tier and the one below it can matter. The factor between the two
        # is out of range, so it comes in halves.
        total, scale = sums[0], jnp.asarray(2.0 ** self.exponents[0], x.dtype)
        tiers = itertools.pairwise(zip(self.exponents, sums, strict=True))
        for (low, lower), (high, upper) in tiers:
            half = 2.0 ** ((low - high) * self.p / 2)
            is_occupied = upper != 0
            carried = jnp.where(is_occupied, lower * half, 0) * half
            total = jnp.where(is_occupied, upper + carried, total)
            scale = jnp.where(is_occupied, 2.0**high, scale)
        return _power(total, 1 / self.p) * scale

    def tangents(self, x: jax.Array, dx: jax.Array, y: jax.Array) -> jax.Array:
        """Each window's sum of `sign(x) * abs(x / y) ** (p - 1) * dx`."""
        q = self.p - 1
        params = {"span": math.ceil(self.span * (1 + abs(q))), **self.request._asdict()}
        factors = *_wide_power(x, q), *_wide_power(y, -q)
        return scaled_sums.scaled_sum_p.bind(dx, *factors, spreads=False, **params)

    def _sorted(self, x: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        """Which elements each tier has, and every element over its tier's scale."""
        size = jnp.where(x == 0, 1, jnp.abs(x))
        members = [jnp.ones_like(x, bool)]
        factor = jnp.asarray(2.0 ** -self.exponents[0], x.dtype)
        for low, high in itertools.pairwise(self.exponents):
            # The border leans towards 1, as higher derivatives grow or shrink with the distance.
            border = (low + high) / 2 - math.copysign(high - low, low + high) / 10
            is_below = size < 2.0**border  # and NaN is not
            members[-1:] = [members[-1] & is_below, ~is_below]
            factor = jnp.where(is_below, factor, 2.0**-high)
        return members, x * factor


@dataclasses.dataclass(frozen=True)
class _Doubling:
    request: Request
    p: float

    def norms(self, x: jax.Array) -> jax.Array:
        peaks, sums = self._sums(x, self.p, 1)
        return _power(sums, 1 / self.p) * peaks

    def tangents(self, x: jax.Array, dx: jax.Array, _: jax.Array) -> jax.Array:
        """As for `_Tiers`. The rounding error of a norm is too large to raise to such a power."""
        _, sums = self._sums(lax.stop_gradient(x), self.p, 1)
        _, slopes = self._sums(x, self.p - 1, jnp.where(x < 0, -dx, dx))
        return slopes * _power(sums, 1 / self.p - 1)

    def _sums(self, x: jax.Array, q: float, weights: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Each window's peak, and its sum of `abs(x / peak) ** q * weights`."""
        largest = jnp.finfo(x.dtype).max
        peaks = lax.stop_gradient(jnp.where(jnp.abs(x) < largest, jnp.abs(x), largest))
        ones = _about_one(jnp.abs(x), jnp.where(x == 0, 1, peaks))
        pair = peaks, jnp.where(x == 0, 0, _power(ones, q) * weights)
        for dim, axis in self.request.geometry.by_dim:
            pair = self._along(pair, q, dim, axis)
        return pair

    def _along(self, pair: Any, q: float, dim: int, axis: Axis) -> tuple[jax.Array, jax.Array]:
        def shifted(pair: Any, start: int, count: Any, stride: int = 1) -> Any:
            """Slices, with zeros outside the arrays. As pools, they can be split like one."""
            size = pair[0].shape[dim]
            beyond = start + (count - 1) * stride + 1 - size
            taken = Axis(size, count, stride=stride, pad_low=-start, pad_high=beyond)
            request = self.request.over(Geometry((dim,), (taken,)))
            return [pools.windowed_sum(request, part) for part in pair]

        length = axis.size + axis.pad_low + axis.pad_high
        single = pair = shifted(pair, -axis.pad_low, length)
        taps = 1
        for digit in f"{axis.window:b}"[1:]:
            parts = [pair, shifted(pair, taps * axis.dilation, length)]
            if digit == "1":
                parts.append(shifted(single, 2 * taps * axis.dilation, length))
            pair, taps = _merged(parts, q), 2 * taps + int(digit)
        return shifted(pair, 0, axis.out, axis.stride)


def _merged(parts: list[Any], q: float) -> tuple[jax.Array, jax.Array]:
    """Several pairs of a peak and a sum relative to it, as one."""
    peak = functools.reduce(jnp.maximum, (own for own, _ in parts))
    total = jnp.zeros_like(peak)
    for own, sums in parts:
        is_peak = own == peak
        total += sums * _power(jnp.where(is_peak, 1, own / jnp.where(is_peak, 1, peak)), q)
    return peak, total
