"""What the CPU planner chooses. Plans are for a given vector width, so any processor will do."""

import math
import os
import pathlib
import random
import re

import jax
import numpy as np
import pytest
from planning import plans
from programs import assert_same, compiled, tied, with_derivatives

import jaxpool
from benchmarks import contenders, sweep, workloads
from jaxpool._backends import extension
from jaxpool._geometry import Axis


@pytest.mark.parametrize(("name", "vector_bytes"), [("avx2", 32), ("avx512", 64)])
def test_the_plans_of_the_benchmark_workloads(name, vector_bytes):
    """If they were meant to change, run this with JAXPOOL_TEST_REPIN=1, and read the diff."""
    pinned, lines = pathlib.Path(__file__).with_name(f"cpu_plans_{name}.txt"), []
    for row in workloads.rows():
        call = contenders.jaxpool_pool(row), row.shape, row.dtype, row.mode == "backward"
        kernels = (text.rpartition(", ")[0] for text, _ in plans(*call, vector_bytes))
        lines.append(f"{row.label}: {'; '.join(kernels)}")
    if os.getenv("JAXPOOL_TEST_REPIN"):
        pinned.write_text("\n".join(lines) + "\n")
    assert lines == pinned.read_text().splitlines()


def test_a_technique_can_be_forced_or_avoided():
    def plan(**forcing):
        extension.cpu.force(**forcing)
        try:
            return next(
                plans(lambda x: jaxpool.max_pool(x, 5), (2, 99, 99, 8), "float32", False, 32)
            )[0]
        finally:
            extension.cpu.force()

    assert "sliding" in plan() and "sliding" not in plan(avoided=["sliding"])
    assert plan(wanted=["scan"]).startswith("scan W + scan H")
    with pytest.raises(ValueError, match="no technique 'magic'"):
        plan(wanted=["magic"])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("shape", "axes"), [((4, 20, 20, 64), (1, 2)), ((4, 32, 20, 64), (2, 3))])
def test_results_that_bypass_the_caches_are_the_same(shape, axes, dtype):
    def pools(x):
        halved = jaxpool.avg_pool(x, 2, 2, axes=axes, backend="native")
        return halved.sum() + jaxpool.max_pool(x, 5, 1, "SAME", axes=axes, backend="native")

    step, x = jax.jit(with_derivatives(pools)), tied(*shape).astype(dtype)
    wanted = jax.block_until_ready(step(x))
    extension.cpu.force(wanted=["bypassing"])
    try:
        assert_same(step(x), wanted)
    finally:
        extension.cpu.force()


IMAGES = 16, 112, 112, 64
TRANSFORMED = {
    "a masked mean of a volume": (
        lambda x, mask: jaxpool.avg_pool(x, 3, 1, "SAME", where=mask),
        ((1, 8, 512, 512, 32), "bfloat16"),
    ),
    "masked bins": (
        lambda x, mask: jaxpool.adaptive_avg_pool(x, 7, where=mask),
        ((1, 2048, 2048, 32), "float32"),
    ),
    "a masked global maximum": (
        lambda x, mask: jaxpool.global_max_pool(x, where=mask),
        ((1, 2039, 2039, 32), "float32"),
    ),
    "a reflected norm": (lambda x, _: jaxpool.lp_pool(x, 3, 2, "REFLECT"), (IMAGES, "float32")),
    "a masked mean of bytes": (
        lambda x, mask: jaxpool.avg_pool(x, 3, 1, 1, where=mask),
        (IMAGES, "uint8"),
    ),
}


@pytest.mark.cpu
@pytest.mark.parametrize(("pool", "array"), TRANSFORMED.values(), ids=TRANSFORMED)
def test_loads_and_stores_take_no_copy_and_little_scratch(pool, array):
    x = jax.ShapeDtypeStruct(*array)
    mask = jax.ShapeDtypeStruct((*x.shape[:-1], 1), bool)

    def with_gradient(x, mask, dy):
        y, pull_back = jax.vjp(lambda x: pool(x, mask), x)
        return y, pull_back(dy)

    programs = [(pool, x, mask), (with_gradient, x, mask, jax.eval_shape(pool, x, mask))]
    for program in programs[: 1 if x.dtype == np.uint8 else 2]:
        temporaries = compiled(*program).memory_analysis().temp_size_in_bytes
        assert temporaries < x.size * x.dtype.itemsize
        text = jaxpool.explain(*program, details=True)
        assert "load(" in text
        scratch = re.findall(r"scratch: ([\d,]+) bytes", text)
        assert max(int(count.replace(",", "")) for count in scratch) < 16e6


def scratch_limit(x_shape, y_shape, dtype, arrays=2):
    larger = max(map(math.prod, (x_shape, y_shape))) * jax.numpy.dtype(dtype).itemsize
    return arrays * larger + 2**24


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


def random_calls(draw):
    """The axes, and each call on them: its target, arrays, further attributes and widest dtype."""
    rank, outer, inner = draw.choice([1, 2, 3]), draw.choice([1, 5]), draw.choice([1, 3, 40])
    side = (10 ** draw.uniform(6, 9) / outer / inner) ** (1 / rank)
    axes = [random_axis(draw, math.ceil(side * draw.uniform(0.5, 1.5))) for _ in range(rank)]
    dtype = draw.choice(["float32", "float64", "bfloat16", "float8_e5m2"])
    x = dtype, (outer, *(axis.size for axis in axes), inner)
    y = dtype, (outer, *(axis.out for axis in axes), inner)
    offset_count = math.prod(axis.radix for axis in axes)
    offsets = np.min_scalar_type(offset_count).name, y[1]
    singles, sums = ("float32", y[1]), "float64" if dtype == "float64" else "float32"

    channels = draw.choice([1, inner])
    masks = draw.choice([[], [("uint8", (*x[1][:-1], channels))]])
    divisors, firsts = (
        [(name, (*y[1][:-1], channels)) for _ in masks] for name in (sums, offsets[0])
    )
    modes = draw.choice([{}, {"modes": [draw.randrange(5) for _ in axes]}])
    wide = sums if masks or modes else dtype
    calls = [
        ("extremum", [x, *masks], [y], modes, dtype),
        ("sum", [x, *masks, *divisors], [y], modes, wide),
        ("sum", [("uint8", x[1]), *masks], [singles], modes, "float32"),
        ("spread", [y, *masks, *divisors], [x], modes, wide),
        ("scatter", [y, offsets], [x], modes, wide),
    ]
    if offset_count < 2**16 or dtype != "float8_e5m2":
        calls.append(("extremum_offsets", [x, *masks, *firsts], [y, offsets], modes, dtype))
    if dtype != "float64":
        calls.append(("sum", [x, *masks], [singles], modes | {"p": 2.0}, "float64"))
        calls.append(("spread", [singles, x, singles, *masks], [x], modes | {"p": 2.0}, "float64"))
    return axes, calls


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_scratch_stays_within_twice_the_larger_array_and_16_mb(vector_bytes):
    draw = random.Random(vector_bytes)
    for _ in range(500):
        axes, calls = random_calls(draw)
        attributes = {"first_axis": 1, "axes": [int(n) for axis in axes for n in axis.fields]}
        attributes["divisor_rule"] = draw.randrange(3)
        for target, operands, results, more, dtype in calls:
            call = f"jaxpool_{target}", operands, results, attributes | more
            text, scratch = extension.cpu.plan(*call, vector_bytes)
            arrays = 3 if "load(" in text else 2  # a window as long as its array is loaded whole
            limit = scratch_limit(operands[0][1], results[0][1], dtype, arrays)
            assert scratch <= limit, (call, text)


def test_a_malformed_call_cannot_be_planned():
    with pytest.raises(ValueError, match="no target named 'jaxpool_median'"):
        extension.cpu.plan("jaxpool_median", [], [], {})
