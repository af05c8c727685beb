"""Launches every CUDA kernel, on arrays that are small enough for `compute-sanitizer`."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import region_reference
from programs import tied

import jaxpool
from benchmarks.calls import calls_of
from jaxpool._backends import extension, kernels
from jaxpool._geometry import Axis, Taps

pytestmark = pytest.mark.gpu

FAR = 2**30  # a stride that takes the kernels with 64-bit indices


def sliding(size, window, stride=1, padding=0):
    return (
        Axis.sliding(size, window, stride, 1, (padding, padding)),
        reference.sliding(size, window, stride, (padding, padding)),
    )


def bins(size, out):
    return Axis.bins(size, out), reference.bins(size, out)


def in_each_kind_of_lanes(*axes):
    return [(1, axes, 1), (5, axes, 1), (1, axes, 8)]


def strips():
    for window, stride in (2, 2), (3, 2), (3, 1):
        rows = (16, 0, 1), (16, 1, 1), (20, 1, 1), *[(20, 0, 1), (18, 0, 1)] * (window == 2)
        for size, padding, channels in (16, 0, 8), (16, 0, 3), *rows:
            height, width = (sliding(n, window, stride, padding) for n in (7, size))
            yield 2, (height, width), channels
            yield 2, (width,), channels
    for channels in (1, 8):
        yield 2, (sliding(5, 3, 2, 1), sliding(4, 3, 2, 1), sliding(8, 3, 2, 1)), channels


# Each case is the batch, the axes and the channels.
FAMILIES = {
    "strip": list(strips()),
    "direct": in_each_kind_of_lanes(bins(5, 3)),
    "disjoint": [
        *in_each_kind_of_lanes(sliding(14, 4, 4)),
        (3, (bins(96, 1),), 1),
        (1, (bins(16, 1),), 3),
    ],
    "separable": [
        *in_each_kind_of_lanes(sliding(8, 7, 1, 3), sliding(7, 5, 1, 2)),
        (1, (sliding(20, 17, 1, 8),) * 2, 1),
        (3, (sliding(40, 9, 1, 4),), 3),
    ],
    "block_reduce": [
        *in_each_kind_of_lanes(bins(10, 2), bins(33, 2)),
        *in_each_kind_of_lanes(bins(130, 1), bins(260, 2)),
        (1, (bins(65528, 1),), 1),
    ],
    "scan": [(1, (sliding(3, 2), sliding(400, 300, 2, 290)), 2)],
    "wide": [(2, (sliding(5, 3, FAR),), 3), (1, (sliding(20000, 20000, FAR),), 1)],
}
TUNED = "float32", "bfloat16", "float16"


def run(call, *operands):
    results = [jax.ShapeDtypeStruct(shape, dtype) for dtype, shape in call.results]
    _, scratch_bytes = extension.cuda_plans.plan(*call.plain, 90)
    if not scratch_bytes:
        return jax.ffi.ffi_call(call.target, results)(*operands, **call.attributes)
    results.append(jax.ShapeDtypeStruct((scratch_bytes,), np.uint8))
    target = f"{call.target}_with_scratch_result"
    return jax.ffi.ffi_call(target, results)(*operands, **call.attributes)[:-1]


def every_op(calls, x, dy):
    (y,), (paired, offsets) = run(calls["extremum"], x), run(calls["extremum_offsets"], x)
    (indices,) = run(calls["locate"], offsets)
    results = {"extremum": [y], "extremum_offsets": [paired], "locate": [indices]}
    operands = {"unpool": (dy, indices), "pick": (x, indices)}
    if jnp.issubdtype(x.dtype, jnp.floating):
        operands |= {"gather": (x, offsets), "scatter": (dy, offsets), "spread": (dy,), "sum": (x,)}
    return results | {name: run(calls[name], *arrays) for name, arrays in operands.items()}


def expected(windows, x, dy):
    dims = tuple(range(1, x.ndim - 1))
    y, indices = reference.extremum(x, dims, windows)
    last = reference.survivors(indices, dims, x.shape[1:-1])
    return {
        "extremum": y,
        "extremum_offsets": y,
        "locate": indices,
        "unpool": reference.put(dy, last, dims, x.shape),
        "pick": reference.take(x, last, dims),
        "gather": y,
        "scatter": reference.put(dy, indices, dims, x.shape),
        "spread": reference.spread(dy, dims, windows, x.shape, "real"),
        "sum": reference.windowed_sum(x, dims, windows, "real"),
        "int32 sum": reference.windowed_sum(x, dims, windows),
    }


@pytest.mark.parametrize(
    ("dtype", "family"),
    [
        (d, f)
        for d in kernels.DTYPES
        for f in FAMILIES
        if d in TUNED or f not in ("strip", "disjoint")
    ],
)
def test_against_the_reference(dtype, family):
    random = np.random.default_rng(0)
    for outer, pairs, inner in FAMILIES[family]:
        axes, windows = zip(*pairs, strict=True)
        calls = calls_of(dtype, outer, axes, inner)
        (x_type,), (y_type,) = calls["sum"].operands, calls["sum"].results
        x, dy = (random.integers(0, 3, shape).astype(dtype) for _, shape in (x_type, y_type))
        with jax.enable_x64(dtype == "float64"):
            found = jax.jit(functools.partial(every_op, calls))(x, dy)
        if dtype == "int32":
            found["int32 sum"] = run(calls_of(dtype, outer, axes, inner, Taps.NONE)["sum"], x)
        wanted = expected(windows, x, dy)
        limits = jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.floating) else "float64")
        for name, (result,) in found.items():
            np.testing.assert_allclose(
                np.asarray(result, np.float64),
                wanted[name],
                float(limits.eps) / 2 + (1e-14 if dtype == "float64" else 2e-6),
                float(limits.smallest_subnormal) / 2,
                err_msg=f"{name} of {outer} x {axes} x {inner}",
            )


@pytest.mark.parametrize("dtype", TUNED)
@pytest.mark.parametrize(
    ("shape", "windows"),
    [((8192, 17, 17, 1), ((3, 4), 3)), ((1, 1500, 1500, 1), (5, 1, "SAME"))],
    ids=["many images", "slices"],
)
def test_kernels_that_wait_for_a_full_card(shape, windows, dtype):
    x = tied(*shape, dtype=jnp.dtype(dtype))

    @functools.partial(jax.jit, static_argnums=1)
    def results(x, backend):
        found = [jaxpool.max_pool(x, *windows, backend=backend)]
        for pool in (jaxpool.max_pool, jaxpool.sum_pool):
            y, pull_back = jax.vjp(lambda x, pool=pool: pool(x, *windows, backend=backend), x)
            found += [y, *pull_back(y % 3)]
        return found

    for ours, theirs in zip(results(x, "native"), results(x, "xla"), strict=True):
        assert jnp.array_equal(ours, theirs)


@pytest.mark.parametrize("channels", [3, 24])
@pytest.mark.parametrize("dtype", [d for d in kernels.DTYPES if not d.endswith("int8")])
def test_regions_against_the_reference(dtype, channels):
    random = np.random.default_rng(0)
    boxes = np.float32([[0, 0, 9, 7], [1, 2, 5, 4], [-3, 4, 4, 12]])
    x, dy = (random.integers(0, 3, (*s, channels)).astype(dtype) for s in ((7, 9), (3, 2, 2)))
    is_float = jnp.issubdtype(dtype, jnp.floating)
    pools = {jaxpool.roi_max_pool: region_reference.max_weights(x, boxes, (2, 2))}
    if is_float:
        pools[jaxpool.roi_align] = region_reference.align_weights((7, 9), boxes, (2, 2))
    limits = jnp.finfo(dtype if is_float else "float64")
    for function, weights in pools.items():
        pool = functools.partial(function, boxes=boxes, output_shape=2, backend="native")
        y = region_reference.pool(weights, x)
        with jax.enable_x64(dtype == "float64"):
            pairs = [(pool(x), y)]
            if is_float:
                pairs += [(jax.jvp(pool, (x,), (x,))[1], y)]
                pairs += [(*jax.vjp(pool, x)[1](dy), region_reference.gradient(weights, dy))]
        for found, wanted in pairs:
            rounding = float(limits.eps) / 2 + (1e-14 if dtype == "float64" else 2e-6)
            floor = max(float(limits.smallest_subnormal) / 2, 1e-14 if dtype == "float64" else 2e-6)
            np.testing.assert_allclose(np.asarray(found, np.float64), wanted, rounding, floor)


if "interpreter" in sys.modules:

    def test_no_kernel_was_left_out():
        assert sys.modules["interpreter"].kernels_never_run() == []
