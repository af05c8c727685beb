"""Seeded random calls, each against its own memory floor: a search for shapes that are slow."""

import dataclasses
import functools
import math
import random
import statistics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import floor, timing
from benchmarks.contenders import Contender
from benchmarks.scaling import Ratios

_RANDOM_CASES = 200
_MEGABYTES = 1, 16  # the range of the input's size
_TURN = 0.008  # seconds
_WORST_LISTED = 10


@dataclasses.dataclass(frozen=True)
class Case:
    function: str
    shape: tuple[int, ...]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    dtype: str = "float32"
    backward: bool = False  # forward plus backward

    def pool(self, x: jax.Array) -> jax.Array:
        return getattr(jaxpool, self.function)(x, *self.arguments, **self.keywords)

    def output_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(self.pool, jax.ShapeDtypeStruct(self.shape, self.dtype)).shape

    def __str__(self) -> str:
        keywords = (f"{name}={value}" for name, value in self.keywords.items())
        inputs = f"{self.dtype}{list(self.shape)}"
        call = f"{self.function}({', '.join([inputs, *map(repr, self.arguments), *keywords])})"
        return call + " backward" * self.backward


# Shapes that random draws seldom reach, and that a tiled kernel easily gets wrong.
HARD_CASES = (
    Case("max_pool", (1080, 1920), (3, 1, "SAME"), {"axes": (0, 1)}, "uint8"),
    Case("avg_pool", (1, 4096, 4096, 3), (1001, 1, "SAME"), backward=True),
    Case("avg_pool", (1, 2048, 2048, 1), (1001, 1, "SAME")),
    Case("max_pool", (1, 128, 128, 128, 1), (31, 1, "SAME")),
    Case("max_pool", (1, 1024, 1024, 3), (5, 1, "SAME"), {"dilation": 100}),
    Case("max_pool", (10**6,), (1000, 1), {"dilation": 2, "axes": 0}),
    Case("max_pool", (10**6,), (10**5, 1), {"axes": 0}),
    Case("avg_pool", (2 * 10**6,), (10**6, 10**4), {"axes": 0}),
    Case("adaptive_avg_pool", (1, 3, 1080, 1920), ((541, 961),), {"axes": (2, 3)}, backward=True),
    Case("adaptive_avg_pool", (1, 1024, 1024, 3), (700,)),
    Case("max_pool", (4, 32, 32, 32, 16), ((1, 3, 3, 3), 1), {"axes": (0, 1, 2, 3)}, backward=True),
    Case("max_pool", (16, 96, 340, 24), ((2, 4), (2, 4)), backward=True),
    Case("max_pool", (1, 1024, 1024, 1), (301, 1, "SAME"), backward=True),
    Case("global_max_pool", (1, 1080, 1920, 3), (), dtype="uint8"),
    Case("global_max_pool", (4, 256, 256, 32), (), dtype="bfloat16", backward=True),
    Case("global_max_pool", (256, 512, 7, 7), (), {"axes": (2, 3)}),
)


def _log_uniform(draw: random.Random, low: float, high: float) -> float:
    return math.exp(draw.uniform(math.log(low), math.log(high)))


def _draw_windows(draw: random.Random, sizes: list[int]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    window = draw.choice([2, 3, 3, 4, 5, 7, 9, 15, 31, 101, 1001])
    stride = draw.choice([1, 1, 2, 3, window])
    dilation = draw.choice([1, 1, 1, 1, 2, 3, 16])
    if (window - 1) * dilation >= min(sizes):
        return _draw_windows(draw, sizes)
    keywords = {"dilation": dilation} if dilation > 1 else {}
    return (window, stride, draw.choice(["SAME", "VALID"])), keywords


def random_case(seed: int) -> Case:
    draw = random.Random(seed)
    kind = draw.choice(["", "", "", "", "", "adaptive_", "adaptive_", "global_"])
    reduction = draw.choice(["max", "avg"])
    dtypes = ["float32"] * 4 + ["bfloat16"] * 2 + ["float16"] + ["uint8"] * (reduction == "max")
    dtype = draw.choice(dtypes)
    elements = _log_uniform(draw, *_MEGABYTES) * 2**20 / jnp.dtype(dtype).itemsize
    rank = draw.choice([1, 2, 2, 2, 3])
    batch, channels = draw.choice([1, 1, 2, 8, 32]), draw.choice([1, 1, 3, 3, 4, 16, 24, 64, 256])
    side = (elements / batch / channels) ** (1 / rank)
    sizes = [max(4, math.ceil(side * draw.uniform(1, 1.3))) for _ in range(rank)]
    first = draw.choice([1, 2])
    shape = (batch, *sizes, channels) if first == 1 else (batch, channels, *sizes)

    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if kind == "":
        arguments, keywords = _draw_windows(draw, sizes)
    elif kind == "adaptive_":
        shrink = _log_uniform(draw, 1.1, min(sizes) / 2)
        arguments = (tuple(math.ceil(size / shrink) for size in sizes),)
    keywords["axes"] = tuple(range(first, first + rank))
    backward = dtype != "uint8" and draw.random() < 0.5
    return Case(f"{kind}{reduction}_pool", shape, arguments, keywords, dtype, backward)


@functools.cache
def _noise(dtype: str) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 255, 1_000_003).astype(jnp.dtype(dtype))


def _arrays(case: Case) -> list[np.ndarray]:
    return [np.resize(_noise(case.dtype), shape) for shape in (case.shape, case.output_shape())]


def contender(case: Case) -> Contender:
    @jax.jit
    def step(x: jax.Array, dy: jax.Array) -> Any:
        if not case.backward:
            return case.pool(x)
        y, pull_back = jax.vjp(case.pool, x)
        return y, pull_back(dy)

    arguments = jax.device_put(_arrays(case))
    return Contender(functools.partial(step, *arguments), jax.block_until_ready)


def measure(case: Case) -> dict[str, float]:
    """The milliseconds of jaxpool and of the floor."""
    x, dy = _arrays(case)
    contenders = {"jaxpool": contender(case), "floor": floor.of_arrays(x, dy, case.backward)}
    return timing.race(contenders, rounds=2, turn=_TURN)


def _over_floor(case: Case) -> tuple[str, float]:
    times = measure(case)
    return f"{case}: time over the floor", times["jaxpool"] / times["floor"]


def _sweep(dtype: str) -> Ratios:
    if dtype != "float32":  # the cases have dtypes of their own, so once is enough
        return
    yield from map(_over_floor, HARD_CASES)
    ratios = dict(_over_floor(random_case(seed)) for seed in range(_RANDOM_CASES))
    yield from sorted(ratios.items(), key=lambda item: -item[1])[:_WORST_LISTED]
    yield f"Median of {len(ratios)} random cases over the floor", statistics.median(ratios.values())


SUITES = {"sweep": _sweep}
