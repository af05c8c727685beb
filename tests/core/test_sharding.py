"""Sharded batches and channels, on four CPU devices. `test_halo.py` splits the pooled axes."""

import functools
import socket

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from programs import (
    CALLS,
    assert_same,
    collectives,
    compiled,
    every_call,
    kernels,
    output_of,
    run,
    start_python,
    tied,
    with_derivatives,
)

import jaxpool

pytestmark = pytest.mark.cpu

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
X = tied(4, 8, 6, 4)
BOXES = np.float32([[[0, 1, 4, 5]]] * 4)
FEW = {name: CALLS[name] for name in ("avg", "unpool")}


def mesh_of(*types):
    return jax.make_mesh((2, 2), ("a", "b"), types * (2 // len(types)))


@functools.cache
def unsharded(backend):
    return run(every_call(backend), X)


def check(function, x, expected, backend):
    executable = compiled(function, x)
    results = executable(x)
    assert_same(results, {name: expected[name] for name in results})
    assert bool(kernels(executable)) == (backend == "native")
    return results, collectives(executable)


@pytest.mark.parametrize(
    ("types", "spec", "calls"),
    [
        ((AUTO,), P(("a", "b")), CALLS),
        ((EXPLICIT,), P("a", None, None, "b"), CALLS),
        ((EXPLICIT, AUTO), P(("a", "b")), FEW),
        ((AUTO, EXPLICIT), P("a", None, None, "b"), FEW),
    ],
    ids=["auto", "explicit", "mixed batch", "mixed channels"],
)
def test_batch_and_channels_need_no_communication(backend, types, spec, calls):
    with jax.set_mesh(mesh_of(*types)):
        x = jax.device_put(X, spec)
    expected = unsharded(backend)
    with jax.set_mesh(x.sharding.mesh):
        results, communication = check(every_call(backend, calls), x, expected, backend)
    assert not communication
    for *_, gradient in results.values():
        assert gradient.sharding.is_equivalent_to(x.sharding, x.ndim)


@pytest.mark.parametrize("spec", [P(), P("a", "b")], ids=str)
def test_eager_calls_need_no_current_mesh(backend, spec):
    x = jax.device_put(X, NamedSharding(mesh_of(EXPLICIT), spec))
    results = CALLS["unpool"](x, backend=backend)
    assert_same(results, unsharded(backend)["unpool"][0])
    assert results[0].sharding.is_equivalent_to(x.sharding, x.ndim)


@pytest.mark.parametrize("axis", [0, 2, 3])
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT], ids=str)
def test_vmap_over_a_sharded_axis_needs_no_communication(kind, axis):
    def mapped(x):
        calls = every_call("native", FEW)
        return jax.vmap(calls, axis)(x)

    moved = np.moveaxis(X, 0, axis)
    expected = run(mapped, moved)
    with jax.set_mesh(mesh_of(kind)):
        x = jax.device_put(moved, P(*[None] * axis, ("a", "b")))
        assert not check(mapped, x, expected, "native")[1]


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_needs_no_communication(backend, check_vma):
    calls = CALLS if check_vma else FEW
    spec = P(("a", "b"))

    def mapped(call):
        return lambda x, backend: jax.shard_map(
            functools.partial(call, backend=backend),
            mesh=mesh_of(AUTO),
            in_specs=spec,
            out_specs=spec,
            check_vma=check_vma,
        )(x)

    function = every_call(backend, {name: mapped(call) for name, call in calls.items()})
    x = jax.device_put(X, NamedSharding(mesh_of(AUTO), spec))
    assert not check(function, x, unsharded(backend), backend)[1]


def test_explicit_axes_inside_a_partial_shard_map(backend):
    def call(x, backend):
        pool = functools.partial(CALLS["unpool"], backend=backend)
        return jax.shard_map(pool, out_specs=P("a"), axis_names={"a"})(x)

    expected = unsharded(backend)
    with jax.set_mesh(mesh_of(EXPLICIT)):
        x = jax.device_put(X, P("a", "b"))
        check(every_call(backend, {"unpool": call}), x, expected, backend)


@pytest.mark.parametrize("replicated", ["inputs", "values", "indices"])
def test_gradients_of_replicated_inputs_under_shard_map(backend, replicated):
    """Each must be summed over the devices exactly once."""
    indices = tied(4, 2, 3, 4, dtype=np.int32) + 3
    shared, own = tied(1, 2, 3, 4, seed=1), tied(4, 2, 3, 4, seed=2)
    unpool = functools.partial(jaxpool.max_unpool, output_shape=(2, 3), backend=backend)

    def local(shared, own, own_indices):
        if replicated == "values":
            return unpool(shared, own_indices) * own
        if replicated == "indices":
            return unpool(own, indices[:1]) * shared
        pools = jaxpool.max_pool, jaxpool.avg_pool
        return sum(pool(shared, 2, 1, "SAME", backend=backend) for pool in pools) * own

    def gradients(function):
        def loss(*args):
            return (function(*args, indices) ** 2).sum()

        return run(jax.grad(loss, (0, 1)), shared, own)

    split = P(("a", "b"))
    mapped = jax.shard_map(local, mesh=mesh_of(AUTO), in_specs=(P(), split, split), out_specs=split)
    one_by_one = jax.vmap(lambda shared, *own: local(shared, *(x[None] for x in own)), (None, 0, 0))
    assert_same(gradients(mapped), gradients(one_by_one))


@pytest.mark.parametrize("specs", [(P("a"), P()), (P(), P("a")), (P("a"), P(None, "b"))], ids=str)
def test_unpool_takes_operands_that_are_split_differently(backend, specs):
    indices = tied(*X.shape, dtype=np.int32) * 11

    def unpool(values, indices):
        place = functools.partial(jaxpool.max_unpool, output_shape=(8, 8), backend=backend)
        return with_derivatives(lambda values: place(values, indices))(values)

    expected = run(unpool, X, indices)
    with jax.set_mesh(mesh_of(EXPLICIT)):
        assert_same(run(unpool, *map(jax.device_put, (X, indices), specs)), expected)


def test_split_cotangents_map_over_an_input_that_is_on_no_mesh(backend):
    def pools(x):
        return [
            jaxpool.max_pool(x, 3, 2, 1, backend=backend),
            jaxpool.avg_pool(x, 3, 2, activation="relu", where=X != 1, backend=backend),
            jaxpool.lp_pool(x, 2, 2, backend=backend),
            jaxpool.roi_max_pool(x, BOXES, 2, backend=backend),
        ]

    def backward(x, factors):
        ys, pull_back = jax.vjp(pools, x)
        return jax.vmap(lambda factor: pull_back([factor * y for y in ys]))(factors)

    factors = np.float32([1, -2])
    expected = run(backward, X, factors)
    with jax.set_mesh(mesh_of(EXPLICIT)):
        assert_same(jax.jit(backward)(X, jax.device_put(factors, P("a"))), expected, 1e-6)


@pytest.mark.parametrize("specs", [(P(), P("a", "b")), (P("a"), P(None, "b"))], ids=str)
def test_a_tangent_may_be_split_otherwise_than_its_primal(specs):
    def pools(x):
        return [
            jaxpool.global_avg_pool(x),
            jaxpool.avg_pool(x, 3, 1, "REFLECT", backend="xla"),
            jaxpool.lp_pool(x, 2, 2),
            jaxpool.multiscale_roi_align([x], BOXES, 2, spatial_scales=[1]),
            jax.vmap(lambda x: jaxpool.max_pool(x, (2, 2), backend="xla"))(x),
            jax.grad(lambda x: jnp.square(jaxpool.global_max_pool(x)).sum())(x),
        ]

    def tangents(x, dx):
        return jax.jvp(pools, (x,), (dx,))[1]

    arrays = X, tied(*X.shape, seed=1)
    expected = run(tangents, *arrays)
    with jax.set_mesh(mesh_of(EXPLICIT)):
        assert_same(run(tangents, *map(jax.device_put, arrays, specs)), expected)
    dx = jax.device_put(arrays[1], NamedSharding(mesh_of(EXPLICIT), specs[1]))
    assert_same(jax.jvp(jaxpool.global_avg_pool, (X,), (dx,))[1], expected[0])  # and with no mesh


@pytest.mark.parametrize("pool", [jaxpool.roi_max_pool, jaxpool.roi_align])
def test_loops_of_the_xla_path_with_explicit_channels_in_a_shard_map(pool):
    def crop(x, boxes, backend="xla"):
        return pool(x, boxes, 2, backend=backend)

    expected = run(with_derivatives(lambda x: crop(x, BOXES, "native")), X)
    mapped = jax.shard_map(crop, out_specs=P("a"), axis_names={"a"})
    with jax.set_mesh(mesh_of(EXPLICIT)):
        x, boxes = map(jax.device_put, (X, BOXES), (P("a", None, None, "b"), P("a")))
        assert_same(run(with_derivatives(lambda x: mapped(x, boxes)), x), expected, 1e-5)


def test_pmap(backend):
    calls = every_call(backend, FEW)
    executable = jax.pmap(calls).lower(X).compile()
    assert_same(executable(X), run(jax.vmap(calls), X))
    assert not collectives(executable)


def test_unreduced_inputs_are_refused():
    """The maximum of a sum is not the sum of the maxima."""
    with jax.set_mesh(mesh_of(EXPLICIT)):
        a = jax.device_put(np.ones((4, 4), np.float32), P(None, "a"))
        pending = jnp.dot(a, a.T, out_sharding=P(unreduced={"a"}))
        with pytest.raises(ValueError, match="max_pool: inputs must not be unreduced"):
            jaxpool.max_pool(pending, 2, axes=0)


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    source = """
        import sys
        import jax, numpy as np
        from jax.sharding import PartitionSpec as P
        import jaxpool

        jax.config.update("jax_num_cpu_devices", 2)
        address, process = sys.argv[1], int(sys.argv[2])
        jax.config.update("jax_cpu_collectives_implementation", "gloo")
        local = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, 2, process, **local)
        whole = np.random.default_rng(0).integers(0, 4, (2, 8, 5, 3)).astype(np.float32)
        pool = lambda x: jaxpool.max_pool(x, 3, 1, "CIRCULAR", backend="native")
        step = jax.jit(jax.value_and_grad(lambda x: jaxpool.global_max_pool(x * pool(x)).sum()))
        total, gradient = jax.device_get(step(whole))

        # Each process holds half of the rows, so the halo crosses between them.
        for kind in jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit:
            mesh = jax.make_mesh((2, 2), ("rows", "batch"), (kind, kind))
            sharding = jax.NamedSharding(mesh, P("batch", "rows"))
            x = jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
            with jax.set_mesh(mesh):
                executable = step.lower(x).compile()
            results = executable(x)
            assert results[0] == total and "all-gather" not in executable.as_text()
            for shard in results[1].addressable_shards:
                np.testing.assert_array_equal(shard.data, gradient[shard.index])
        print(jax.process_count(), len(results[1].addressable_shards))
    """
    processes = [start_python(source, address, i) for i in range(2)]
    try:
        assert [output_of(process).splitlines()[-1] for process in processes] == ["2 2"] * 2
    finally:
        for process in processes:
            process.kill()
