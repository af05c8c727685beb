"""`pool(relu(x * a + b))`, with `a` and `b` for each channel: a pool as networks have it."""

import functools
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import contenders, timing
from benchmarks.contenders import Contender, Pool
from benchmarks.measure import data
from benchmarks.scaling import Ratios
from benchmarks.workloads import CORE, FAMILY, Row, Workload

_NAMES = "resnet_stem", "vgg_block2", "densenet_avg", "resnet_head", "global_max"


def _in_jax(pool: Pool | None, row: Row, x: np.ndarray, dy: np.ndarray, *terms: Any) -> Contender:
    assert pool

    @jax.jit
    def step(x: jax.Array, dy: jax.Array, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        def layer(x: jax.Array) -> jax.Array:
            return pool(jax.nn.relu((x * a + b).astype(x.dtype)))

        if row.mode == "forward":
            return (layer(x),)
        y, pull_back = jax.vjp(layer, x)
        return y, *pull_back(dy)

    placed = (t if row.layout == "NHWC" else t[:, None, None] for t in terms)
    arguments = jax.device_put((x, dy, *placed))
    return Contender(functools.partial(step, *arguments), jax.block_until_ready)


def _in_torch(row: Row, x: np.ndarray, dy: np.ndarray, *terms: Any) -> Contender:
    import torch

    a, b = (torch.from_dlpack(jnp.asarray(t[:, None, None])).clone() for t in terms)
    return contenders.pytorch(row, x, dy, True, lambda x: torch.relu((x * a + b).to(x.dtype)))


def measure(row: Row) -> dict[str, float]:
    """The milliseconds of each contender, and of jaxpool's pool alone."""
    x, dy = data(row)
    terms = np.random.default_rng(0).standard_normal((2, row.workload.shape[-1]), np.float32)
    pools = {"jaxpool": contenders.jaxpool_pool(row), "lax": contenders.lax_pool(row)}
    fused = {name: _in_jax(pool, row, x, dy, *terms) for name, pool in pools.items()}
    if importlib.util.find_spec("torch") and contenders.compiles_on_cpu(row):
        fused["torch.compile"] = _in_torch(row, x, dy, *terms)
    # Libraries differ in which of equal maxima gets the gradient, so only the results must agree.
    results = {n: c._replace(arrays=lambda r, c=c: c.arrays(r)[:1]) for n, c in fused.items()}
    timing.require_agreement(results, 1e-5 if row.dtype == "float32" else 0.1)
    alone = contenders.in_jax(pools["jaxpool"], row, x, dy)
    assert alone
    return timing.race(fused | {"alone": alone})


def _suite(workload: Workload, layout: str, mode: str, dtype: str) -> Ratios:
    times = measure(Row(workload, layout, dtype, mode))
    label, own = f"Fused {workload.name} {layout} {mode}", times.pop("jaxpool")
    yield f"{label}: time over the lone pool's", own / times.pop("alone")
    for peer, time in times.items():
        yield f"{label}: `{peer}`'s time over jaxpool's", time / own


SUITES = {
    f"fused_{w.name} {layout} {mode}": functools.partial(_suite, w, layout, mode)
    for w in CORE + FAMILY
    if w.name in _NAMES
    for layout, mode in (("NHWC", "forward"), ("NCHW", "forward"), ("NHWC", "backward"))
}
