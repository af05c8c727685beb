"""What the CPU and CUDA kernels take, and the attributes of a call to them."""

from typing import Any, NamedTuple

import numpy as np

from jaxpool._backends.activation import ACTIVATIONS
from jaxpool._backends.site import Site
from jaxpool._geometry import PADDING_MODES, PLAIN_SUM, Divisor, Geometry, Shape, is_static

MAX_AXES = 3
DTYPES = (
    "float64",
    "float32",
    "bfloat16",
    "float16",
    "float8_e4m3fn",
    "float8_e5m2",
    "int8",
    "uint8",
    "int32",
)


class CustomCall(NamedTuple):
    """A custom call, less its target and its arrays."""

    batch_rank: int  # how many leading axes all its arrays share, which XLA may split
    attributes: dict[str, Any]
    squeezed: int = 0  # how many leading operands leave out the axis after those, of size 1


def obstacle(dtype: np.dtype, shape: Shape, geometry: Geometry | None) -> str | None:
    """Why no kernel can take an array of this type, if none can."""
    axes = geometry.axes if geometry else ()
    if dtype.name not in DTYPES:
        return f"has no kernels for {dtype.name}"
    if len(axes) > MAX_AXES:
        return f"pools at most {MAX_AXES} axes, got {len(axes)}"
    if not is_static(*shape, *(field for axis in axes for field in axis.fields)):
        return f"needs static sizes, got an input of shape {shape}"
    return None


def geometry_call(geometry: Geometry, **attributes: Any) -> CustomCall:
    first = geometry.dims[0]
    axes = np.array([axis.fields for axis in geometry.axes], np.int64).ravel()
    return CustomCall(first, {"first_axis": np.int64(first), "axes": axes, **attributes})


def modes(geometry: Geometry) -> np.ndarray:
    return np.array([PADDING_MODES.index(axis.mode) for axis in geometry.axes], np.int64)


def window_call(
    geometry: Geometry,
    minimum: bool = False,
    activation: str | None = None,
    divisor: Divisor = PLAIN_SUM,
) -> CustomCall:
    """Every operation on windows takes the same attributes, and ignores those it has no use for."""
    return geometry_call(
        geometry,
        minimum=minimum,
        activation=np.int32(ACTIVATIONS.index(activation)),
        divisor_rule=np.int32(divisor.taps),
        divisor=np.float64(divisor.factor),
    )


def for_planner(site: Site, target: str, call: CustomCall) -> tuple[Any, ...]:
    """The call in plain values, as the native modules' `plan` takes it."""
    arrays = ([(x.dtype.name, x.shape) for x in side] for side in (site.operands, site.results))
    attributes = {name: np.asarray(value).tolist() for name, value in call.attributes.items()}
    return target, *arrays, attributes
