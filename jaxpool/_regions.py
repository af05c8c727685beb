"""Where a call on regions keeps its boxes and images. `ffi/common/regions.h` is the same in C++.

A *map* is one image of one level. The primitives see

    a level   [batch..., images, planes..., height, width, channels...]
    a result  [batch..., boxes,  planes..., bins,   bins,  channels...]

and for each box the number of its map, `level * images + image`. Any other number gives zeros.
"""

import dataclasses
from typing import Self

from jaxpool._geometry import Shape, Size

MAX_SIZE = 2**24  # of an image or a result: up to here, float32 can count pixels
MAX_SAMPLING_RATIO = 2**10
MAX_LEVELS = 8  # in one call


@dataclasses.dataclass(frozen=True)
class Regions:
    batch_rank: int
    dim: int  # the height's; the width's is the next
    images: Size
    sizes: tuple[Shape, ...]  # each level's height and width
    out: Shape

    def of_level(self, level: int) -> Self:
        return dataclasses.replace(self, sizes=(self.sizes[level],))

    def in_shape(self, like: Shape) -> Shape:
        (size,) = self.sizes
        return self._shape(like, self.images, size)

    def out_shape(self, like: Shape, boxes: Size) -> Shape:
        return self._shape(like, boxes, self.out)

    def _shape(self, like: Shape, count: Size, size: Shape) -> Shape:
        batch, planes = like[: self.batch_rank], like[self.batch_rank + 1 : self.dim]
        return (*batch, count, *planes, *size, *like[self.dim + 2 :])
