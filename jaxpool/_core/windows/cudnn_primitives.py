"""Pools on cuDNN. Its backward pass takes no offsets, so its two primitives need a custom VJP."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._backends import choose, cudnn
from jaxpool._backends.cudnn import Mode
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._geometry import Divisor, Geometry, Taps


def extremum(request: Request, x: jax.Array, minimum: bool) -> jax.Array:
    _, geometry, backend = request
    choose.require(request, cudnn.obstacle(x.dtype, x.shape, geometry, counts_padding=False))
    mode = Mode.MAX_DETERMINISTIC if backend == "cudnn" else Mode.MAX
    passes = _right_for_minus_infinity(_Passes.of(geometry, backend, mode))
    return -_pool(-x, passes) if minimum else _pool(x, passes)


def windowed_sum(request: Request, x: jax.Array, divisor: Divisor) -> jax.Array:
    _, geometry, backend = request
    choose.require(request, cudnn.obstacle(x.dtype, x.shape, geometry, divisor.taps == Taps.PADDED))
    # A plain sum is an average over whole windows, scaled back inside the kernel.
    taps = geometry.taps if divisor.taps == Taps.NONE else 1
    mode = Mode.AVERAGE_REAL if divisor.taps == Taps.REAL else Mode.AVERAGE_PADDED
    return _pool(x, _Passes.of(geometry, backend, mode, taps / divisor.factor))


def uncorrected_maxima(x: jax.Array, geometry: Geometry) -> jax.Array:
    """cuDNN's calls and nothing else, to time it by. It is wrong for a window of -inf."""
    return _pool(x, _Passes.of(geometry, "cudnn", Mode.MAX_DETERMINISTIC))


class _Passes(NamedTuple):
    forward: Callable[[jax.Array], jax.Array]
    backward: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]  # of x, y and dy

    @classmethod
    def of(cls, geometry: Geometry, backend: str, mode: Mode, scale: float = 1) -> Self:
        params = {"geometry": geometry, "backend": backend, "mode": mode, "scale": scale}
        return cls(*(functools.partial(p.bind, **params) for p in (forward_p, backward_p)))


def _right_for_minus_infinity(maxima: _Passes) -> _Passes:
    """cuDNN starts a maximum from the lowest finite number, so lower windows may have no winner.

    If there are any, they are pooled again with -inf as 0 and everything else as 1.
    """

    def lowest(x: jax.Array) -> Any:
        return jnp.finfo(x.dtype).min

    def raised(x: jax.Array) -> jax.Array:
        return (x > -np.inf).astype(x.dtype)

    def forward(x: jax.Array) -> jax.Array:
        y = maxima.forward(x)

        def corrected() -> jax.Array:
            is_minus_infinity = (y <= lowest(x)) & (maxima.forward(raised(x)) == 0)
            return jnp.where(is_minus_infinity, -np.inf, y)

        return lax.cond((y <= lowest(x)).any(), corrected, lambda: y)

    def backward(x: jax.Array, y: jax.Array, dy: jax.Array) -> jax.Array:
        def corrected() -> jax.Array:
            is_low, z = y <= lowest(x), raised(x)
            of_low = maxima.backward(z, maxima.forward(z), jnp.where(is_low, dy, 0))
            return of_low + maxima.backward(x, y, jnp.where(is_low, 0, dy))

        return lax.cond((y <= lowest(x)).any(), corrected, lambda: maxima.backward(x, y, dy))

    return _Passes(forward, backward)


def _pool(x: jax.Array, passes: _Passes) -> jax.Array:
    if x.dtype.name == "bfloat16":  # which cuDNN does not pool in every release
        return _pool(x.astype(np.float32), passes).astype(x.dtype)

    @jax.custom_vjp
    def pool(x: jax.Array) -> jax.Array:
        return passes.forward(x)

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        y = passes.forward(x)
        return y, (x, y)

    pool.defvjp(forward, lambda saved, dy: (passes.backward(saved[0], saved[1], dy),))
    return pool(x)


def _refuse_derivative(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "jaxpool: the cuDNN backends have a first gradient only; use 'auto' or 'native'"
    )


_define = functools.partial(Pool, candidates=(), call=cudnn.call, jvp=_refuse_derivative)
forward_p = _define("cudnn_forward", like_output)
backward_p = _define("cudnn_backward", like_input)
