"""`jaxpool.explain`: what each pool in a function is going to run, and why."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxpool import _jax
from jaxpool._api.arguments import Arguments
from jaxpool._backends import choose, extension
from jaxpool._backends.choose import Runner
from jaxpool._core import lowering

_PLATFORMS = (None, "cpu", "cuda", "rocm", "tpu")


def explain(f: Callable[..., Any], *args: Any, platform: str | None = None) -> str:
    """Says how each pool in `f(*args)` would be run, without compiling or running anything.

    The choice of `backend="auto"` depends on what surrounds a pool, so pass the whole function
    that you would give to `jax.jit`, with `jax.grad` around it if you train.

    Args:
        f: Any function that `jax.jit` takes.
        args: Its arguments: arrays, `jax.ShapeDtypeStruct`s, or pytrees of them.
        platform: "cpu", "cuda", "rocm" or "tpu". None is where `args` would run. "cuda" needs no
            GPU: without one, the answer is that for an H100.

    Returns:
        A paragraph for each primitive: its shapes, its backend and why, its kernel and its scratch.

    Examples:
        >>> x = jax.ShapeDtypeStruct((8, 112, 112, 64), jnp.float32)
        >>> print(jaxpool.explain(lambda x: jaxpool.max_pool(2 * x, 2, 2), x, platform="cpu"))
        max_pool: extremum
          shapes:  float32[8,112,112,64] -> float32[8,56,56,64]
          backend: xla, as XLA fuses it with the elementwise operations before it
          kernel:  lax operations, for XLA to compile
          scratch: XLA's to decide
    """
    check = Arguments("explain")
    if not callable(f):
        check.reject("f", f, "a function", TypeError)
    platform = "cuda" if platform == "gpu" else check.choice("platform", platform, _PLATFORMS)
    paragraphs: list[str] = []
    token = lowering.listener.set(lambda lowered: paragraphs.append(_describe(lowered)))
    try:
        # A new function, so that no cache of JAX's answers in place of the lowering rules.
        traced = jax.jit(lambda *args: f(*args)).trace(*args)
        traced.lower(lowering_platforms=(platform,) if platform else None)
    finally:
        lowering.listener.reset(token)
    return "\n\n".join(paragraphs) or "No pool of jaxpool's is reached."


def _describe(lowered: lowering.Lowered) -> str:
    primitive, ctx, _, choice = lowered
    title = f"{_jax.scope(ctx)}: {primitive.name.removeprefix('jaxpool_')}".removeprefix(": ")
    kernel, scratch = _kernel_and_scratch(lowered)
    lines = {
        "shapes": f"{_shapes(ctx.avals_in)} -> {_shapes(ctx.avals_out)}",
        "backend": f"{choice.runner.value}, as {choice.reason}",
        "kernel": kernel,
        "scratch": scratch,
    }
    return "\n".join([title, *(f"  {name + ':':9}{text}" for name, text in lines.items())])


def _shapes(avals: Sequence[Any]) -> str:
    return ", ".join(f"{aval.dtype.name}[{','.join(map(str, aval.shape))}]" for aval in avals)


def _kernel_and_scratch(lowered: lowering.Lowered) -> tuple[str, str]:
    primitive, ctx, params, choice = lowered
    if choice.runner is Runner.XLA:
        return "lax operations, for XLA to compile", "XLA's to decide"
    if choice.runner is Runner.CUDNN:
        return "cuDNN's to decide", "none"
    arrays: Any = ctx.avals_in, ctx.avals_out
    attributes = primitive.call(**params).attributes
    call = (
        primitive.name,
        *([(x.dtype.name, x.shape) for x in side] for side in arrays),
        {name: np.asarray(value).tolist() for name, value in attributes.items()},
    )
    if "cuda" not in _jax.platforms(ctx):
        kernel, scratch = extension.cpu.plan(*call)
        return kernel, f"{scratch:,} bytes for each thread"
    capability = choose.compute_capability(_jax.gpu(ctx))
    kernel, scratch = extension.cuda_plans.plan(*call, capability)
    return kernel, f"{scratch:,} bytes"
