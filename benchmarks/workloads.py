"""What is measured: pools from well-known models. Shapes are given channels last."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from jaxpool._geometry import Axis


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    op: str  # "max", "avg", or "unpool" for a max with indices and its inverse
    shape: tuple[int, ...]
    window: int = 0
    stride: int = 1
    padding: int = 0
    count_include_pad: bool = True
    bins: int = 0  # adaptive pooling to this size, in place of a window

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(
            Axis.bins(size, self.bins)
            if self.bins
            else Axis.sliding(size, self.window, self.stride, 1, (self.padding,) * 2)
            for size in self.shape[1:-1]
        )


CORE = (
    Workload("resnet_stem", "max", (32, 112, 112, 64), 3, 2, 1),
    Workload("vgg_block2", "max", (16, 112, 112, 128), 2, 2),
    Workload("inception_max", "max", (32, 28, 28, 256), 3, 1, 1),
    Workload("yolo_sppf", "max", (32, 20, 20, 512), 5, 1, 2),
    Workload("yolo_spp13", "max", (16, 20, 20, 512), 13, 1, 6),
    Workload("temporal_max", "max", (64, 1024, 256), 3, 2),
    Workload("unet3d", "max", (2, 64, 64, 64, 32), 2, 2),
    Workload("rgb_image", "max", (16, 512, 512, 3), 3, 2, 1),
    Workload("mask_dilate", "max", (4, 512, 512, 1), 15, 1, 7),
    Workload("densenet_avg", "avg", (32, 56, 56, 128), 2, 2),
    Workload("poolformer", "avg", (32, 56, 56, 64), 3, 1, 1, count_include_pad=False),
    Workload("resnet_head", "avg", (64, 7, 7, 2048), 7),
    Workload("moving_average", "avg", (32, 720, 321), 25, 1, 12, count_include_pad=False),
)

FAMILY = (
    *(Workload(f"pspnet_{bins}", "avg", (4, 60, 60, 512), bins=bins) for bins in (6, 3, 2, 1)),
    Workload("adaptive_avg_13_7", "avg", (64, 13, 13, 512), bins=7),
    Workload("adaptive_max_13_7", "max", (64, 13, 13, 512), bins=7),
    Workload("global_avg", "avg", (32, 56, 56, 96), bins=1),
    Workload("global_max", "max", (32, 56, 56, 96), bins=1),
    Workload("segnet_unpool", "unpool", (8, 112, 112, 64), 2, 2),
)


class Row(NamedTuple):
    workload: Workload
    layout: str  # "NHWC" for channels last and "NCHW" for channels first, at any rank
    dtype: str
    mode: str  # "forward", or "backward" for forward plus backward

    @property
    def label(self) -> str:
        return " ".join((self.workload.name, *self[1:]))

    @property
    def axes(self) -> tuple[int, ...]:
        first = 1 if self.layout == "NHWC" else 2
        return tuple(range(first, first + self.workload.rank))

    @property
    def shape(self) -> tuple[int, ...]:
        batch, *sizes, channels = self.workload.shape
        return self.workload.shape if self.layout == "NHWC" else (batch, channels, *sizes)


def rows() -> Iterator[Row]:
    variants = ("NHWC", "NCHW"), ("float32", "bfloat16"), ("forward", "backward")
    return itertools.starmap(Row, itertools.product(CORE + FAMILY, *variants))
