"""The arguments of `scipy.ndimage`'s filters, under their own names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxpool._api.statistic_arguments import MAX_TAPS, StatisticArguments
from jaxpool._core.statistics.filters import Line
from jaxpool._geometry import SIZE_LIMIT, Geometry, Shape, resized

_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}
_MAX_ORDER = 64


class FilterArguments(StatisticArguments):
    def filtered(self, axes: Any, shape: Shape) -> tuple[int, ...]:
        return self.dims(tuple(range(len(shape))) if axes is None else axes, shape)

    def lines(
        self, shape: Shape, dims: Sequence[int], sizes: Sequence[int], mode: Any, origin: Any
    ) -> list[Line]:
        """In the order of `dims`."""
        each = "one value, or one for each filtered axis"
        modes = self.per_axis("mode", mode, len(dims), each)
        origins = self.per_axis("origin", origin, len(dims), each)
        lines = []
        for dim, size, name, shift in zip(dims, sizes, modes, origins, strict=True):
            before = size // 2 + self.integer("origin", shift, origin, 1 - SIZE_LIMIT, each)
            if not 0 <= before < size:
                self.reject("origin", origin, f"from {-(size // 2)} to {(size - 1) // 2} here")
            lines.append(Line(dim, size, before, _MODES[self.choice("mode", name, list(_MODES))]))
        padded = resized(shape, {line.dim: shape[line.dim] + line.size - 1 for line in lines})
        self.check_paddable(tuple(sizes), Geometry((), ()), shape, padded, "the window")
        return lines

    def footprint(self, size: Any, footprint: Any, count: int) -> tuple[Shape, np.ndarray | None]:
        """The window's sizes, and which of its taps count unless all do."""
        if footprint is None:
            if size is None:
                self.reject("size", size, "given, or else a footprint")
            return self.sizes("size", size, count), None
        taps = self.array("footprint", self.static("footprint", footprint), convert=np.asarray) != 0
        if taps.ndim != count:
            self.reject("footprint", taps.shape, f"of a shape with {count} axes, as are filtered")
        if not taps.any():
            self.reject("footprint", footprint, "true somewhere")
        return taps.shape, None if taps.all() else np.asarray(taps)

    def refuse_structure(self, structure: Any) -> None:
        if structure is not None:
            accepts = "None, as only flat elements are supported (pass `size` or `footprint`)"
            self.reject("structure", structure, accepts)

    def rank(self, value: Any, count: int) -> int:
        rank = self.integer("rank", self.static("rank", value), value, 1 - SIZE_LIMIT, "an integer")
        if not -count <= rank < count:
            self.reject("rank", value, f"from {-count} to {count - 1} for this window")
        return rank % count

    def percentile(self, value: Any, count: int) -> int:
        """Its rank."""
        percentile = self.number("percentile", value)
        return min(int(count * (percentile + 100 * (percentile < 0)) / 100), count - 1)

    def gaussian(
        self, sigma: Any, order: Any, radius: Any, truncate: Any
    ) -> tuple[float, int, int]:
        """The first three, for one axis."""
        width, reach = self.number("sigma", sigma), self.number("truncate", truncate)
        if self.integer("order", order, order, 0, "an integer") > _MAX_ORDER:
            self.reject("order", order, f"at most {_MAX_ORDER}")
        name, value = ("sigma", sigma) if radius is None else ("radius", radius)
        radius = int(min(reach * width + 0.5, MAX_TAPS)) if radius is None else radius
        if 2 * self.integer("radius", radius, radius, 0, "an integer") >= MAX_TAPS:
            self.reject(name, value, "within 2^20 taps")
        return width, int(order), int(radius)
