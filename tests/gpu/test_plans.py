"""Which CUDA kernels a call gets. Planning needs neither a GPU nor the CUDA module."""

import itertools
import math
import os
import pathlib

import pytest

from benchmarks import calls, workloads
from jaxpool._backends import extension
from jaxpool._geometry import Axis

PINNED = pathlib.Path(__file__).with_name("plans.txt")


def plan(call, compute_capability=90):
    return extension.cuda_plans.plan(*call.plain, compute_capability)


def test_the_benchmark_gets_the_pinned_plans():
    """After a change that is meant, run it with JAXPOOL_TEST_REPIN=1 and read the diff."""
    lines = [
        f"{row.label}: {'; '.join(plan(call)[0] for call in calls.gpu_calls(row))}"
        for row in workloads.rows()
    ]
    if os.getenv("JAXPOOL_TEST_REPIN"):
        PINNED.write_text("\n".join(lines) + "\n")
    assert lines == PINNED.read_text().splitlines()


def test_one_giant_window_is_split_between_blocks():
    text, scratch = plan(calls.calls_of("float32", 1, [Axis.bins(4096, 1)] * 2, 3)["sum"])
    assert "in 256 blocks" in text
    assert scratch == 256 * 3 * 4


@pytest.mark.parametrize(
    ("dtype", "width", "pixels"),
    [("float32", 28, 4), ("float32", 14, 2), ("bfloat16", 28, 4), ("bfloat16", 14, 2)],
)
def test_narrow_rows_of_one_channel_still_get_packs(dtype, width, pixels):
    every = calls.calls_of(dtype, 32 * 512, [Axis.sliding(width, 2, 2, 1, "VALID")] * 2, 1)
    for op in "extremum", "extremum_offsets", "scatter", "sum", "spread":
        assert plan(every[op])[0].endswith(f" rows, {pixels} pixels a thread")


@pytest.mark.parametrize("compute_capability", [75, 90])
def test_windows_that_overlap_much_are_never_read_tap_by_tap(compute_capability):
    windows = (1, 1001), (2, 15), (2, 63), (2, 301), (3, 31)
    for (rank, window), stride, dilation, channels in itertools.product(
        windows, (1, 2), (1, 2), (1, 8)
    ):
        axis = Axis.sliding(4 * window, window, stride, dilation, "SAME")
        every = calls.calls_of("float32", 2, [axis] * rank, channels)
        for op in ("extremum", "extremum_offsets", "scatter", "sum", "spread"):
            text, scratch = plan(every[op], compute_capability)
            reads = (window * axis.out) ** rank / (axis.size**rank + axis.out**rank)
            assert text.startswith(("separable", "scan")) or reads <= 48, (axis, op, text)
            assert scratch <= 16 * math.prod(every["sum"].operands[0][1])
