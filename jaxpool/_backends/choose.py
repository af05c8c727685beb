"""Kernels, cuDNN or XLA, for one primitive. docs/backends.md states the same rule."""

import enum
import functools
import math
import warnings
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from jaxpool import _tuning
from jaxpool._backends import cuda, extension, kernels
from jaxpool._backends.site import Site
from jaxpool._backends.xla import reductions
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, is_static
from jaxpool._jax import mlir

Backend: TypeAlias = Literal["auto", "native", "cudnn", "cudnn_nondeterministic", "xla"]
BACKENDS = get_args(Backend)

_OFFLOADED = "an accelerator's plugin cannot call kernels on its host"


class Runner(enum.Enum):
    KERNELS = "native"
    CUDNN = "cudnn"
    XLA = "xla"


class Choice(NamedTuple):
    runner: Runner
    reason: str
    style: Style = Style()  # of the XLA path
    first_pooled_axis: int | None = None  # where to move the pooled axes for the call, if at all


def require(request: Any, obstacle: str | None) -> None:
    """A backend that is asked for by name does the whole call, or raises the reason it cannot."""
    if obstacle and (backend := request.backend) not in ("auto", "xla"):
        others = "'auto' or 'xla'" if backend == "native" else "'auto' or 'native'"
        raise ValueError(f"{request.function}: backend={backend!r} {obstacle}; use {others}")


def choose(backend: str, site: Site, can_fuse: bool) -> Choice:
    """`can_fuse` says that the primitive has an XLA form which fuses with its neighbours."""
    if backend == "xla":
        return _xla(site, "it was asked for", not (can_fuse and _suits_library_fusion(site)))
    if backend == "auto":
        return _automatic(site, can_fuse)
    platforms = ", ".join(site.platforms)
    if site.is_offloaded:
        raise ValueError(f"jaxpool: backend={backend!r} cannot run here, as {_OFFLOADED}")
    if backend == "native" and not set(site.platforms) <= {"cpu", "cuda"}:
        raise ValueError(f"jaxpool: backend='native' runs on cpu and cuda, not on {platforms}")
    if backend != "native" and site.platforms != ("cuda",):
        raise ValueError(f"jaxpool: the cuDNN backends run on NVIDIA GPUs, not on {platforms}")
    if cuda_obstacle := _cuda_obstacle(site):
        raise RuntimeError(f"backend={backend!r} cannot run on this GPU: {cuda_obstacle}")
    return Choice(Runner.KERNELS if backend == "native" else Runner.CUDNN, "it was asked for")


def only_on_cpu(backend: str, site: Site, can_fuse: bool) -> Choice:
    """In place of `choose`, for a primitive that only the CPU has kernels for."""
    if site.platforms == ("cpu",):
        return choose(backend, site, can_fuse)
    if backend == "native":
        platforms = ", ".join(site.platforms)
        raise ValueError(
            f"jaxpool: backend='native' has window statistics on cpu alone, not on {platforms}; "
            "use 'auto' or 'xla'"
        )
    return _xla(site, "it was asked for" if backend == "xla" else "only the CPU has kernels for it")


def _cuda_obstacle(site: Site) -> str | None:
    """In a dry run nothing is going to be run, so any GPU counts as one that the kernels suit."""
    is_asked = "cuda" in site.platforms and not site.is_dry_run
    return extension.cuda_obstacle(site.device) if is_asked else None


def _automatic(site: Site, can_fuse: bool) -> Choice:
    if site.is_exported:
        return _xla(site, "an exported module must run without jaxpool")
    if site.is_offloaded:
        return _xla(site, _OFFLOADED)
    if site.platforms not in (("cpu",), ("cuda",)):
        return _xla(site, f"there are no kernels for {', '.join(site.platforms)}")
    if obstacle := site.partitioner_obstacle:
        return _xla(site, f"XLA would gather a kernel's split operands: {obstacle}")
    if obstacle := kernels.obstacle(site.results[0].dtype, site.results[0].shape, site.geometry):
        return _xla(site, f"the native backend {obstacle}")
    if cuda_obstacle := _cuda_obstacle(site):
        _warn_once(f"Pooling takes the slower XLA path: {cuda_obstacle}")
        return _xla(site, cuda_obstacle)
    rule = _on_cpu if site.platforms == ("cpu",) else _on_cuda
    choice = rule(site, site.geometry, can_fuse) if site.geometry else None
    return choice or Choice(Runner.KERNELS, "XLA has nothing to gain by fusing it")


def _on_cpu(site: Site, geometry: Geometry, can_fuse: bool) -> Choice | None:
    is_small = geometry.is_global or reductions.is_unrollable(geometry)
    if (
        is_small
        and site.survey.is_nested
        and _elements(site, geometry) <= _tuning.MAX_TINY_ELEMENTS
    ):
        return _xla(site, "on a tiny array, a kernel call costs more than the pooling")
    if not can_fuse or any(axis.overlaps or axis.adaptive for axis in geometry.axes):
        return None
    if site.fills_tiles and site.axes_convolved_next is None:
        reason = "it only repeats values, which XLA need not write to memory"
        return _xla(site, reason) if site.is_result_used else None
    if _suits_library_fusion(site) and _has_layer_to_fuse(site):
        reason = "XLA fuses it with the convolutions or matrix products around it"
        return _xla(site, reason, may_unroll=False)
    choice = _xla(site, "XLA fuses it with the elementwise operations before it")
    # Older releases fuse slices safely, but no reduction.
    is_sliced = reductions.should_unroll(site.results[0], geometry, choice.style)
    fuses = is_sliced if mlir.NEEDS_FENCES else is_small
    return choice if fuses and site.survey.follows_elementwise else None


def _suits_library_fusion(site: Site) -> bool:
    """A plain `reduce_window` lets XLA's CPU library fuse the whole layers on both sides of it."""
    if mlir.NEEDS_FENCES or site.platforms != ("cpu",) or not (geometry := site.geometry):
        return False
    return (
        site.results[0].dtype.name in ("float32", "float64")
        and is_static(*site.results[0].shape, geometry.in_pixels)
        and (geometry.is_global or all(axis.tiles for axis in geometry.axes))
    )


def _has_layer_to_fuse(site: Site) -> bool:
    product = site.survey.follows_product
    return (product.spatial_axes if product else site.axes_convolved_next) in (0, 2)


def _on_cuda(site: Site, geometry: Geometry, can_fuse: bool) -> Choice | None:
    product = site.survey.follows_product
    overlap = math.prod(math.ceil(axis.window / axis.stride) for axis in geometry.axes)
    is_small = reductions.is_unrollable(geometry) and overlap <= _tuning.MAX_FUSED_OVERLAP
    has_neighbour = bool(product) or site.survey.follows_elementwise
    if can_fuse and has_neighbour and (is_small or geometry.is_global):
        return _xla(site, "XLA fuses it with the operations before it, in their layout")
    if product and product.spatial_axes == 2 and geometry.dims in ((1, 2), (2, 3)):
        first = 1 if _convolves_channels_last(site.device, product.element_type) else 2
        if site.results[0].ndim == 4 and first != geometry.dims[0]:
            reason = "it runs in the layout that this card's convolutions use"
            return Choice(Runner.KERNELS, reason, first_pooled_axis=first)
    return None


def _convolves_channels_last(device: Any, element_type: str) -> bool:
    """XLA's choice on NVIDIA GPUs."""
    return cuda.compute_capability(device) >= {"f16": 70, "bf16": 80, "f32": 90}.get(
        element_type, 999
    )


def _elements(site: Site, geometry: Geometry) -> int:
    return math.prod(geometry.in_shape(site.results[0].shape))


def _xla(site: Site, reason: str, may_unroll: bool = True) -> Choice:
    on_cpu, may_run_on_cpu = site.platforms == ("cpu",), "cpu" in site.platforms
    style = Style(
        on_cpu=on_cpu,
        on_tpu=site.platforms == ("tpu",),
        unrolls=on_cpu and may_unroll and not site.is_exported,
        is_exported=site.is_exported,
        # A module for one device may be called on several, unless it is for a converter.
        may_be_split=site.may_be_partitioned or (site.is_exported and may_run_on_cpu),
        may_drop_nan=mlir.NEEDS_FENCES and may_run_on_cpu,
        may_undo_crop=mlir.NEEDS_FENCES,
    )
    return Choice(Runner.XLA, reason, style)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)
