"""Pooled axes that are split over the devices of an `Explicit` mesh.

Halos are the same on every backend, so only the tests of edges run on more than the kernels.
"""

import re

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P
from programs import CALLS, assert_same, collectives, compiled, every_call, run, tied

import jaxpool

pytestmark = pytest.mark.cpu

ROWS = P(None, ("a", "b"))
TILES = P(None, "a", "b")


def compare(calls, x, spec, types=(AxisType.Explicit,) * 2, tolerance=1e-6, backend="native"):
    """Holds the sharded results against those on one device, and returns the program."""
    function = every_call(backend, calls)
    expected = run(function, x)
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), types)):
        sharded = jax.device_put(x, spec)
        executable = compiled(function, sharded)
        results = executable(sharded)
    assert_same(results, expected, tolerance)
    for *_, gradient in results.values():
        assert gradient.sharding.is_equivalent_to(sharded.sharding, x.ndim)
    return executable


def largest_array(executable):
    shapes = re.findall(r"\bf32\[([\d,]+)\]", executable.as_text())
    return max(np.prod(list(map(int, shape.split(",")))) for shape in shapes)


def edge_rules(*args, **options):
    """The calls whose results depend on telling padding from a neighbour's elements."""

    def call(pool, **more):
        return lambda x, backend: pool(
            x, *args, axes=range(1, x.ndim - 1), **options, **more, backend=backend
        )

    return {
        "max": call(jaxpool.max_pool, return_indices=True),
        "padded": call(jaxpool.avg_pool, count_include_pad=True),
        "real": call(jaxpool.avg_pool, count_include_pad=False),
    }


@pytest.mark.parametrize("spec", [ROWS, TILES], ids=["rows", "tiles"])
def test_only_halos_are_exchanged(spec):
    calls = {name: CALLS[name] for name in ("max", "min", "avg", "adaptive_max")}
    executable = compare(calls, tied(2, 16, 8, 3), spec)
    assert collectives(executable) == {"collective-permute"}


def test_a_volume_never_sits_on_one_device():
    def pool_and_unpool(x, backend):
        values, indices = jaxpool.max_pool(x, 3, 2, "SAME", return_indices=True, backend=backend)
        return jaxpool.max_unpool(values, indices, x.shape[1:-1], backend=backend)

    calls = {
        "unpool": pool_and_unpool,
        "max": jaxpool.global_max_pool,
        "avg": jaxpool.global_avg_pool,
    }
    x = tied(1, 64, 8, 8, 2)
    assert largest_array(compare(calls, x, ROWS)) < x.size / 2


def test_windows_within_a_shard_need_no_communication():
    calls = edge_rules(2, 2) | {"adaptive_avg": CALLS["adaptive_avg"]}
    assert not collectives(compare(calls, tied(2, 16, 6, 3), ROWS))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (8, {"window_shape": 3, "strides": 1, "padding": 1}),
        (16, {"window_shape": 11, "strides": 1, "padding": "SAME"}),
        (12, {"window_shape": 5, "strides": 1}),
        (12, {"window_shape": 3, "strides": 2, "padding": [(4, 0)], "ceil_mode": True}),
        (16, {"window_shape": 2, "strides": 3, "padding": [(-2, -2)], "dilation": 2}),
        (4, {"window_shape": 2, "strides": 1, "padding": [(6, 3)]}),
    ],
    ids=["plain", "far halo", "drifting", "ceil_mode", "cropped", "all padding"],
)
def test_edges_follow_the_rules(backend, size, options):
    x = tied(2, size, 3)
    x[0] = -np.inf  # still beats the padding
    x[1, size // 2, 0] = np.nan
    executable = compare(edge_rules(**options), x, ROWS, backend=backend)
    assert collectives(executable) == {"collective-permute"}


def test_gradients_at_a_boundary_round_once():
    x = np.random.default_rng(0).normal(size=(2, 16, 8)).astype(jnp.bfloat16)
    compare(edge_rules(7, 1, "SAME"), x, ROWS, tolerance=0)


@pytest.mark.parametrize("spec", [ROWS, TILES], ids=["rows", "tiles"])
def test_global_pooling_keeps_the_tie_rule_and_rounds_once(spec):
    calls = {name: CALLS[name] for name in ("global_max", "global_avg")}
    compare(calls, tied(2, 8, 64, 3, dtype=jnp.bfloat16), spec, tolerance=0)


def test_unpooling_reaches_any_shard():
    indices = np.random.default_rng(0).integers(-8, 56, (2, 4, 4, 3))  # repeats, and strays

    def unpool(x, backend):
        return jaxpool.max_unpool(x, indices, (8, 6), backend=backend)

    compare({"unpool": unpool}, tied(*indices.shape), TILES)


def test_a_result_that_does_not_divide_is_gathered():
    calls = edge_rules(3, 2) | {"unpool": CALLS["unpool"]}
    assert "all-gather" in collectives(compare(calls, tied(2, 12, 6, 3), ROWS))


def test_mesh_axes_in_another_order():
    compare({"unpool": CALLS["unpool"]}, tied(2, 8, 4, 3), P(None, ("b", "a")))


def test_a_halo_beside_an_auto_batch():
    types = AxisType.Auto, AxisType.Explicit
    executable = compare(edge_rules(3, 1, 1), tied(2, 8, 3), P("a", "b"), types)
    assert collectives(executable) == {"collective-permute"}


def test_vmap_and_second_derivatives():
    def curvature(x, backend):
        def loss(x):
            return (jaxpool.max_pool(x, (3,), 1, 1, backend=backend) ** 3).sum()

        return jax.vmap(jax.grad(loss))(x)

    executable = compare({"curvature": curvature}, tied(2, 8, 3), P("a", "b"))
    assert collectives(executable) == {"collective-permute"}


@pytest.mark.slow
@hypothesis.settings(max_examples=25)
@hypothesis.given(data=st.data())
def test_random_geometries(backend, data):
    def draw(low, high):
        return data.draw(st.integers(low, high))

    size, out, window, stride, dilation = (
        4 * draw(1, 4),
        4 * draw(1, 3),
        *map(draw, [1] * 3, [6, 4, 3]),
    )
    low = draw(-3, 8)
    # Anything short of a whole stride more or less gives `out` windows in one mode or the other.
    high = (
        (out - 1) * stride + (window - 1) * dilation + 1 - size - low + draw(1 - stride, stride - 1)
    )
    options = {"padding": [(low, high)], "dilation": dilation, "ceil_mode": bool(draw(0, 1))}
    compare(edge_rules(window, stride, **options), tied(2, size, 3), ROWS, backend=backend)
