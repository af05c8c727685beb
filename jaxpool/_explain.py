"""`jaxpool.explain`: what each pool in a function is going to run, and why."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxpool._api.arguments import Arguments
from jaxpool._backends import cuda, extension, kernels
from jaxpool._backends.choose import Runner
from jaxpool._backends.site import Site
from jaxpool._core import lowering
from jaxpool._core.route import Kernel, Rewrite, Route, Xla
from jaxpool._jax import mlir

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
        One that is rewritten into others says why, and their paragraphs follow.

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
    token = lowering.listener.set(lambda *heard: paragraphs.append(_describe(*heard)))
    try:
        # A new function, so that no cache of JAX's answers in place of the lowering rules.
        traced = jax.jit(lambda *args: f(*args)).trace(*args)
        traced.lower(lowering_platforms=(platform,) if platform else None)
    finally:
        lowering.listener.reset(token)
    return "\n\n".join(paragraphs) or "No pool of jaxpool's is reached."


def _describe(primitive: Any, site: Site, route: Route) -> str:
    title = f"{mlir.scope(site.ctx)}: {primitive.name.removeprefix('jaxpool_')}".removeprefix(": ")
    lines = {"shapes": f"{_shapes(site.operands)} -> {_shapes(site.results)}"}
    match route:
        case Rewrite():
            lines["becomes"] = f"other primitives, as {route.reason}"
        case Xla():
            lines["backend"] = f"xla, as {route.reason}"
            lines |= {"kernel": "lax operations, for XLA to compile", "scratch": "XLA's to decide"}
        case Kernel():
            lines["backend"] = f"{route.runner.value}, as {route.reason}"
            lines["kernel"], lines["scratch"] = _kernel_and_scratch(site, route)
    return "\n".join([title, *(f"  {name + ':':9}{text}" for name, text in lines.items())])


def _shapes(avals: Sequence[Any]) -> str:
    return ", ".join(f"{aval.dtype.name}[{','.join(map(str, aval.shape))}]" for aval in avals)


def _kernel_and_scratch(site: Site, route: Kernel) -> tuple[str, str]:
    if route.runner is Runner.CUDNN:
        return "cuDNN's to decide", "none"
    if "cuda" in site.platforms:
        kernel, scratch = cuda.plan(site, route.target, route.call)
        return kernel, f"{scratch:,} bytes"
    kernel, scratch = extension.cpu.plan(*kernels.for_planner(site, route.target, route.call))
    return kernel, f"{scratch:,} bytes for each thread"
