"""Times the commonest calls beside `lax`, cuDNN, and a copy of as many bytes."""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool
from jaxpool._check.check import LAYOUTS, Check, Outcome, WrongResult, first_line, is_on_gpu
from jaxpool._core.windows import cudnn_primitives
from jaxpool._geometry import Axis, Geometry

Pool = Callable[[jax.Array], jax.Array]

BATCHES = 32, 256
_SECONDS = 0.02  # of one sample
_SAMPLES = 3
# On a GPU, one program pools enough arrays to outlast its launch and to overflow the L2 cache.
_GPU_BYTES, _MAX_ARRAYS = 2**28, 32


class Layer(NamedTuple):
    size: int
    channels: int
    windows: tuple[int, int, int] | None = None  # size, stride, padding; or a global average

    def __str__(self) -> str:
        name = "max {0}x{0}/{1}".format(*self.windows) if self.windows else "global avg"
        return f"{name} of {self.size}x{self.size}x{self.channels}"


def layers(is_on_gpu: bool) -> list[Layer]:
    """ResNet's stem, a VGG block and ResNet's head. A CPU gets smaller images."""
    stem, block, head = (112, 56, 2048) if is_on_gpu else (28, 14, 512)
    return [Layer(stem, 64, (3, 2, 1)), Layer(block, 256, (2, 2, 0)), Layer(7, head)]


def pools(layer: Layer, axes: tuple[int, ...]) -> dict[str, Pool]:
    if not layer.windows:
        mean = functools.partial(jaxpool.global_avg_pool, axes=axes, keepdims=True)
        return {
            "jaxpool": functools.partial(mean, backend="native"),
            "lax": lambda x: x.mean(axes, keepdims=True),
            "cuDNN": functools.partial(mean, backend="cudnn"),
        }

    def spread(pooled: Any, other: Any) -> list[Any]:
        return [pooled if dim in axes else other for dim in range(4)]

    window, stride, padding = layer.windows
    for_lax = spread(window, 1), spread(stride, 1), spread((padding, padding), (0, 0))
    geometry = Geometry(axes, (Axis.sliding(layer.size, window, stride, 1, (padding,) * 2),) * 2)
    return {
        "jaxpool": lambda x: jaxpool.max_pool(
            x, window, stride, padding, axes=axes, backend="native"
        ),
        "lax": lambda x: lax.reduce_window(x, -math.inf, lax.max, *for_lax),
        "cuDNN": lambda x: cudnn_primitives.uncorrected_maxima(x, geometry),
    }


@functools.partial(jax.jit, static_argnums=(0, 1))
def _noise(shape: tuple[int, ...], dtype: str) -> jax.Array:
    """Whole numbers below 256. Made on the device, and far quicker to compile than `jax.random`."""
    scrambled = lax.iota(np.uint32, math.prod(shape)) * np.uint32(2654435761)
    return (
        ((scrambled ^ scrambled >> 15) * np.uint32(2246822519) >> 24).reshape(shape).astype(dtype)
    )


def _microseconds(step: Callable[..., Any], arrays: tuple[jax.Array, ...], count: int) -> float:
    """The best time of one step, in a program that takes it on `count` copies of the arrays."""
    program = jax.jit(lambda copies: [step(*copy) for copy in copies])
    copies = [arrays] + [jax.device_put(arrays, may_alias=False) for _ in range(count - 1)]

    def seconds(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            results = program(copies)
        jax.block_until_ready(results)
        return (time.perf_counter() - began) / calls

    seconds(1)  # compiles
    first = seconds(1)
    if first > _SAMPLES * _SECONDS:
        return 1e6 * first / count
    calls = min(math.ceil(_SECONDS / first), 10)  # each call in flight holds its results
    return 1e6 * min(seconds(calls) for _ in range(_SAMPLES)) / count


def _with_backward(pool: Pool, x: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
    y, pull_back = jax.vjp(pool, x)
    return y, *pull_back(dy)


def _require_agreement(ours: Pool, theirs: Pool, x: jax.Array) -> None:
    agree = jax.jit(lambda x: jnp.allclose(ours(x), theirs(x), 4 * float(jnp.finfo(x.dtype).eps)))
    if not agree(x):
        raise WrongResult("the result is not that of lax")


def _race(
    layer: Layer, batch: int, layout: str, dtype: str, has_backward: bool, outcome: Outcome
) -> None:
    axes, shape = LAYOUTS[layout], [batch, *[layer.channels] * 3]
    shape[axes[0]] = shape[axes[1]] = layer.size
    contenders = pools(layer, axes)
    x = _noise(tuple(shape), dtype)
    dy = _noise(jax.eval_shape(contenders["jaxpool"], x).shape, dtype)
    size = x.nbytes + dy.nbytes
    count = min(math.ceil(_GPU_BYTES / size), _MAX_ARRAYS) if is_on_gpu() else 1

    def race(name: str) -> None:
        pool = contenders[name]
        step = functools.partial(_with_backward, pool) if has_backward else pool
        outcome.microseconds[name] = _microseconds(step, (x, dy)[: 1 + has_backward], count)

    race("jaxpool")
    half = jnp.zeros(size * (1 + has_backward) // 8, np.uint32)
    outcome.microseconds["copy"] = _microseconds(jnp.invert, (half,), count)
    del half
    for peer in ("lax", "cuDNN") if is_on_gpu() else ("lax",):
        try:
            race(peer)
        except Exception as error:
            outcome.notes.append(f"{peer} failed: {first_line(error)}")
    if not has_backward and "lax" in outcome.microseconds:
        _require_agreement(contenders["jaxpool"], contenders["lax"], x)


def checks(is_on_gpu: bool) -> Iterator[Check]:
    variants = layers(is_on_gpu), LAYOUTS, ("bfloat16", "float32"), BATCHES, (False, True)
    for layer, layout, dtype, batch, has_backward in itertools.product(*variants):
        column = f"batch {batch}, {'with backward' if has_backward else 'forward'}"
        race = functools.partial(_race, layer, batch, layout, dtype, has_backward)
        yield Check("speed", f"{layer} {layout} {dtype}", column, race)
