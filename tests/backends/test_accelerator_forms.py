"""The XLA path as it is lowered for a TPU and for other GPUs, then compiled and run on the CPU."""

import collections
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.mlir import passmanager
from jax.sharding import AxisType
from programs import assert_same, collectives, lowered_for, run, tied

import jaxpool
from benchmarks import meshes
from jaxpool import _tuning

pytestmark = pytest.mark.cpu


def lowered(platform, function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,))


def as_on(platform, function, *args):
    return lowered(platform, function, *args).compile({"xla_backend_optimization_level": 0})


def step(pool):
    def results(x):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(
            (jnp.ones_like(y) + np.arange(y.size).reshape(y.shape) % 5).astype(y.dtype)
        )

    return results


def planted(dtype=np.float32):
    """Ties, both zeros, windows of nothing but an infinity, and NaNs that differ in their bits."""
    x = tied(4, 16, 8, 3)
    x[0, ..., 0], x[0, ..., 1], x[0, ..., 2] = -np.inf, np.inf, np.copysign(0, x[0, ..., 2])
    x[1] = np.float32([np.nan, -np.nan, np.inf, 1, -np.inf, 2, 0, 0])[x[1].astype(int)]
    x[1].view(np.uint32)[np.isnan(x[1])] += np.arange(np.isnan(x[1]).sum(), dtype=np.uint32)
    x[2] = np.where(x[2] > 3, jnp.finfo(dtype).min, -np.inf)
    return x.astype(dtype)


def live_operations(function, x):
    """Without the offsets that nothing reads, which XLA's first pass drops."""
    module = lowered("tpu", function, x).compiler_ir()
    with module.context:
        passes = "builtin.module(inline,remove-dead-values,symbol-dce)"
        passmanager.PassManager.parse(passes).run(module.operation)
    return collections.Counter(re.findall(r"stablehlo\.(\w+)", str(module)))


def _sppf(pool):
    return lambda x: jnp.concatenate([x, *(x := pool(x) for _ in range(3))], -1)


@pytest.mark.parametrize(
    ("is_max", "options", "model"),
    [
        (True, (3, 2, "SAME"), None),
        (True, (2, 2, "VALID"), None),
        (True, (5, 1, "SAME"), _sppf),
        (True, (17, 1, "SAME"), None),
        (False, (2, 2, "VALID"), None),
        (False, (3, 2, "SAME"), None),
        (False, (3, 1, "SAME"), None),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_a_step_on_a_tpu_has_flaxs_operations_and_at_most_as_many_again(
    is_max, options, model, dtype
):
    def operations(pool):
        pool = model(pool) if model else pool
        loss = jax.value_and_grad(lambda x: jnp.square(pool(x)).sum())
        return live_operations(loss, jax.ShapeDtypeStruct((2, 32, 32, 8), dtype))

    flax, ours = map(operations, meshes.pools(is_max, *options))
    assert ours.total() <= 2 * flax.total()
    assert ours["select_and_scatter"] == flax["select_and_scatter"]
    assert flax["reduce_window"] <= ours["reduce_window"] <= 2 * flax["reduce_window"]


def _extrema(x):
    return [
        jaxpool.max_pool(x, 3, 2, 1),
        jaxpool.max_pool(x, 2, 2),
        jaxpool.max_pool(x, (5, 2), (2, 3), ceil_mode=True, activation="relu6"),
        jaxpool.min_pool(x, 3, 1, "SAME"),
    ]


def _steps(pools):
    """A pool's own step, since the sum of several gradients would be rounded."""
    return lambda x: [
        step(lambda x, i=i: pools(x)[i])(x) for i in range(len(jax.eval_shape(pools, x)))
    ]


@functools.cache
def _expected(dtype):
    return run(_steps(_extrema), planted(dtype))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, jnp.float8_e5m2])
def test_select_and_scatter_keeps_the_rules_for_ties_nan_and_padding(dtype):
    x = planted(dtype)
    assert lowered_for("tpu", _steps(_extrema), x).count("select_and_scatter") == 4
    assert_same(as_on("tpu", _steps(_extrema), x)(x), _expected(dtype), 0)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_select_and_scatter_on_a_mesh(kind):
    def pools(x):
        # Older releases fill the halos of like windows over one array with the same value.
        alike = [pool(x, 5, 1, "SAME") for pool in (jaxpool.max_pool, jaxpool.min_pool)]
        return [jaxpool.max_pool(x, 3, 2, 1), *alike]

    x = planted()
    expected = run(_steps(pools), x)
    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind))
    split = jax.device_put(x, jax.NamedSharding(mesh, jax.P("a", "b")))
    with jax.set_mesh(mesh):
        assert "select_and_scatter" in lowered_for("tpu", _steps(pools), split)
        executable = as_on("tpu", _steps(pools), split)
    assert_same(executable(split), expected, 0)
    assert collectives(executable) == {"collective-permute"}


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_gradients_by_offsets_and_of_averages(platform):
    valid = tied(4, 16, 8, 1, seed=1) > -2

    def maxima(x):
        return [
            jax.jit(lambda x: jaxpool.max_pool(x, 5, 1, "SAME"))(x),  # offsets pass out of a call
            jaxpool.max_pool(x, (5, 4), (1, 2), 4, where=valid, activation="relu"),
            jaxpool.min_pool(x, (3, 4, 2), 1, "SAME", axes=(1, 2, 3), dilation=(2, 1, 1)),
        ]

    def averages(x):
        return [
            jaxpool.avg_pool(x, 3, 2, "SAME", count_include_pad=False),
            jaxpool.avg_pool(x, (5, 2), 3, [(-1, 2), (0, 0)], ceil_mode=True),
        ]

    for pools, x in (maxima, planted()), (averages, tied(4, 16, 8, 3)):
        assert_same(as_on(platform, _steps(pools), x)(x), run(_steps(pools), x))


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int32])
def test_a_crop_is_not_merged_into_the_padding(dtype):
    def pools(x):
        lowest = np.iinfo(dtype).min if dtype == np.int32 else -np.inf
        return [
            pool(lax.pad(x, dtype(fill), ((0, 0, 1), (-1, 0, 0))), window, 1, [(1, 0)], axes=1)[
                0, 0
            ]
            for pool, fill in ((jaxpool.sum_pool, 0), (jaxpool.max_pool, lowest))
            for window in (2, 40)
        ]

    x = np.array([[100] + [1] * 40], dtype)
    assert as_on("rocm", pools, x)(x) == [1, 39, 1, 1]


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_keeps_what_is_not_finite_in_its_bins(monkeypatch, ratio):
    monkeypatch.setattr(_tuning, "MAX_BOX_PRODUCT", 300)  # two groups, the last with filler
    boxes = np.float32([[[0, 0, 4, 5], [1, 8, 7, 15], [3, 2, 6, 6]]] * 2)

    def results(x, dy):
        y, pull_back = jax.vjp(lambda x: jaxpool.roi_align(x, boxes, 3, sampling_ratio=ratio), x)
        return y, *pull_back(dy)

    x, dy = tied(2, 16, 8, 3), tied(2, 3, 3, 3, 3, seed=1)
    on_gpu, on_cpu = (as_on(platform, results, x, dy) for platform in ("rocm", "cpu"))
    for value in 1, np.inf, np.nan:
        x[0, 2, 2, 0] = dy[1, 0, 1, 1, 2] = value
        assert_same(on_gpu(x, dy), on_cpu(x, dy), 1e-5)
