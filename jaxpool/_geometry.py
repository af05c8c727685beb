"""Where windows lie: the frozen, hashable form of a call's arguments.

`ffi/common/geometry.h` is the same model in C++. Under `jax.export`, sizes may be symbolic.
"""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias, get_args

import jax
import numpy as np
from jax.core import max_dim, min_dim

Size: TypeAlias = Any  # an int or a symbolic dimension
Shape: TypeAlias = tuple[Size, ...]
TapWeights: TypeAlias = tuple[float, ...]  # along one axis
Weights: TypeAlias = tuple[TapWeights, ...]  # for each pooled axis; empty if all are 1

SIZE_LIMIT = 2**31
Mode: TypeAlias = Literal["constant", "wrap", "reflect", "symmetric", "edge"]
PADDING_MODES = get_args(Mode)


def is_static(*sizes: Size) -> bool:
    return not any(map(jax.export.is_symbolic_dim, sizes))


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def resized(shape: Sequence[Size], sizes: Mapping[int, Size]) -> Shape:
    return tuple(sizes.get(dim, size) for dim, size in enumerate(shape))


@dataclasses.dataclass(frozen=True)
class Axis:
    """One pooled axis. The fields before `mode` are also the kernels' `axes` attribute."""

    size: Size
    out: Size
    window: Size = 1  # for an adaptive axis, the longest bin
    stride: Size = 1
    dilation: Size = 1
    pad_low: Size = 0  # negative padding crops
    pad_high: Size = 0
    adaptive: bool = False
    mode: str = "constant"  # any other makes the padding real elements, and no kernel sees it

    @classmethod
    def sliding(
        cls,
        size: Size,
        window: Size,
        stride: Size = 1,
        dilation: Size = 1,
        padding: str | tuple[Size, Size] = (0, 0),
        ceil_mode: bool = False,
        mode: str = "constant",
    ) -> Self:
        """Equal windows `stride` apart. `out` is below 1 if none fits."""
        extent = (window - 1) * dilation + 1
        if padding == "CAUSAL":
            padding = extent - 1, 0
        elif padding in ("CIRCULAR", "REFLECT"):
            padding = (extent - 1) // 2, extent // 2
        elif isinstance(padding, str):
            needed = (ceil_div(size, stride) - 1) * stride + extent - size
            total = 0 if padding == "VALID" else max_dim(needed, 0)
            low = total - total // 2 if padding == "SAME_LOWER" else total // 2
            padding = low, total - low
        low, high = padding
        slack = size + low + high - extent
        out = slack // stride + 1
        if ceil_mode:
            starting_before_end = ceil_div(size + min_dim(high, 0) + low, stride)
            out = max_dim(out, min_dim(ceil_div(slack, stride) + 1, starting_before_end))
        # A symbolic size cannot be checked, so it is bounded, and spelled as `lax` spells it.
        out = out if is_static(out) else max_dim(0, out)
        is_padded = not is_static(low, high) or max(low, high) > 0
        return cls(
            size, out, window, stride, dilation, low, high, mode=mode if is_padded else "constant"
        )

    @classmethod
    def bins(cls, size: Size, out: Size) -> Self:
        """Adaptive bins, as sliding windows wherever they are regular."""
        if out == 1:
            return cls(size, out, size)
        if not is_static(size, out):
            if size == out:
                return cls(size, out)
            return cls(size, out, ceil_div(size, out) + 1, adaptive=True)
        common = math.gcd(size, out)
        longest = ceil_div(out - common + size, out)
        # Bins are regular when `out` divides `size` or leaves 1 over: 13 to 6 is 3 wide, 2 apart.
        if size >= out and size % out <= 1:
            return cls(size, out, longest, size // out)
        return cls(size, out, longest, adaptive=True)

    @property
    def fields(self) -> tuple[Size, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self)[:-1])

    @property
    def has_mode(self) -> bool:
        return self.mode != "constant"

    @property
    def margins(self) -> tuple[Size, Size]:
        """How many real elements the mode adds at each end."""
        return (max_dim(self.pad_low, 0), max_dim(self.pad_high, 0)) if self.has_mode else (0, 0)

    @property
    def padded(self) -> Self:
        """The same windows, over an axis to which the margins have been added."""
        low, high = self.margins
        pads = {"pad_low": self.pad_low - low, "pad_high": self.pad_high - high}
        return dataclasses.replace(self, size=self.size + low + high, mode="constant", **pads)

    @property
    def extent(self) -> Size:
        return (self.window - 1) * self.dilation + 1

    @property
    def end(self) -> Size:
        """One past the last real element."""
        return self.size + min_dim(self.pad_high, 0)

    @property
    def span(self) -> Size:
        """From the start of the first window to the end of the last."""
        return (self.out - 1) * self.stride + self.extent

    @property
    def overhang(self) -> Size:
        """How far the last window reaches past the input. Negative if it stops short."""
        return self.span - self.pad_low - self.size

    @property
    def is_padded(self) -> bool:
        """Whether a window may reach past the elements."""
        edges = self.pad_low, self.span - self.pad_low - self.end
        return not is_static(*edges) or max(edges) > 0

    @property
    def pad_high_with_overhang(self) -> Size:
        """The high padding that gives these windows with no `ceil_mode`."""
        padding = self.pad_low, self.pad_high
        floored = self.sliding(self.size, self.window, self.stride, self.dilation, padding)
        return self.pad_high if floored.out == self.out else max_dim(self.overhang, 0)

    @property
    def overlaps(self) -> bool:
        """Whether neighbouring windows are known to span some of the same elements."""
        return self.out != 1 and is_static(self.extent, self.stride) and self.extent > self.stride

    @property
    def tiles(self) -> bool:
        """Whether each window starts where the one before it ends."""
        return not self.adaptive and self.dilation == 1 and self.stride == self.window

    @property
    def is_identity(self) -> bool:
        return self == Axis(self.size, self.size)

    @property
    def is_global(self) -> bool:
        """Whether a single window holds exactly the whole axis."""
        return self == Axis(self.size, 1, self.size, self.stride)

    @property
    def radix(self) -> Size:
        """The most real elements a window can hold: this axis's base in an offset."""
        if self.has_mode:
            return self.padded.radix
        if not is_static(self.size):
            return self.window
        return max_dim(1, min_dim(self.window, ceil_div(self.size, self.dilation)))


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The pooled axes of an array. `dims` ascends; the primitives need it consecutive too."""

    dims: tuple[int, ...]
    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, dims: Sequence[int], axes: Sequence[Axis]) -> Self:
        order = np.argsort(dims)
        return cls(tuple(dims[i] for i in order), tuple(axes[i] for i in order))

    def starting_at(self, first: int) -> Self:
        """The same axes, consecutive from dimension `first` on."""
        return dataclasses.replace(self, dims=tuple(range(first, first + len(self.axes))))

    def with_axis(self, dim: int, axis: Axis) -> Self:
        axes = (axis if own == dim else old for own, old in self.by_dim)
        return dataclasses.replace(self, axes=tuple(axes))

    @property
    def has_modes(self) -> bool:
        return any(axis.has_mode for axis in self.axes)

    @property
    def padded(self) -> Self:
        return dataclasses.replace(self, axes=tuple(axis.padded for axis in self.axes))

    @property
    def constant(self) -> Self:
        """The same windows, with constant padding."""
        axes = (dataclasses.replace(axis, mode="constant") for axis in self.axes)
        return dataclasses.replace(self, axes=tuple(axes))

    @property
    def is_padded(self) -> bool:
        return any(axis.is_padded for axis in self.axes)

    def in_shape(self, like: Shape) -> Shape:
        return resized(like, {dim: axis.size for dim, axis in self.by_dim})

    def out_shape(self, like: Shape) -> Shape:
        return resized(like, {dim: axis.out for dim, axis in self.by_dim})

    def spanned_shape(self, like: Shape) -> Shape:
        return resized(like, {dim: axis.span for dim, axis in self.by_dim})

    @property
    def by_dim(self) -> list[tuple[int, Axis]]:
        return list(zip(self.dims, self.axes, strict=True))

    @property
    def lines(self) -> list["Geometry"]:
        """Each axis by itself."""
        return [Geometry((dim,), (axis,)) for dim, axis in self.by_dim]

    @property
    def is_global(self) -> bool:
        return all(axis.is_global for axis in self.axes)

    @property
    def taps(self) -> Size:
        return math.prod(axis.window for axis in self.axes)

    @property
    def offsets_count_taps(self) -> bool:
        """Whether an offset is a tap's row-major number, less those skipped in padding."""
        return all(axis.radix == axis.window for axis in self.axes)

    @property
    def in_pixels(self) -> Size:
        return math.prod(axis.size for axis in self.axes)

    @property
    def out_pixels(self) -> Size:
        return math.prod(axis.out for axis in self.axes)

    @property
    def offset_dtype(self) -> np.dtype:
        """The narrowest type for a position in a window and for all ones, "no winner"."""
        count = math.prod(axis.radix for axis in self.axes)
        if not is_static(count):
            return np.dtype(np.uint32)
        if count >= 2**32:
            raise ValueError(
                f"jaxpool: a window of {count} elements is too large for a gradient or indices; "
                "the limit is 2^32 - 1"
            )
        return np.min_scalar_type(count)


class Taps(enum.IntEnum):
    """Which taps of a window an average counts."""

    NONE = 0
    PADDED = 1
    REAL = 2


class Divisor(NamedTuple):
    """A windowed sum is divided by `factor` times the number of `taps`."""

    taps: Taps = Taps.NONE
    factor: float = 1.0


PLAIN_SUM = Divisor()
