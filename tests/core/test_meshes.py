"""Any split on either kind of mesh: the results of one device, at no more than Flax's cost."""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from programs import (
    assert_same,
    collectives,
    compiled,
    kernels,
    output_of,
    run,
    start_python,
    tied,
    with_derivatives,
)

import jaxpool
from benchmarks import meshes
from jaxpool._geometry import PADDING_MODES
from jaxpool._jax import partitioner
from jaxpool.compat import ndimage

pytestmark = pytest.mark.cpu

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
ROWS, TILES = P(None, ("a", "b")), P(None, "b", "a")


def mesh_of(kind):
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind))


def compare(pool, x, spec, kinds=(AUTO, EXPLICIT)):
    """Holds the results and derivatives against those of one device. Returns the last program."""
    function = with_derivatives(pool)
    expected = run(function, x)
    for kind in kinds:
        sharding = jax.NamedSharding(mesh_of(kind), spec)
        with jax.set_mesh(sharding.mesh):
            if kind == AUTO:  # where the devices need not divide the input either
                executable = compiled(
                    lambda x, s=sharding: function(jax.lax.with_sharding_constraint(x, s)), x
                )
                assert_same(executable(x), expected, 1e-5)
            else:
                split = jax.device_put(x, sharding)
                executable = compiled(function, split)
                assert_same(executable(split), expected, 1e-5)
    return executable


@pytest.mark.parametrize("name", meshes.CASES)
def test_a_step_costs_no_more_than_with_flax(name):
    case = meshes.CASES[name]
    flax, auto, explicit = meshes.compare(case, jax.devices())
    assert auto.moved <= 1.1 * flax.moved
    assert explicit.moved <= 1.1 * flax.moved + case.uneven_result
    assert max(auto.held, explicit.held) <= 1.1 * flax.held


def planted(*shape):
    x = tied(*shape)
    x[0, ..., 0] = -np.inf
    x[1, shape[1] // 2, ..., 0] = np.nan
    return x


@pytest.mark.parametrize(
    ("mode", "size"), [("constant", 96), ("wrap", 96), ("reflect", 16), ("wrap", 13)]
)
def test_masks_and_modes_need_only_halos(mode, size):
    """Blocks of 24 have their ends pooled apart, and 13 is split unevenly."""
    options = {"axes": 1, "padding_mode": mode, "where": tied(2, size, 1, seed=1) > -2}

    def pools(x):
        y, indices = jaxpool.max_pool(x, 3, 2, 1, return_indices=True, **options)
        finite = jnp.where(jnp.isfinite(x), x, 1)
        return y + jaxpool.avg_pool(finite, 3, 2, 1, **options), indices

    kinds = [AUTO] if size % 4 else [AUTO, EXPLICIT]
    executable = compare(pools, planted(2, size, 3), ROWS, kinds)
    assert kernels(executable)
    assert size % 4 or collectives(executable) == {"collective-permute"}


@pytest.mark.parametrize(("mode", "kind"), [("constant", EXPLICIT), ("wrap", AUTO)])
def test_statistics_need_only_halos(mode, kind):
    options = {"axes": 1, "padding_mode": mode, "where": tied(2, 96, 3, seed=1) > -2}

    def statistics(x):
        return jnp.stack(
            [
                jaxpool.var_pool(x, 3, 1, "SAME", window_weights=[1, 2, 1], **options),
                jaxpool.median_pool(x, 3, 1, "SAME", **options),
                jaxpool.blur_pool(x, 3, 1, "SAME", **options),
                jaxpool.avg_pool(x, 3, 1, "CAUSAL", min_count=1, **options),
            ]
        )

    executable = compare(statistics, tied(2, 96, 3), ROWS, [kind])
    assert collectives(executable) == {"collective-permute"}


def test_filters_that_pad_take_an_explicit_split():
    def filters(x):
        x = ndimage.gaussian_filter(x, 0.3, mode="constant", cval=2, axes=(1,))
        return ndimage.maximum_filter(x, footprint=[True, False, True], axes=(1,))

    compare(filters, tied(2, 16, 3), ROWS, [EXPLICIT])


def test_the_ends_of_tiles_bring_their_corners():
    compare(lambda x: jaxpool.max_pool(x, 3, 2, 1), planted(2, 48, 48, 2), TILES, [AUTO])


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_global_pools_of_uneven_tiles(dtype):
    def pools(x):
        y, indices = jaxpool.adaptive_max_pool(x, 1, return_indices=True)
        valid = tied(2, 7, 5, 1, seed=1) > 0
        return y, indices, jaxpool.min_pool(x, (7, 5)), jaxpool.global_avg_pool(x, where=valid)

    compare(pools, planted(2, 7, 5, 3).astype(dtype), TILES, [AUTO])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_calls(seed):
    draw = random.Random(seed)
    spec, shards = draw.choice([(ROWS, (4, 1)), (TILES, (2, 2))])
    strides = draw.choices([1, 1, 2, 3], k=2)
    sizes = [n * draw.choice([3, 5, 4 * s, 30 * s]) for n, s in zip(shards, strides, strict=True)]
    options = {
        "window_shape": draw.choices([1, 2, 3], k=2),
        "strides": strides,
        "padding": draw.choice(["SAME", "SAME_LOWER", "VALID", 1, [(2, 0), (-1, 3)]]),
        "dilation": draw.choice([1, 1, 2]),
        "ceil_mode": draw.random() < 0.3,
        "padding_mode": draw.choices(["constant", *PADDING_MODES], k=2),
        "where": draw.choice([None, tied(2, *sizes, 1, seed=1) > -2]),
        "backend": draw.choice(["native", "native", "xla"]),
    }
    pool = draw.choice(
        [
            functools.partial(jaxpool.max_pool, return_indices=True),
            functools.partial(jaxpool.avg_pool, count_include_pad=draw.random() < 0.5),
            functools.partial(jaxpool.lp_pool, p=draw.choice([1, 2, 3, 9])),
        ]
    )
    x = (planted if pool.func is jaxpool.max_pool else tied)(2, *sizes, 2)
    compare(functools.partial(pool, **options), x, spec)


def test_explain_says_what_moves():
    def explained(kind, padding):
        sharding = jax.NamedSharding(mesh_of(kind), ROWS)
        x = jax.ShapeDtypeStruct((4, 32, 32, 8), np.float32, sharding=sharding)
        return jaxpool.explain(lambda x: jaxpool.max_pool(x, 5, 1, padding), x)

    assert "nothing along axis 0 or 3" in explained(AUTO, "SAME")
    assert "a halo of 4 of operand 0 along axis 1" in explained(EXPLICIT, "SAME")
    assert "result_gathered_along_axis_1" in explained(EXPLICIT, [(0, 1), (0, 0)])


def test_xla_splits_the_pool_if_a_private_function_changes(monkeypatch):
    monkeypatch.setattr(partitioner.mlir, "build_mlir_module_helper", lambda: None)
    monkeypatch.setattr(partitioner, "_works", partitioner._works.__wrapped__)
    executable = compare(lambda x: jaxpool.max_pool(x, 3, 2, 1), planted(2, 16, 4, 3), ROWS, [AUTO])
    assert not kernels(executable)


_STEP = """
    import sys
    import jax, numpy as np
    from jax._src.lib import xla_client

    if sys.argv[1] == "lost":
        del xla_client.register_custom_call_partitioner
    else:
        jax.config.update("jax_compilation_cache_dir", sys.argv[1])
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_num_cpu_devices", 2)
    import jaxpool

    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "a"), jax.P("a"))
    x = jax.device_put(np.float32([3, 1, 2, 0]), split)
    for pool in jaxpool.max_pool, jaxpool.min_pool:  # whose modules differ only in their keys
        step = jax.jit(jax.grad(lambda x: pool(x, 3, 1, "SAME", axes=0).sum()))
        print(np.asarray(step(x)).astype(int), end=" ")
    print(sum(event.endswith("cache_hits") for event in events))
"""


def test_the_compilation_cache_hits_in_another_process(tmp_path):
    for hits in (0, 2):
        assert output_of(start_python(_STEP, tmp_path)) == f"[2 0 2 0] [0 2 0 2] {hits}\n"


def test_the_import_needs_no_partitioner():
    assert output_of(start_python(_STEP, "lost")) == "[2 0 2 0] [0 2 0 2] 0\n"
