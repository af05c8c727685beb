"""A paragraph on one primitive: its shapes, its route, its kernel and its scratch."""

from collections.abc import Sequence
from typing import Any

from jaxpool._backends import cuda, extension, kernels
from jaxpool._backends.choose import Runner
from jaxpool._backends.site import Site
from jaxpool._core.route import Kernel, Route, Xla
from jaxpool._jax import mlir


def paragraph(primitive: Any, site: Site, route: Route) -> str:
    title = f"{mlir.scope(site.ctx)}: {primitive.name.removeprefix('jaxpool_')}".removeprefix(": ")
    lines = {"shapes": f"{shapes(site.operands)} -> {shapes(site.results)}"}
    match route:
        case Xla():
            lines["backend"] = f"xla, as {route.reason}"
            lines |= {"kernel": "lax operations, for XLA to compile", "scratch": "XLA's to decide"}
        case Kernel():
            lines["backend"] = f"{route.runner.value}, as {route.reason}"
            lines["kernel"], lines["scratch"] = _kernel_and_scratch(site, route)
        case _:
            lines["becomes"] = f"other primitives, as {route.reason}"
    return "\n".join([title, *(f"  {name + ':':9}{text}" for name, text in lines.items())])


def shapes(avals: Sequence[Any]) -> str:
    return ", ".join(f"{aval.dtype.name}[{','.join(map(str, aval.shape))}]" for aval in avals)


def _kernel_and_scratch(site: Site, route: Kernel) -> tuple[str, str]:
    if route.runner is Runner.CUDNN:
        return "cuDNN's to decide", "none"
    if "cuda" in site.platforms:
        kernel, scratch = cuda.plan(site, route.target, route.call)
        return kernel, f"{scratch:,} bytes"
    kernel, scratch = extension.cpu.plan(*kernels.for_planner(site, route.target, route.call))
    return kernel, f"{scratch:,} bytes for each thread"
