"""Custom calls on a GPU."""

import re
from typing import Any

import jax
import numpy as np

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


def custom_call(site: Site, target: str, call: kernels.CustomCall, is_cudnn: bool) -> Any:
    """From JAX 0.11.2 on, XLA lets a custom call read and write slices of larger arrays in place.

    It then gives `a.at[i].set(pool(a[i]))` one buffer as operand and result, which a barrier on the
    results prevents. Our kernels read a slice wherever it starts, but cuDNN needs a whole array.
    """
    ctx, operands = site.ctx, mlir.barriers(site.values) if is_cudnn else site.values
    # A module that is also for the CPU keeps to the targets that both platforms have.
    scratch_bytes = 0 if is_cudnn or "cpu" in site.platforms else plan(site, target, call)[1]
    if scratch_bytes and site.is_exported:
        # `jax.export` is given the targets by name, so it gets those that it always has.
        target += "" if target in ("jaxpool_unpool", "jaxpool_pick") else "_with_scratch"
    elif scratch_bytes:
        # No mesh can split batch axes of size 1, so each device gets all of it.
        scratch = jax.core.ShapedArray((1,) * call.batch_rank + (scratch_bytes,), np.uint8)
        ctx = ctx.replace(avals_out=[*site.results, scratch])
        target += "_with_scratch_result"
    results = mlir.custom_call(ctx, target, operands, *call)
    return mlir.barriers(results[: len(site.results)])
