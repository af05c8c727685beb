"""Loads the compiled modules and registers their handlers with XLA."""

import functools
import importlib
import importlib.util
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax


def _load(name: str) -> ModuleType | None:
    module = f"jaxpool.{name}"
    return importlib.import_module(module) if importlib.util.find_spec(module) else None


def _load_cpu() -> ModuleType:
    module = _load("_cpu")
    if module is None:
        raise ImportError(
            "jaxpool's compiled extension is missing. In a checkout, run `make build` and use "
            ".venv/bin/python, or run `pip install -e .`; after a plain `pip install .`, import "
            "jaxpool from outside the checkout."
        )
    return module


def _register(handlers: Mapping[str, Any], platform: str) -> None:
    for target, handler in handlers.items():
        jax.ffi.register_ffi_target(target, handler, platform=platform)
        jax.ffi.register_ffi_target_as_batch_partitionable(target)


cpu = _load_cpu()
cuda = _load("_cuda")
cuda_plans: Any = _load("_cuda_plans")
MISSING_CUDA = "jaxpool was built without its CUDA module; reinstall it with JAXPOOL_CUDA=ON"

if _forced := os.environ.get("JAXPOOL_CPU_ISA"):
    cpu.use_instruction_set(_forced.lower())
_register(cpu.handlers(), "cpu")
if cuda:
    _register(cuda.handlers(), "CUDA")


@functools.cache
def cuda_obstacle(device: Any) -> str | None:
    """Why the CUDA module cannot run on `device`, if it cannot. None stands for any GPU."""
    if not cuda:
        return MISSING_CUDA
    ordinal = getattr(device, "local_hardware_id", None)  # none if it can only be compiled for
    return None if ordinal is None else cuda.obstacle(ordinal)
