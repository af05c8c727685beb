"""What users must not lose by leaving `lax`: whole programs, eager calls, and the XLA path."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import jaxpool
from benchmarks import programs, timing, workloads
from benchmarks.contenders import Contender, in_jax, jaxpool_pool, lax_pool
from benchmarks.measure import data
from benchmarks.scaling import Ratios

_ROUNDS, _TURN = 9, 0.02  # ties are the rule here, and take many short turns to tell


def _speedup(theirs: Contender, ours: Contender, rounds: int = _ROUNDS) -> float:
    times = timing.race({"theirs": theirs, "ours": ours}, rounds, _TURN)
    return times["theirs"] / times["ours"]


def _call(function: Callable[..., Any], *arguments: Any) -> Contender:
    start = functools.partial(function, *arguments)
    # As one vector: a gradient that should be zero is all rounding, and agrees with nothing.
    return Contender(start, jax.block_until_ready, lambda tree: [ravel_pytree(tree)[0]])


def program_times(name: str, mode: str) -> dict[str, float]:
    def built(pools: programs.Pools) -> Contender:
        step, arguments = programs.step(name, pools, mode)
        return _call(jax.jit(step), *arguments)

    real = {"jaxpool": programs.JAXPOOL, "XLA path": programs.XLA_PATH, "Flax": programs.FLAX}
    contenders = {label: built(pools) for label, pools in real.items()}
    timing.require_agreement(contenders, 1e-3)
    return timing.race(contenders | {"free": built(programs.FREE)}, _ROUNDS, _TURN)


def _program(name: str, dtype: str) -> Ratios:
    for mode in programs.MODES if dtype == "float32" else ():
        times = program_times(name, mode)
        yield f"Program {name}, {mode}", times["Flax"] / times["jaxpool"]
        yield f"Program {name}, {mode}, on the XLA path", times["Flax"] / times["XLA path"]
        yield f"Program {name}, {mode}, with a free pool", times["Flax"] / times["free"]


def _eager(dtype: str) -> Ratios:
    x, flax = jnp.ones((2, 8, 8, 16), dtype), programs.FLAX
    halving = (2, 2), (2, 2)

    def patched(*arguments: Any) -> jax.Array:
        with jaxpool.patch():
            return flax.max(*arguments)

    for name, theirs, ours, windows in (
        ("global_avg_pool", lambda x: x.mean((1, 2)), jaxpool.global_avg_pool, ()),
        ("global_max_pool", lambda x: x.max((1, 2)), jaxpool.global_max_pool, ()),
        ("max_pool", flax.max, jaxpool.max_pool, halving),
        ("patched max_pool", flax.max, patched, halving),
    ):
        yield f"Eager {name}", _speedup(_call(theirs, x, *windows), _call(ours, x, *windows))


def _xla_path(workload: workloads.Workload, dtype: str) -> Ratios:
    for row in workloads.rows():
        if row[:3] != (workload, "NHWC", dtype) or not lax_pool(row):
            continue
        arrays = data(row)
        theirs, ours = (in_jax(p, row, *arrays) for p in (lax_pool(row), jaxpool_pool(row, "xla")))
        assert theirs and ours
        label = f"XLA path, {workload.name} {row.layout} {row.mode}"
        yield f"{label}: speed", _speedup(theirs, ours, rounds=3)
        extra = _temporary_bytes(ours) - _temporary_bytes(theirs)
        yield f"{label}: temporary memory beyond `lax`'s, in inputs", extra / arrays[0].nbytes


def _temporary_bytes(contender: Any) -> int:
    step = contender.start
    return step.func.lower(*step.args).compile().memory_analysis().temp_size_in_bytes


SUITES: dict[str, Callable[[str], Ratios]] = {
    **{f"program_{name}": functools.partial(_program, name) for name in programs.PROGRAMS},
    "eager_call": _eager,
    **{
        f"xla_path_{workload.name}": functools.partial(_xla_path, workload)
        for workload in workloads.CORE + workloads.FAMILY
    },
}
