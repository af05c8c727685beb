"""The one place that decides what runs a primitive. docs/backends.md states the same rule."""

import enum
import functools
import math
import re
import warnings
from typing import Any, NamedTuple

from jaxpool._backends import cudnn, extension, kernels
from jaxpool._backends.site import Site
from jaxpool._backends.xla import reductions
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, is_static

BACKENDS = ("auto", "native", *cudnn.BACKENDS, "xla")

# Up to here a kernel call costs more than the pooling, and keeps XLA from compiling a loop whole.
_TINY_ELEMENTS = 1024
# A GPU reads a fused window's elements once for each window that holds them.
_MAX_FUSED_OVERLAP = 9


class Runner(enum.Enum):
    KERNELS = "native"
    CUDNN = "cudnn"
    XLA = "xla"


class Choice(NamedTuple):
    runner: Runner
    reason: str
    style: Style = Style()  # of the XLA path
    first_pooled_axis: int | None = None  # where to move the pooled axes for the call, if at all


def require(function: str, backend: str, obstacle: str | None) -> None:
    """A backend that is asked for by name does the whole call, or raises the reason it cannot."""
    if obstacle and backend not in ("auto", "xla"):
        others = "'auto' or 'xla'" if backend == "native" else "'auto' or 'native'"
        raise ValueError(f"{function}: backend={backend!r} {obstacle}; use {others}")


def choose(backend: str, site: Site, is_dry_run: bool = False) -> Choice:
    """In a dry run nothing is going to be run, so any GPU counts as one that the kernels suit."""
    on_cuda = "cuda" in site.platforms
    cuda_obstacle = extension.cuda_obstacle(site.device) if on_cuda and not is_dry_run else None
    if backend == "auto":
        return _automatic(site, cuda_obstacle)
    if backend == "xla":
        return _xla(site, "it was asked for")
    platforms = ", ".join(site.platforms)
    if backend == "native" and not set(site.platforms) <= {"cpu", "cuda"}:
        raise ValueError(f"jaxpool: backend='native' runs on cpu and cuda, not on {platforms}")
    if backend != "native" and site.platforms != ("cuda",):
        raise ValueError(f"jaxpool: the cuDNN backends run on NVIDIA GPUs, not on {platforms}")
    if cuda_obstacle:
        raise RuntimeError(f"backend={backend!r} cannot run on this GPU: {cuda_obstacle}")
    return Choice(Runner.KERNELS if backend == "native" else Runner.CUDNN, "it was asked for")


def _automatic(site: Site, cuda_obstacle: str | None) -> Choice:
    if site.is_exported:
        return _xla(site, "an exported module must run without jaxpool")
    if site.platforms not in (("cpu",), ("cuda",)):
        return _xla(site, f"there are no kernels for {', '.join(site.platforms)}")
    if obstacle := kernels.obstacle(site.values.dtype, site.values.shape, site.geometry):
        return _xla(site, f"the native backend {obstacle}")
    if cuda_obstacle:
        _warn_once(f"Pooling takes the slower XLA path: {cuda_obstacle}")
        return _xla(site, cuda_obstacle)
    rule = _on_cpu if site.platforms == ("cpu",) else _on_cuda
    choice = rule(site, site.geometry) if site.geometry else None
    return choice or Choice(Runner.KERNELS, "XLA has nothing to gain by fusing it")


def _on_cpu(site: Site, geometry: Geometry) -> Choice | None:
    is_small = geometry.is_global or reductions.is_unrollable(geometry)
    if is_small and site.is_nested and _elements(site, geometry) <= _TINY_ELEMENTS:
        return _xla(site, "on a tiny array, a kernel call costs more than the pooling")
    if not site.has_fusible_form or any(axis.overlaps or axis.adaptive for axis in geometry.axes):
        return None
    if _joins_library_fusion(site):
        return _xla(site, "XLA fuses it with the convolutions or matrix products around it")
    if site.follows_elementwise and is_small:
        return _xla(site, "XLA fuses it with the elementwise operations before it")
    return None


def _joins_library_fusion(site: Site) -> bool:
    """A plain `reduce_window` lets XLA's CPU library fuse the whole layers on both sides of it."""
    geometry, product = site.geometry, site.follows_product
    if not geometry or site.values.dtype.name not in ("float32", "float64"):
        return False
    if not is_static(*site.values.shape, geometry.in_pixels):
        return False
    if not (geometry.is_global or all(axis.tiles for axis in geometry.axes)):
        return False
    if not product:
        return site.may_feed_product
    # A fused convolution reads all its weights for each few pixels, so heavy ones are better apart.
    return product.spatial_axes in (0, 2) and product.weights <= _elements(site, geometry)


def _on_cuda(site: Site, geometry: Geometry) -> Choice | None:
    product = site.follows_product
    overlap = math.prod(math.ceil(axis.window / axis.stride) for axis in geometry.axes)
    is_small = reductions.is_unrollable(geometry) and overlap <= _MAX_FUSED_OVERLAP
    has_neighbour = bool(product) or site.follows_elementwise
    if site.has_fusible_form and has_neighbour and (is_small or geometry.is_global):
        return _xla(site, "XLA fuses it with the operations before it, in their layout")
    if product and product.spatial_axes == 2 and geometry.dims in ((1, 2), (2, 3)):
        first = 1 if _convolves_channels_last(site.device, product.element_type) else 2
        if site.values.ndim == 4 and first != geometry.dims[0]:
            reason = "it runs in the layout that this card's convolutions use"
            return Choice(Runner.KERNELS, reason, first_pooled_axis=first)
    return None


def _convolves_channels_last(device: Any, element_type: str) -> bool:
    """XLA's choice on NVIDIA GPUs."""
    return compute_capability(device) >= {"f16": 70, "bf16": 80, "f32": 90}.get(element_type, 999)


def compute_capability(device: Any) -> int:
    """Such as 86 for sm_86. A card that is not known is taken for an H100."""
    major, minor = re.findall(r"\d+", device.compute_capability) if device else (9, 0)
    return 10 * int(major) + int(minor)


def _elements(site: Site, geometry: Geometry) -> int:
    return math.prod(geometry.in_shape(site.values.shape))


def _xla(site: Site, reason: str) -> Choice:
    on_cpu = site.platforms == ("cpu",)
    unrolls = on_cpu and not site.is_exported and not _joins_library_fusion(site)
    return Choice(
        Runner.XLA, reason, Style(on_cpu, "cpu" in site.platforms, unrolls, site.is_exported)
    )


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)
