"""The rows of the report: the benchmark's, and windows that it lacks."""

import itertools
from collections.abc import Iterator

import numpy as np

from benchmarks import calls, regions, workloads
from jaxpool._geometry import Axis, Taps


def _sliding(size: int, window: int, stride: int, padding: int = 0, dilation: int = 1) -> Axis:
    return Axis.sliding(size, window, stride, dilation, (padding, padding))


# The op, the batch, the axes and the channels.
_OTHERS = {
    "3x3x3/2": ("max", 16, [_sliding(56, 3, 2, 1)] * 3, 64),
    "5x5/3": ("avg", 512, [_sliding(17, 5, 3)] * 2, 768),
    "4/4": ("max", 64, [_sliding(16000, 4, 4)], 128),
    "3/3": ("max", 64, [_sliding(19683, 3, 3)], 128),
    "2x4/2x4": ("max", 128, [_sliding(96, 2, 2), _sliding(340, 4, 4)], 24),
    "odd_channels": ("max", 256, [_sliding(111, 3, 2)] * 2, 35),
    "dilated": ("max", 64, [_sliding(128, 3, 1, 16, 16)] * 2, 128),
    "one_image": ("max", 1, [_sliding(2048, 3, 2, 1)] * 2, 3),
    "one_mask": ("max", 1, [_sliding(4096, 15, 1, 7)] * 2, 1),
    "one_global": ("avg", 1, [Axis.bins(4096, 1)] * 2, 3),
    "101x101": ("avg", 4, [_sliding(1024, 101, 1, 50)] * 2, 4),
}


# Common batches, at which a kernel may have too few threads to keep memory busy.
_BATCHES = 32, 256
_NARROW = (
    workloads.Workload("vgg_block4", "max", (1, 28, 28, 512), 2, 2),
    workloads.Workload("vgg_block5", "max", (1, 14, 14, 512), 2, 2),
)


def rows() -> Iterator[tuple[str, str, list[calls.Call]]]:
    """Each row's group, label and calls."""
    for row in workloads.rows():
        yield (
            "core" if row.workload in workloads.CORE else "family",
            row.label,
            calls.gpu_calls(row),
        )
    variants = ("NHWC", "NCHW"), ("float32", "bfloat16"), ("forward", "backward")
    models = *workloads.CORE, *workloads.FAMILY, *_NARROW
    for batch, *choices in itertools.product(_BATCHES, models, *variants):
        row = workloads.Row(*choices)
        yield f"batch {batch}", f"{row.label} batch {batch}", calls.gpu_calls(row, batch)
    for name, layout, dtype, mode in itertools.product(_OTHERS, *variants):
        op, batch, axes, channels = _OTHERS[name]
        every = calls.calls_in_layout(layout, dtype, (batch, channels), axes, Taps.PADDED)
        yield "other", f"{name} {layout} {dtype} {mode}", calls.passes(every, op, mode)


def region_rows() -> Iterator[tuple[str, str, list[calls.Call], list[list[bytes]]]]:
    """The benchmark's RoI align: the same three, and each call's rectangles and maps."""
    boxes = regions.proposals(np.random.default_rng(0))
    maps = np.array(regions.places(boxes), np.int32)
    x1, y1, x2, y2 = np.moveaxis(boxes / np.take(regions.STRIDES, maps)[..., None], -1, 0)
    rectangles = np.stack([y1 - 0.5, x1 - 0.5, y2 - y1, x2 - x1], -1).astype(np.float32)
    by_box = [("float32", rectangles.shape), ("int32", maps.shape)]
    for layout, dtype in itertools.product(("NHWC", "NCHW"), ("float32", "bfloat16")):
        before, after = ((), (regions.CHANNELS,))[:: 1 if layout == "NHWC" else -1]
        y = dtype, (*maps.shape, *before, 7, 7, *after)
        levels = [(dtype, (len(maps), 1, *before, *size, *after)) for size in regions.SIZES]
        attributes = {"batch_rank": 1, "first_axis": 2 + len(before), "sampling_ratio": 2}
        every = [calls.Call("jaxpool_roi_align", [*levels, *by_box], [y], attributes)]
        every += [calls.Call("jaxpool_roi_spread", [y, *by_box], [x], attributes) for x in levels]
        data = [
            [rectangles.tobytes(), (maps - level).tobytes()] for level in (0, *range(len(levels)))
        ]
        label = f"roi_align_7x7 {layout} {dtype}"
        yield "regions", f"{label} forward", every[:1], data[:1]
        yield "regions", f"{label} backward", every, data
