"""Pools on cuDNN. Its backward pass takes no offsets, so its two primitives need a custom VJP."""

import functools
import math
from typing import Any, NoReturn

import jax
import numpy as np

from jaxpool._backends import choose, cudnn
from jaxpool._backends.cudnn import Mode
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._geometry import Divisor, Geometry, Taps


def extremum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, minimum: bool
) -> jax.Array:
    obstacle = cudnn.obstacle(x.dtype, x.shape, geometry, counts_padding=False)
    choose.require(function, backend, obstacle)
    mode = Mode.MAX_DETERMINISTIC if backend == "cudnn" else Mode.MAX
    pool = functools.partial(_pool, geometry=geometry, backend=backend, mode=mode, scale=1)
    return -pool(-x) if minimum else pool(x)


def windowed_sum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, divisor: Divisor
) -> jax.Array:
    obstacle = cudnn.obstacle(x.dtype, x.shape, geometry, divisor.taps == Taps.PADDED)
    choose.require(function, backend, obstacle)
    # A plain sum is an average over whole windows, scaled back inside the kernel.
    taps = math.prod(axis.window for axis in geometry.axes) if divisor.taps == Taps.NONE else 1
    mode = Mode.AVERAGE_REAL if divisor.taps == Taps.REAL else Mode.AVERAGE_PADDED
    return _pool(x, geometry=geometry, backend=backend, mode=mode, scale=taps / divisor.factor)


def _pool(x: jax.Array, **params: Any) -> jax.Array:
    if x.dtype.name == "bfloat16":  # which cuDNN does not pool in every release
        return _pool(x.astype(np.float32), **params).astype(x.dtype)

    @jax.custom_vjp
    def pool(x: jax.Array) -> jax.Array:
        return forward_p.bind(x, **params)

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        y = forward_p.bind(x, **params)
        return y, (x, y)

    pool.defvjp(forward, lambda saved, dy: (backward_p.bind(*saved, dy, **params),))
    return pool(x)


def _refuse_derivative(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "jaxpool: the cuDNN backends have a first gradient only; use 'auto' or 'native'"
    )


_define = functools.partial(Pool, jvp=_refuse_derivative, xla=None, per_shard=None, call=cudnn.call)
forward_p = _define("cudnn_forward", shape=like_output)
backward_p = _define("cudnn_backward", shape=like_input)
