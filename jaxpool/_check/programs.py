"""Programs in which XLA does something to a call: shares its buffers, moves it, or records it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import compute_on

import jaxpool
from jaxpool._backends import extension
from jaxpool._backends.choose import Backend
from jaxpool._check.check import Check, Outcome, require_same, whole_numbers

Results = dict[str, jax.Array]
_RUNS = 3  # a CUDA graph is recorded in one, and replayed on new buffers in the next


class Program(NamedTuple):
    function: Callable[[jax.Array, Backend], Results]  # of `x` and a backend
    shape: tuple[int, ...]
    backend: Backend = "native"
    options: dict[str, Any] | None = None  # for XLA's GPU compiler


def _placed(function: Callable[..., Any], compute_type: str) -> Callable[..., Any]:
    decorate: Any = getattr(compute_on, "compute_on2", compute_on.compute_on)  # renamed in JAX 0.11
    return decorate(function, compute_type=compute_type, out_memory_spaces=jax.memory.Space.Device)


def _in_place(x: jax.Array, backend: Backend) -> Results:
    return {"result": x.at[1].set(jaxpool.max_pool(x[1], (3, 3), 1, "SAME", backend=backend))}


def _in_place_in_a_loop(x: jax.Array, backend: Backend) -> Results:
    def step(i: jax.Array, x: jax.Array) -> jax.Array:
        return x.at[i].set(jaxpool.max_pool(x[i], (3, 3), 1, "SAME", backend=backend))

    return {"result": jax.lax.fori_loop(0, len(x), step, x)}


def _odd_addresses(x: jax.Array, backend: Backend) -> Results:
    pools: dict[str, Callable[..., Any]] = {
        "avg 2x2/2": lambda x: jaxpool.avg_pool(x, (2, 2), 2, backend=backend),
        "max 7x7/1": lambda x: jaxpool.max_pool(x, (7, 7), 1, 3, backend=backend),
        "global max": lambda x: jaxpool.global_max_pool(x, backend=backend),
    }
    if backend != "cudnn":
        boxes = np.array([[[0, 0, 8, 8]], [[1, 2, 5, 4]]], np.float32)
        pools["RoI align"] = lambda x: jaxpool.roi_align(x, boxes, 2, backend=backend)
    # XLA passes a slice as a pointer only if the call is its one user.
    return {
        name: pool(x[start : start + 1024].reshape(2, 8, 8, 8))
        for start, (name, pool) in zip((1, 3, 5, 7), pools.items(), strict=False)
    }


def _minus_infinity(x: jax.Array, backend: Backend) -> Results:
    x = jnp.where(x < 6, -np.inf, x)
    return {"result": jaxpool.max_pool(x, (2, 2), 2, backend=backend)}


def _on_the_host(x: jax.Array, backend: Backend) -> Results:
    pool = _placed(lambda x: jaxpool.max_pool(x, (3, 3), 2, backend=backend), "device_host")
    return {"result": pool(x) + 1}


def _with_scratch(x: jax.Array, backend: Backend) -> jax.Array:
    return jaxpool.global_avg_pool(x, backend=backend)


def _on_two_streams(x: jax.Array, backend: Backend) -> Results:
    pool = functools.partial(_with_scratch, backend=backend)
    if backend == "xla":
        return {f"stream {i}": pool(x + i) for i in (1, 2)}
    return {f"stream {i}": _placed(pool, f"gpu_stream:{i}")(x + i) for i in (1, 2)}


def _training_step(x: jax.Array, backend: Backend) -> Results:
    def loss(x: jax.Array) -> jax.Array:
        return _with_scratch(jaxpool.max_pool(x, (3, 3), 2, 1, backend=backend), backend).sum()

    value, gradient = jax.value_and_grad(loss)(x)
    return {"loss": value, "gradient": gradient}


def _on_every_device(x: jax.Array, backend: Backend) -> Results:
    """Pools lie between collectives, where a kernel that is still loading can deadlock."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P())
    def step(x: jax.Array) -> Results:
        return jax.lax.psum(_training_step(x + jax.lax.pmax(x, "batch"), backend), "batch")

    return step(x)


_GIANT = 1, 512, 512, 4  # whose global pool takes scratch
_IN_A_GRAPH = "in a CUDA graph"


def programs(is_on_gpu: bool, devices: int) -> dict[str, Program]:
    found = {}
    if devices > 1:  # first, while no kernel is loaded
        found[f"first step on {devices} devices"] = Program(_on_every_device, (devices, 32, 32, 8))
    found |= {
        "update in place": Program(_in_place, (4, 2, 64, 64, 8)),
        "update in place, in a loop": Program(_in_place_in_a_loop, (4, 2, 64, 64, 8)),
        "odd addresses": Program(_odd_addresses, (1040,)),
        "on the host": Program(_on_the_host, (2, 16, 16, 8), "auto"),
    }
    if is_on_gpu:
        streams = {"xla_gpu_experimental_stream_annotation": True}
        graph = {
            "xla_gpu_graph_min_graph_size": 1,
            "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
        }
        found |= {
            "scratch on two streams": Program(_on_two_streams, _GIANT, options=streams),
            _IN_A_GRAPH: Program(_training_step, _GIANT, options=graph),
            "cuDNN, update in place": Program(_in_place, (4, 2, 64, 64, 8), "cudnn"),
            "cuDNN, odd addresses": Program(_odd_addresses, (1040,), "cudnn"),
            "cuDNN, windows of -inf": Program(_minus_infinity, (2, 16, 16, 8), "cudnn"),
        }
    return found


def _compare(program: Program, _: Outcome) -> None:
    ours = jax.jit(lambda x: program.function(x, program.backend), compiler_options=program.options)
    theirs = jax.jit(lambda x: program.function(x, "xla"))
    for seed in range(_RUNS):
        x = whole_numbers(program.shape, seed)
        found = jax.device_get(ours(x))
        require_same(found, {name: y for name, y in theirs(x).items() if name in found})


def _compare_in_a_graph(program: Program, outcome: Outcome) -> None:
    assert extension.cuda, extension.MISSING_CUDA
    before = extension.cuda.captured_calls()
    _compare(program, outcome)
    if extension.cuda.captured_calls() == before:
        raise RuntimeError("XLA captured no call in a graph")


def checks(is_on_gpu: bool) -> Iterator[Check]:
    for name, program in programs(is_on_gpu, jax.device_count()).items():
        compare = _compare_in_a_graph if name == _IN_A_GRAPH else _compare
        yield Check("programs", name, "", functools.partial(compare, program))
