"""What the CPU planner chooses. Plans are for a given vector width, so any processor will do."""

import math
import os
import pathlib
import random

import jax
import numpy as np
import pytest
from planning import plans

import jaxpool
from benchmarks import contenders, sweep, workloads
from jaxpool._backends import extension
from jaxpool._geometry import Axis

PINNED = pathlib.Path(__file__).with_name("cpu_plans.txt")


def test_the_plans_of_the_benchmark_workloads():
    """If they were meant to change, run this with JAXPOOL_TEST_REPIN=1, and read the diff."""
    lines = []
    for row in workloads.rows():
        call = contenders.jaxpool_pool(row), row.shape, row.dtype, row.mode == "backward"
        lines.append(f"{row.label}: {'; '.join(text for text, _ in plans(*call, 32))}")
    if os.getenv("JAXPOOL_TEST_REPIN"):
        PINNED.write_text("\n".join(lines) + "\n")
    assert lines == PINNED.read_text().splitlines()


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "kernels"),
    [
        ((8, 64, 112, 112), (2, 3), "float32", ["permuted direct", "permuted gather gradient"]),
        ((8, 512, 512, 3), (1, 2), "bfloat16", ["permuted direct", "permuted gather gradient"]),
        ((8, 112, 112, 16), (1, 2), "bfloat16", ["direct over channels"]),
    ],
)
def test_avx512_reads_strided_windows_in_place(shape, axes, dtype, kernels):
    planned = plans(lambda x: jaxpool.max_pool(x, 2, 2, axes=axes), shape, dtype, True, 64)
    assert [text[: len(name)] for name, (text, _) in zip(kernels, planned, strict=False)] == kernels


def scratch_limit(x_shape, y_shape, dtype):
    return 2 * max(map(math.prod, (x_shape, y_shape))) * jax.numpy.dtype(dtype).itemsize + 2**24


@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_the_hard_cases_need_little_scratch(vector_bytes):
    for case in sweep.HARD_CASES:
        limit = scratch_limit(case.shape, case.output_shape(), case.dtype)
        for text, scratch in plans(case.pool, case.shape, case.dtype, case.backward, vector_bytes):
            assert scratch <= limit / 2, (case, text)


def random_axis(draw, size):
    def up_to(most):
        return round(most ** draw.random())

    if draw.random() < 0.25:
        return Axis.bins(size, up_to(2 * size))
    window = up_to(size)
    dilation = draw.choice([1, 1, up_to(size // window)])
    stride = draw.choice([1, 1, 2, up_to(window), window])
    return Axis.sliding(size, window, stride, dilation, draw.choice(["SAME", "VALID"]))


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_scratch_stays_within_twice_the_larger_array_and_16_mb(vector_bytes):
    draw = random.Random(vector_bytes)
    for _ in range(500):
        rank, outer, inner = draw.choice([1, 2, 3]), draw.choice([1, 5]), draw.choice([1, 3, 40])
        side = (10 ** draw.uniform(6, 9) / outer / inner) ** (1 / rank)
        axes = [random_axis(draw, math.ceil(side * draw.uniform(0.5, 1.5))) for _ in range(rank)]
        dtype = draw.choice(["float32", "float64", "bfloat16", "float8_e5m2"])
        x = dtype, (outer, *(axis.size for axis in axes), inner)
        y = dtype, (outer, *(axis.out for axis in axes), inner)
        offset_count = math.prod(axis.radix for axis in axes)
        offsets = np.min_scalar_type(offset_count).name, y[1]
        calls = [("extremum", [x], [y]), ("sum", [x], [y]), ("spread", [y], [x])]
        calls.append(("scatter", [y, offsets], [x]))
        if offset_count < 2**16 or dtype != "float8_e5m2":
            calls.append(("extremum_offsets", [x], [y, offsets]))
        attributes = {"first_axis": 1, "axes": [int(n) for axis in axes for n in axis.fields]}
        attributes |= {"minimum": False, "activation": 0, "divisor": 1.0}
        attributes["divisor_rule"] = draw.randrange(3)
        for target, *arrays in calls:
            text, scratch = extension.cpu.plan(
                f"jaxpool_{target}", *arrays, attributes, vector_bytes
            )
            assert scratch <= scratch_limit(x[1], y[1], dtype), (target, x, axes, text)


def test_a_malformed_call_cannot_be_planned():
    with pytest.raises(ValueError, match="no target named 'jaxpool_median'"):
        extension.cpu.plan("jaxpool_median", [], [], {})
