"""What a mask or a padding mode costs, beside the plain call and `lax` with `jnp` around it."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool
from benchmarks import timing
from benchmarks.contenders import Contender

Ratios = Iterator[tuple[str, float]]

# Name, op, channels-last shape, window (0 is global), stride, padding.
_MASKED = [
    ("image", "max", (16, 112, 112, 64), 3, 2, 1),
    ("image", "avg", (16, 56, 56, 128), 3, 1, 1),
    ("sequence", "max", (32, 2000, 256), 2, 2, 0),
    ("sequence", "avg", (32, 512, 768), 0, 1, 0),
]
_PADDED = [
    ("reflect", "max", (16, 112, 112, 64), 3, 2, 1),
    ("reflect", "avg", (16, 56, 56, 128), 3, 1, 1),
    ("wrap", "avg", (1, 361, 720, 64), 5, 1, 2),
]


def _ours(op: str, axes: tuple[int, ...], window: int, stride: int, pad: int) -> Callable[..., Any]:
    if not window:
        return functools.partial(getattr(jaxpool, f"global_{op}_pool"), axes=axes, keepdims=True)
    options = {"window_shape": window, "strides": stride, "padding": pad, "axes": axes}
    return functools.partial(getattr(jaxpool, f"{op}_pool"), **options)


def _with_lax(
    op: str,
    axes: tuple[int, ...],
    window: int,
    stride: int,
    pad: int,
    x: jax.Array,
    where: jax.Array | None = None,
    padding_mode: str | None = None,
) -> jax.Array:
    def spread(pooled: Any, other: Any) -> list[Any]:
        return [pooled if dim in axes else other for dim in range(x.ndim)]

    if padding_mode:
        x, pad = jnp.pad(x, spread((pad, pad), (0, 0)), padding_mode), 0
    windows = spread(window, 1), spread(stride, 1), spread((pad, pad), (0, 0))
    if not window:
        return jnp.mean(x, axes, keepdims=True, where=where)
    if op == "max":
        valid = x if where is None else jnp.where(where, x, -math.inf)
        return lax.reduce_window(valid, -math.inf, lax.max, *windows)
    count = window ** len(axes)
    if where is None:
        return lax.reduce_window(x, 0.0, lax.add, *windows) / count
    counts = lax.reduce_window(where.astype(x.dtype), 0.0, lax.add, *windows)
    sums = lax.reduce_window(jnp.where(where, x, 0), 0.0, lax.add, *windows)
    return sums / jnp.maximum(counts, 1)


def jitted(pool: Callable[..., Any], backward: bool, x: jax.Array, **traced: Any) -> Contender:
    @jax.jit
    def step(x: jax.Array, dy: jax.Array, traced: dict[str, Any]) -> list[jax.Array]:
        if not backward:
            return [pool(x, **traced)]
        y, pull_back = jax.vjp(functools.partial(pool, **traced), x)
        return [y, *pull_back(dy)]

    dy = jnp.ones_like(jax.eval_shape(pool, x, **traced))
    return Contender(functools.partial(step, x, dy, traced), jax.block_until_ready)


def _mask(shape: tuple[int, ...]) -> np.ndarray:
    """Sequences of half the length or more, or images with a fifth of their pixels missing."""
    random = np.random.default_rng(0)
    if len(shape) == 3:
        return np.arange(shape[1])[:, None] < random.uniform(0.5, 1, (shape[0], 1, 1)) * shape[1]
    return random.random((*shape[:-1], 1)) > 0.2


def _suite(is_masked: bool, dtype: str) -> Ratios:
    for name, op, shape, *windows in _MASKED if is_masked else _PADDED:
        noise = jax.random.normal(jax.random.key(0, impl="rbg"), shape).astype(dtype)
        for layout, channels in (("NHWC", len(shape) - 1), ("NCHW", 1)):
            axes = tuple(dim for dim in range(1, len(shape)) if dim != channels)
            x, where = (jnp.moveaxis(array, -1, channels) for array in (noise, _mask(shape)))
            traced, static = ({"where": where}, {}) if is_masked else ({}, {"padding_mode": name})
            plain = _ours(op, axes, *windows)
            pools = {
                "jaxpool": functools.partial(plain, **static),
                "lax": functools.partial(_with_lax, op, axes, *windows, **static),
            }
            for mode, backward in (("forward", False), ("with backward", True)):
                contenders = {k: jitted(f, backward, x, **traced) for k, f in pools.items()}
                timing.require_agreement(contenders, 1e-5 if dtype == "float32" else 0.1)
                times = timing.race(contenders | {"plain": jitted(plain, backward, x)})
                size = f"{windows[0]}/{windows[1]}" if windows[0] else "global"
                label = f"{'Masked ' * is_masked}{name} {op} {size} {layout} {mode}"
                yield f"{label}: time over the plain call's", times["jaxpool"] / times["plain"]
                yield f"{label}: `lax`'s time over jaxpool's", times["lax"] / times["jaxpool"]


SUITES = {
    "masks": functools.partial(_suite, True),
    "padding_modes": functools.partial(_suite, False),
}
