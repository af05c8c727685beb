"""A pool as calls of the FFI targets, which can be planned, or run with no help from Python."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import Row
from jaxpool._backends import kernels
from jaxpool._geometry import Axis, Divisor, Geometry, Taps

ArrayType = tuple[str, tuple[int, ...]]
GPU_ELEMENTS = 2**27  # several times any L2 cache, even in bfloat16


class Call(NamedTuple):
    target: str
    operands: list[ArrayType]
    results: list[ArrayType]
    attributes: dict[str, Any]

    @property
    def plain(self) -> "Call":
        """As `plan` takes it."""
        values = {name: np.asarray(value).tolist() for name, value in self.attributes.items()}
        return self._replace(attributes=values)


def size_in_bytes(types: Sequence[ArrayType]) -> int:
    return sum(jnp.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in types)


def calls_of(
    dtype: str, outer: int, axes: Sequence[Axis], inner: int, taps: Taps = Taps.REAL
) -> dict[str, Call]:
    """Every operation on `[outer, *axes, inner]`, by name."""
    geometry = Geometry(tuple(range(1, 1 + len(axes))), tuple(axes))
    shape = outer, *(axis.size for axis in axes), inner
    out_shape = geometry.out_shape(shape)
    x, y, indices = (dtype, shape), (dtype, out_shape), ("int32", out_shape)
    offsets = np.min_scalar_type(math.prod(axis.radix for axis in axes)).name, out_shape
    buffers = {
        "extremum": ([x], [y]),
        "extremum_offsets": ([x], [y, offsets]),
        "gather": ([x, offsets], [y]),
        "scatter": ([y, offsets], [x]),
        "sum": ([x], [y]),
        "spread": ([y], [x]),
        "locate": ([offsets], [indices]),
        "unpool": ([y, indices], [x]),
        "pick": ([x, indices], [y]),
    }
    attributes = kernels.window_call(geometry, divisor=Divisor(taps)).attributes
    return {name: Call(f"jaxpool_{name}", *types, attributes) for name, types in buffers.items()}


def passes(calls: dict[str, Call], op: str, mode: str) -> list[Call]:
    """The calls of a benchmark's op, "forward" or also "backward"."""
    forward, backward = {
        "max": (["extremum"], ["extremum_offsets", "scatter"]),
        "avg": (["sum"], ["sum", "spread"]),
        "unpool": (
            ["extremum_offsets", "locate", "unpool"],
            ["extremum_offsets", "locate", "unpool", "pick", "scatter"],
        ),
    }[op]
    return [calls[name] for name in (forward if mode == "forward" else backward)]


def gpu_batch(shape: Sequence[int]) -> int:
    """The batch that a workload is grown to on a GPU."""
    return shape[0] * math.ceil(GPU_ELEMENTS / math.prod(shape))


def calls_in_layout(
    layout: str, dtype: str, shape: Sequence[int], axes: Sequence[Axis], taps: Taps
) -> dict[str, Call]:
    batch, channels = shape[0], shape[-1]
    outer, inner = (batch, channels) if layout == "NHWC" else (batch * channels, 1)
    return calls_of(dtype, outer, axes, inner, taps)


def gpu_calls(row: Row, batch: int | None = None) -> list[Call]:
    """What the benchmark runs for this row on a GPU, or would at that batch."""
    w = row.workload
    taps = Taps.PADDED if w.count_include_pad else Taps.REAL
    shape = batch or gpu_batch(w.shape), *w.shape[1:]
    calls = calls_in_layout(row.layout, row.dtype, shape, w.axes, taps)
    return passes(calls, w.op, row.mode)
