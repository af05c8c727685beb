"""Custom calls on a GPU."""

import re
from typing import Any

from jaxpool._backends import extension, kernels
from jaxpool._backends.site import Site
from jaxpool._jax import mlir


def compute_capability(device: Any) -> int:
    """Such as 86 for sm_86. A card that is not known is taken for an H100."""
    major, minor = re.findall(r"\d+", device.compute_capability) if device else (9, 0)
    return 10 * int(major) + int(minor)


def plan(site: Site, target: str, call: kernels.CustomCall) -> tuple[str, int]:
    """The kernels that the call will get, in words, and their scratch in bytes."""
    described = kernels.for_planner(site, target, call)
    return extension.cuda_plans.plan(*described, compute_capability(site.device))


def custom_call(site: Site, target: str, call: kernels.CustomCall) -> Any:
    """Calls the target, or its twin if the plan needs scratch, which no CUDA graph can hold."""
    twin = f"{target}_with_scratch"
    if twin in extension.cuda_targets and plan(site, target, call)[1]:
        target = twin
    return mlir.custom_call(site.ctx, target, site.values, *call)
