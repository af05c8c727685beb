"""One row: its data, a check that the contenders agree, and their times."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from benchmarks.calls import gpu_batch
from benchmarks.contenders import Builder, jaxpool_pool
from benchmarks.floor import floor
from benchmarks.workloads import Row


@functools.cache
def _some_noise(dtype: str, seed: int) -> np.ndarray:
    """Of a prime length, so that its repeats line up with no axis."""
    return np.random.default_rng(seed).standard_normal(1_000_003).astype(jnp.dtype(dtype))


def _noise(shape: tuple[int, ...], dtype: str, seed: int) -> Any:
    """On a GPU it stays there: copies to and from the host would take most of the run."""
    if jax.default_backend() == "gpu":
        return jax.random.normal(jax.random.key(seed, impl="rbg"), shape).astype(dtype)
    return np.resize(_some_noise(dtype, seed), shape)


def data(row: Row) -> tuple[np.ndarray, np.ndarray]:
    x = _noise(row.shape, row.dtype, 0)
    return x, _noise(jax.eval_shape(jaxpool_pool(row), x).shape, row.dtype, 1)


@functools.partial(jax.jit, static_argnums=0)
def _difference(row: Row, x: jax.Array, ours: list, theirs: list) -> jax.Array:
    """The largest of the relative errors of a peer's results."""

    def comparable(results: list) -> list[jax.Array]:
        y, *gradient = (result.astype(np.float32) for result in results)
        if row.workload.op != "max":
            return [y, *gradient]
        # Libraries differ in which of equal maxima gets the gradient. These sums do not.
        return [y, *(terms.sum(row.axes) for dx in gradient for terms in (dx, dx * x))]

    pairs = zip(comparable(ours), comparable(theirs), strict=True)
    return jnp.max(jnp.array([jnp.sqrt(((a - b) ** 2).sum() / (a**2).sum()) for a, b in pairs]))


def _tolerance(row: Row) -> float:
    if row.dtype == "float32":
        return 1e-5
    return 0.01 if row.workload.bins == 1 else 0.1  # peers add up windows in bfloat16


def measure(row: Row, builders: Mapping[str, Builder]) -> tuple[dict[str, float], dict[str, str]]:
    """The times, and why each peer that has none failed or disagreed."""
    if jax.default_backend() == "gpu":
        shape = gpu_batch(row.workload.shape), *row.workload.shape[1:]
        row = row._replace(workload=dataclasses.replace(row.workload, shape=shape))
    arrays = data(row)
    jaxpool = builders["jaxpool"](row, *arrays)
    contenders, failures = {"jaxpool": jaxpool}, {}
    ours = jaxpool.arrays(jaxpool.start())
    for name, build in builders.items():
        try:
            if name == "jaxpool" or not (peer := build(row, *arrays)):
                continue
            error = float(_difference(row, arrays[0], ours, peer.arrays(peer.start())))
        except Exception as failure:
            failures[name] = repr(failure)
            continue
        if error <= _tolerance(row):
            contenders[name] = peer
        else:
            failures[name] = f"it differs from jaxpool by {error:.2g} of the norm"
    del ours
    return timing.race(contenders | {"floor": floor(row, *arrays)}), failures
