"""What cuDNN can express, and the attributes of a call to it."""

import enum
import math

import numpy as np

from jaxpool._backends import kernels
from jaxpool._geometry import SIZE_LIMIT, Axis, Geometry, Shape, is_static

BACKENDS = ("cudnn", "cudnn_nondeterministic")
DTYPES = ("float64", "float32", "float16", "bfloat16")
# As in ffi/cuda/cudnn/pooling.h, which splits a batch to keep to them.
_SHORT_WINDOW_TAPS, _LONG_WINDOW_RESULTS = 27, 2**23


class Mode(enum.IntEnum):
    """`cudnnPoolingMode_t`."""

    MAX = 0
    AVERAGE_PADDED = 1
    AVERAGE_REAL = 2
    MAX_DETERMINISTIC = 3


def call(geometry: Geometry, mode: Mode, scale: float) -> kernels.CustomCall:
    return kernels.geometry_call(geometry, mode=np.int32(mode), scale=np.float64(scale))


def obstacle(dtype: np.dtype, shape: Shape, geometry: Geometry, counts_padding: bool) -> str | None:
    """Why cuDNN cannot do this pool, if it cannot."""
    if dtype.name not in DTYPES:
        return f"takes {', '.join(DTYPES)}, got {dtype.name}"
    if len(geometry.axes) > 3:
        return f"pools at most 3 axes, got {len(geometry.axes)}"
    if not is_static(*shape):
        return f"needs static sizes, got an input of shape {shape}"
    inner = math.prod(shape[geometry.dims[-1] + 1 :])
    if max(geometry.in_pixels, geometry.out_pixels) * inner >= SIZE_LIMIT:
        return f"takes fewer than 2^31 elements in one image, got an input of shape {shape}"
    taps, results = geometry.taps, geometry.out_pixels * inner
    if taps > _SHORT_WINDOW_TAPS and results > _LONG_WINDOW_RESULTS:
        return (
            f"may be wrong for more than 2^23 results in one image from windows of more than "
            f"{_SHORT_WINDOW_TAPS} elements, got {results} from windows of {taps}"
        )
    obstacles = (_axis_obstacle(axis, counts_padding) for axis in geometry.axes)
    return next(filter(None, obstacles), None)


def _axis_obstacle(axis: Axis, counts_padding: bool) -> str | None:
    padding = axis.pad_low, axis.pad_high
    if axis.adaptive:
        return f"needs bins of one size and spacing, which {axis.size} to {axis.out} lacks"
    if axis.dilation != 1:
        return f"has no dilation, got {axis.dilation}"
    if min(padding) < 0:
        return f"cannot crop, got padding {padding}"
    if axis.pad_low >= axis.window or axis.size == 0:
        return f"needs a real element in every window, got padding {padding}"
    alike = Axis.sliding(axis.size, axis.window, axis.stride, 1, (axis.pad_low,) * 2)
    if alike.out != axis.out or (counts_padding and axis.overhang > axis.pad_high):
        return (
            f"pads both ends alike and has no ceil_mode, so it cannot pool {axis.size} "
            f"elements to {axis.out} with padding {padding}"
        )
    return None
