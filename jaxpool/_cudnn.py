"""The cuDNN backend: what it can express, and its two primitives under a custom VJP."""

import functools
import math
from typing import Any, NoReturn

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, mlir

from jaxpool import _extension, _lowering, _primitives
from jaxpool._geometry import SIZE_LIMIT, Axis, Divisor, Geometry, Taps, is_static

_MAX, _AVERAGE_PADDED, _AVERAGE_REAL, _MAX_DETERMINISTIC = range(4)  # cudnnPoolingMode_t
_DTYPES = ("float64", "float32", "float16", "bfloat16")


def extremum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, minimum: bool
) -> jax.Array:
    _require_expressible(function, x, geometry, backend, counts_padding=False)
    pool = functools.partial(_pool, geometry, _MAX_DETERMINISTIC if backend == "cudnn" else _MAX)
    return -pool(1, -x) if minimum else pool(1, x)


def windowed_sum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, divisor: Divisor
) -> jax.Array:
    _require_expressible(function, x, geometry, backend, counts_padding=divisor.taps == Taps.PADDED)
    # A plain sum is an average over whole windows, scaled back inside the kernel.
    taps = math.prod(axis.window for axis in geometry.axes) if divisor.taps == Taps.NONE else 1
    mode = _AVERAGE_REAL if divisor.taps == Taps.REAL else _AVERAGE_PADDED
    return _pool(geometry, mode, taps / divisor.factor, x)


def _require_expressible(
    function: str, x: jax.Array, geometry: Geometry, backend: str, counts_padding: bool
) -> None:
    def refuse(obstacle: str) -> NoReturn:
        raise ValueError(f"{function}: backend={backend!r} {obstacle}; use 'auto' or 'native'")

    if x.dtype.name not in _DTYPES:
        refuse(f"takes {', '.join(_DTYPES)}, got {x.dtype.name}")
    if len(geometry.axes) > 3:
        refuse(f"pools at most 3 axes, got {len(geometry.axes)}")
    if not is_static(*x.shape):
        refuse(f"needs static sizes, got an input of shape {x.shape}")
    inner = math.prod(x.shape[geometry.dims[-1] + 1 :])
    if max(geometry.in_pixels, geometry.out_pixels) * inner >= SIZE_LIMIT:
        refuse(f"takes fewer than 2^31 elements in one image, got an input of shape {x.shape}")
    for axis in geometry.axes:
        padding = axis.pad_low, axis.pad_high
        if axis.adaptive:
            refuse(f"needs bins of one size and spacing, which {axis.size} to {axis.out} lacks")
        if axis.dilation != 1:
            refuse(f"has no dilation, got {axis.dilation}")
        if min(padding) < 0:
            refuse(f"cannot crop, got padding {padding}")
        if axis.pad_low >= axis.window or axis.size == 0:
            refuse(f"needs a real element in every window, got padding {padding}")
        alike = Axis.sliding(axis.size, axis.window, axis.stride, 1, (axis.pad_low,) * 2)
        if alike.out != axis.out or (counts_padding and axis.overhang > axis.pad_high):
            refuse(
                f"pads both ends alike and has no ceil_mode, so it cannot pool {axis.size} "
                f"elements to {axis.out} with padding {padding}"
            )


def _pool(geometry: Geometry, mode: int, scale: float, x: jax.Array) -> jax.Array:
    if x.dtype.name == "bfloat16":  # which cuDNN does not pool in every release
        return _pool(geometry, mode, scale, x.astype(np.float32)).astype(x.dtype)
    params: dict[str, Any] = {"geometry": geometry, "mode": mode, "scale": scale}

    @jax.custom_vjp
    def pool(x: jax.Array) -> jax.Array:
        return forward_p.bind(x, **params)

    def forward(x: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        y = forward_p.bind(x, **params)
        return y, (x, y)

    pool.defvjp(forward, lambda saved, dy: (backward_p.bind(*saved, dy, **params),))
    return pool(x)


def _lower(
    target: str,
    ctx: mlir.LoweringRuleContext,
    *operands: ir.Value,
    geometry: Geometry,
    mode: int,
    scale: float,
) -> Any:
    if not _extension.cuda:
        raise RuntimeError(f"The cuDNN backends cannot run: {_extension.MISSING_CUDA}")
    options = {"mode": np.int32(mode), "scale": np.float64(scale)}
    return _lowering.custom_call(ctx, target, operands, geometry, **options)


def _refuse_platform(ctx: mlir.LoweringRuleContext, *_: ir.Value, **__: Any) -> NoReturn:
    platforms = ", ".join(ctx.platforms or ctx.module_context.platforms)
    raise ValueError(f"jaxpool: the cuDNN backends run on NVIDIA GPUs, not on {platforms}")


def _refuse_derivative(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "jaxpool: the cuDNN backends have a first gradient only; use 'auto' or 'native'"
    )


def _define(name: str, abstract_eval: Any) -> Primitive:
    primitive = _primitives.define(name, abstract_eval)
    ad.primitive_jvps[primitive] = _refuse_derivative
    mlir.register_lowering(primitive, _refuse_platform)
    mlir.register_lowering(primitive, functools.partial(_lower, primitive.name), platform="cuda")
    return primitive


forward_p = _define("cudnn_forward", _primitives.like_output)
backward_p = _define("cudnn_backward", _primitives.like_input)
