"""One row: its data, a check that the contenders agree, and their times."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from benchmarks.contenders import Builder, jaxpool_pool
from benchmarks.floor import floor
from benchmarks.workloads import Row

_GPU_ELEMENTS = 2**27  # several times any L2 cache, even in bfloat16


def _noise(shape: tuple[int, ...], dtype: str, seed: int) -> np.ndarray:
    return np.array(jax.random.normal(jax.random.key(seed, impl="rbg"), shape).astype(dtype))


def data(row: Row) -> tuple[np.ndarray, np.ndarray]:
    x = _noise(row.shape, row.dtype, 0)
    return x, _noise(jax.eval_shape(jaxpool_pool(row), x).shape, row.dtype, 1)


def _require_agreement(row: Row, name: str, ours: list, theirs: list) -> None:
    # Peers add up in bfloat16, and `jnp.max` shares a gradient among ties, which bfloat16 has.
    tolerance = 1e-5 if row.dtype == "float32" else 0.5 if row.workload.bins == 1 else 0.1
    for a, b in zip(ours, theirs, strict=True):
        a, b = jnp.asarray(a, np.float32), jnp.asarray(b, np.float32)
        error = float(jnp.linalg.norm((a - b).ravel()) / jnp.linalg.norm(a.ravel()))
        if not error <= tolerance:
            raise RuntimeError(f"{row.label}: {name} and jaxpool differ by {error:.2g} of the norm")


def measure(row: Row, builders: Mapping[str, Builder]) -> dict[str, float]:
    if jax.default_backend() == "gpu":
        batch, *rest = row.workload.shape
        shape = batch * math.ceil(_GPU_ELEMENTS / math.prod(row.shape)), *rest
        row = row._replace(workload=dataclasses.replace(row.workload, shape=shape))
    arrays = data(row)
    contenders = {name: built for name, build in builders.items() if (built := build(row, *arrays))}
    results = ((name, c.arrays(c.start())) for name, c in contenders.items())
    _, ours = next(results)
    for name, theirs in results:
        _require_agreement(row, name, ours, theirs)
    del ours
    return timing.race(contenders | {"floor": floor(row, *arrays)})
