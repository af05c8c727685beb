"""What a training step moves between devices and holds on each, with Flax's pooling and with ours.

The figures are the compiler's, so nothing is run. Flax's are those of an `Auto` mesh.
"""

import argparse
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

import jaxpool
from benchmarks import traffic

Model = Callable[[jax.Array], jax.Array]


class Case(NamedTuple):
    """The mesh axis "a" has all the devices, unless "b" is named too. Then each has some."""

    shape: tuple[int, ...]
    spec: tuple[str | None, ...]
    flax: Model
    jaxpool: Model
    uneven_result: int = 0  # its bytes: no type on an `Explicit` mesh can split it


class Cost(NamedTuple):
    """In bytes, for one device."""

    moved: int  # the results of its collectives
    held: int  # its arguments, results and temporaries


def _flax(x: jax.Array, is_max: bool, window: int, stride: int, padding: str) -> jax.Array:
    """What `flax.linen.max_pool` and `avg_pool` do."""
    windows, strides = ((1, *[n] * (x.ndim - 2), 1) for n in (window, stride))
    if is_max:
        return lax.reduce_window(x, -math.inf, lax.max, windows, strides, padding)
    return lax.reduce_window(x, 0.0, lax.add, windows, strides, padding) / math.prod(windows)


def pools(is_max: bool, *options: Any) -> tuple[Model, Model]:
    ours = jaxpool.max_pool if is_max else jaxpool.avg_pool
    return lambda x: _flax(x, is_max, *options), lambda x: ours(x, *options)


def _padded(is_max: bool, mode: Any, window: int, stride: int) -> tuple[Model, Model]:
    edge = window // 2
    ours = jaxpool.max_pool if is_max else jaxpool.avg_pool

    def flax(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0), (edge, edge), (edge, edge), (0, 0)], mode)
        return _flax(x, is_max, window, stride, "VALID")

    return flax, lambda x: ours(x, window, stride, edge, padding_mode=mode)


def _network(side: int, x: jax.Array) -> jax.Array:
    """Its convolutions are of one pixel, since an `Explicit` mesh has no halos for larger ones."""
    for pair in (pools(True, 3, 2, "SAME"), pools(False, 2, 2, "VALID")):
        x = pair[side](jax.nn.relu(x @ np.eye(x.shape[-1], 32, dtype=np.float32)))
    return jaxpool.global_avg_pool(x) if side else x.mean((1, 2))


def _valid(x: jax.Array) -> jax.Array:
    return lax.stop_gradient(x).sum(-1, keepdims=True) > 0


def _tokens(x: jax.Array) -> np.ndarray:
    return np.random.default_rng(0).random((*x.shape[:2], 1)) < 0.8


def _masked_average(x: jax.Array) -> jax.Array:
    sums, counts = (_flax(jnp.where(_valid(x), v, 0), False, 3, 1, "SAME") for v in (x, 1.0))
    return sums / jnp.maximum(counts, 1 / 9)


def _roi_align(x: jax.Array) -> jax.Array:
    corners = np.sort(np.random.default_rng(0).random((len(x), 16, 2, 2), np.float32) * 64, 2)
    return jaxpool.roi_align(x, corners.reshape(-1, 16, 4), 7, sampling_ratio=2)


def _roi_products(x: jax.Array) -> jax.Array:
    """Flax has no RoI align. This has the shapes of one in matrix products."""
    rows, columns = np.random.default_rng(0).random((2, len(x), 16, 7, 64), np.float32)
    return jnp.einsum("nbih,nbjw,nhwc->nbijc", rows, columns, x)


_IMAGES, _ROWS, _COLUMNS = (8, 96, 96, 64), (None, "a"), (None, None, "a")
_CHANNELS, _TILES = (None, None, None, "a"), (None, "a", "b")
_GLOBAL_MAX = lambda x: x.max((1, 2)), jaxpool.global_max_pool
_MASKED_MEAN = (
    lambda x: x.mean(1, where=_tokens(x)),
    lambda x: jaxpool.global_avg_pool(x, axes=1, where=_tokens(x)),
)

CASES = {
    "A CNN, by rows": Case(
        (8, 96, 96, 8), _ROWS, functools.partial(_network, 0), functools.partial(_network, 1)
    ),
    "Max 3/2, by examples": Case(_IMAGES, ("a",), *pools(True, 3, 2, "SAME")),
    "Max 3/2, by channels": Case(_IMAGES, _CHANNELS, *pools(True, 3, 2, "SAME")),
    "Max 3/2, by tiles": Case(_IMAGES, _TILES, *pools(True, 3, 2, "SAME")),
    "Max 2/2, by examples and rows": Case(_IMAGES, ("a", "b"), *pools(True, 2, 2, "VALID")),
    "Average 3/1, by rows": Case(_IMAGES, _ROWS, *pools(False, 3, 1, "SAME")),
    "A volume's max 3/2, by depth": Case((1, 96, 48, 48, 16), _ROWS, *pools(True, 3, 2, "SAME")),
    "Global max, by rows": Case(_IMAGES, _ROWS, *_GLOBAL_MAX),
    "Global average, by tiles": Case(
        _IMAGES, _TILES, lambda x: x.mean((1, 2)), jaxpool.global_avg_pool
    ),
    "A masked mean of tokens, by features": Case((16, 512, 512), _COLUMNS, *_MASKED_MEAN),
    "A masked mean of tokens, by tokens": Case((16, 512, 512), _ROWS, *_MASKED_MEAN),
    "A masked average 3/1, by rows": Case(
        _IMAGES,
        _ROWS,
        _masked_average,
        lambda x: jaxpool.avg_pool(x, 3, 1, "SAME", False, where=_valid(x)),
    ),
    "A wrapped globe's average 5/1, by longitude": Case(
        (1, 180, 360, 64), _COLUMNS, *_padded(False, "wrap", 5, 1)
    ),
    "Reflected max 3/2, by rows": Case(_IMAGES, _ROWS, *_padded(True, "reflect", 3, 2)),
    '"VALID" max 3/2, by rows that do not divide': Case(
        _IMAGES, _ROWS, *pools(True, 3, 2, "VALID"), 4 * 8 * 47 * 47 * 64
    ),
    "L2 norm 3/2, by rows": Case(
        _IMAGES,
        _ROWS,
        lambda x: jnp.sqrt(9 * _flax(x * x, False, 3, 2, "SAME")),
        lambda x: jaxpool.lp_pool(x, 3, 2, "SAME"),
    ),
    "RoI align, by channels": Case((2, 64, 64, 256), _CHANNELS, _roi_products, _roi_align),
}

_COLLECTIVE = re.compile(
    r" = (.+?) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-done)?\("
)


def moved(hlo: str) -> int:
    """The bytes that the collectives of an optimised program return."""
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", " ".join(_COLLECTIVE.findall(hlo)))
    return sum(
        math.prod(map(int, filter(None, sizes.split(",")))) * int(bits or 8) // 8
        for bits, sizes in arrays
    )


def cost(case: Case, model: Model, kind: AxisType, devices: Sequence[Any]) -> Cost:
    sizes = (-1, math.isqrt(len(devices)) if "b" in case.spec else 1)
    mesh = Mesh(np.reshape(devices, sizes), ("a", "b"), (kind, kind))
    sharding = NamedSharding(mesh, PartitionSpec(*case.spec))
    step = jax.jit(jax.grad(lambda x: jnp.square(model(x)).sum()), out_shardings=sharding)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        traced = step.trace(jax.ShapeDtypeStruct(case.shape, np.float32, sharding=sharding))
    lowered = traced.lower(lowering_platforms=("cpu" if devices[0].platform == "cpu" else "cuda",))
    compiled = lowered.compile({"xla_backend_optimization_level": 0, "xla_gpu_autotune_level": 0})
    memory: Any = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return Cost(moved(compiled.as_text()), held)


def compare(case: Case, devices: Sequence[Any]) -> list[Cost]:
    """Flax's cost, and ours on an `Auto` and on an `Explicit` mesh."""
    ours = [cost(case, case.jaxpool, kind, devices) for kind in (AxisType.Auto, AxisType.Explicit)]
    return [cost(case, case.flax, AxisType.Auto, devices), *ours]


def _row(name: str, case: Case, devices: Sequence[Any]) -> str:
    cells = (f"{moved / 1e6:.3f} / {held / 1e6:.1f}" for moved, held in compare(case, devices))
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", help="compile for GPUs of this kind, such as H100")
    parser.add_argument("--scaling", action="store_true", help="at 4, 64 and 512 devices")
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 512 if options.scaling else 4)

    def devices(count: int) -> Sequence[Any]:
        return traffic.devices(options.card, count) if options.card else jax.devices()[:count]

    print("| MB moved / MB held | Flax, `Auto` | jaxpool, `Auto` | jaxpool, `Explicit` |")
    print("|---|---|---|---|")
    for name, case in CASES.items():
        if options.only in name and not options.scaling:
            print(_row(name, case, devices(4)), flush=True)
    for name in _SCALED if options.scaling else ():
        case = CASES[name]
        for count in (4, 64, 512):  # each device keeps its share
            dim = case.spec.index("a")
            shape = (*case.shape[:dim], case.shape[dim] // 4 * count, *case.shape[dim + 1 :])
            print(_row(f"{name}: {count}", case._replace(shape=shape), devices(count)), flush=True)


_SCALED = [name for name in CASES if "volume" in name or "globe" in name or "Global max" in name]

if __name__ == "__main__":
    main()
