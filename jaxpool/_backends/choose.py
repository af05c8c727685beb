"""The one place that decides what runs a primitive. docs/backends.md states the same rule."""

import enum
import functools
import warnings
from typing import Any, NamedTuple

from jaxpool._backends import cudnn, extension, kernels
from jaxpool._geometry import Geometry

BACKENDS = ("auto", "native", *cudnn.BACKENDS, "xla")


class Runner(enum.Enum):
    KERNELS = "native"
    CUDNN = "cudnn"
    XLA = "xla"


class Site(NamedTuple):
    """All that the choice may depend on."""

    platform: str
    device: Any  # the GPU, if it is known
    is_exported: bool
    values: Any  # the shape and dtype of the first result
    geometry: Geometry | None


class Choice(NamedTuple):
    runner: Runner
    reason: str


def require(function: str, backend: str, obstacle: str | None) -> None:
    """A backend that is asked for by name does the whole call, or raises the reason it cannot."""
    if obstacle and backend not in ("auto", "xla"):
        others = "'auto' or 'xla'" if backend == "native" else "'auto' or 'native'"
        raise ValueError(f"{function}: backend={backend!r} {obstacle}; use {others}")


def choose(backend: str, site: Site) -> Choice:
    if backend == "auto":
        return _automatic(site)
    if backend == "xla":
        return Choice(Runner.XLA, "asked for by name")
    if backend == "native" and site.platform not in ("cpu", "cuda"):
        raise ValueError(f"jaxpool: backend='native' runs on cpu and cuda, not on {site.platform}")
    if backend != "native" and site.platform != "cuda":
        raise ValueError(f"jaxpool: the cuDNN backends run on NVIDIA GPUs, not on {site.platform}")
    if obstacle := _cuda_obstacle(site):
        raise RuntimeError(f"backend={backend!r} cannot run on this GPU: {obstacle}")
    return Choice(Runner.KERNELS if backend == "native" else Runner.CUDNN, "asked for by name")


def _automatic(site: Site) -> Choice:
    if site.is_exported:
        return Choice(Runner.XLA, "an exported module must run without jaxpool")
    if site.platform not in ("cpu", "cuda"):
        return Choice(Runner.XLA, f"there are no kernels for {site.platform}")
    if obstacle := kernels.obstacle(site.values.dtype, site.values.shape, site.geometry):
        return Choice(Runner.XLA, f"the native backend {obstacle}")
    if obstacle := _cuda_obstacle(site):
        _warn_once(f"Pooling takes the slower XLA path: {obstacle}")
        return Choice(Runner.XLA, obstacle)
    return Choice(Runner.KERNELS, "the kernels are the default")


def _cuda_obstacle(site: Site) -> str | None:
    return extension.cuda_obstacle(site.device) if site.platform == "cuda" else None


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)
