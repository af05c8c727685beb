"""Arguments as people type them, checked and turned into a `Geometry`."""

import dataclasses
import enum
import math
import numbers
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import cudnn
from jaxpool._backends.activation import ACTIVATIONS
from jaxpool._backends.choose import BACKENDS, Backend
from jaxpool._geometry import (
    PADDING_MODES,
    SIZE_LIMIT,
    Axis,
    Geometry,
    Mode,
    Shape,
    Size,
    is_static,
)

Sizes: TypeAlias = int | np.integer | Sequence[int] | np.ndarray
OutputSizes: TypeAlias = Sizes | Sequence[int | None] | None
PaddingName: TypeAlias = (
    Literal["VALID", "SAME", "SAME_LOWER", "CAUSAL", "CIRCULAR", "REFLECT"]
    | Literal["valid", "same", "same_lower", "causal", "circular", "reflect"]
)
Padding: TypeAlias = PaddingName | int | Sequence[int | Sequence[int]] | np.ndarray
PaddingMode: TypeAlias = Mode | Sequence[Mode]
WithIndices: TypeAlias = tuple[jax.Array, jax.Array]

_MAX_ELEMENTS = 2**48  # beyond any memory, and well short of the overflow at which XLA aborts
_FREE_PADDED_COPY, _MAX_GROWTH = 2**26, 64
_PADDINGS = ("VALID", "SAME", "SAME_LOWER")
_IMPLIED_MODES = {"CIRCULAR": "wrap", "REFLECT": "reflect"}
FLAX_PADDINGS = (*_PADDINGS, "CAUSAL", *_IMPLIED_MODES)


# What a real number must be: in words, and as a test.
Bounds: TypeAlias = tuple[str, Callable[[float], bool]]
_POSITIVE: Bounds = "above 0 and finite", lambda x: 0 < x < math.inf
_NOT_NEGATIVE: Bounds = "at least 0 and finite", lambda x: 0 <= x < math.inf
NUMBERS: dict[str, Bounds] = {
    "p": ("above 0", lambda p: p > 0),
    "q": ("from 0 to 1", lambda q: 0 <= q <= 1),
    "percentile": ("from -100 to 100", lambda x: abs(x) <= 100),
    "divisor_override": ("None or a number other than 0", lambda x: abs(x) > 0),
    "norm_type": ("a number other than 0", lambda x: abs(x) > 0),
    "output_ratio": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "canonical_level": ("finite", math.isfinite),
    **dict.fromkeys(("canonical_size", "spatial_scale", "spatial_scales"), _POSITIVE),
    **dict.fromkeys(("eps", "sigma", "truncate"), _NOT_NEGATIVE),
}


class _Stored(enum.Enum):
    AXES = "all between the first and the last"


# The `axes` of a layer that was pickled while an array of three axes was taken for sequences.
AS_STORED: Any = _Stored.AXES


class Options(TypedDict, total=False):
    """The keywords that every pool has, for overloads to refer to."""

    axes: Sizes | None
    backend: Backend


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def is_on_host(value: Any) -> bool:
    """Whether it can be looked at. What is on a device would have to be waited for."""
    return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Reads the arguments of one public function, and names it in every error."""

    function: str

    def reject(
        self, name: str, value: Any, accepts: str, error: type[Exception] = ValueError
    ) -> NoReturn:
        rejection = error(f"{self.function}: {name} must be {accepts}, got {value!r}")
        vars(rejection)["rejected"] = name, value, accepts  # for `compat` to put in its own words
        raise rejection from None

    def static(self, name: str, value: Any) -> Any:
        """`value`, with concrete JAX arrays as NumPy ones: under `jit`, indexing would trace."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            accepts = "static, not traced (close over it, or list it in jit's static_argnames)"
            self.reject(name, value, accepts, TypeError)
        return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, jax.Array) else x, value)

    def array(
        self, name: str, value: Any, *, ordered: bool = False, convert: Any = jnp.asarray
    ) -> jax.Array:
        """`value` as an array of numbers, which `ordered` restricts to real ones."""
        try:
            array = value if isinstance(value, jax.Array) else convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            message = f"{self.function}: {name} must be an array of numbers ({error})"
            raise TypeError(message) from None
        if array.dtype != bool and not jnp.issubdtype(array.dtype, jnp.number):
            self.reject(name, array.dtype, "an array of numbers", TypeError)
        if ordered and jnp.iscomplexobj(array):
            self.reject(name, array.dtype, "real, as complex numbers have no order", TypeError)
        return array

    def flag(self, name: str, value: Any) -> bool:
        value = self.static(name, value)
        if is_sequence(value) or value not in (False, True):
            self.reject(name, value, "True or False", TypeError)
        return bool(value)

    def number(self, name: str, value: Any, bounds: Bounds | None = None) -> float:
        """Within the `bounds`, which are by default those that `NUMBERS` has for its name."""
        number = self.static(name, value)
        if isinstance(number, np.ndarray | np.generic) and number.ndim == 0:
            number = number.item()
        if isinstance(number, bool) or not isinstance(number, numbers.Real):
            self.reject(name, number, "a real number", TypeError)
        try:
            real = float(number)
        except OverflowError:
            self.reject(name, number, "within the range of a float")
        if (bounds := bounds or NUMBERS.get(name)) and not bounds[1](real):
            self.reject(name, value, bounds[0])
        return real

    def choice(self, name: str, value: Any, choices: Sequence[str | None]) -> Any:
        """The one of `choices` that `value` spells, in any letter case."""
        for choice in choices:
            if value is choice or (
                choice and isinstance(value, str) and value.lower() == choice.lower()
            ):
                return choice
        self.reject(name, value, "one of " + ", ".join(map(repr, choices)))

    def backend(self, value: Any, allows_cudnn: bool = False) -> str:
        backend = self.choice("backend", value, BACKENDS)
        if backend == "auto":
            default = os.environ.get("JAXPOOL_BACKEND") or "auto"
            backend = self.choice("JAXPOOL_BACKEND", default, BACKENDS)
        if backend in cudnn.BACKENDS and not allows_cudnn:
            self.reject("backend", backend, "'auto', 'native' or 'xla', as cuDNN has no such pool")
        return backend

    def activation(self, value: Any, inputs: jax.Array) -> str | None:
        activation = self.choice("activation", value, ACTIVATIONS)
        if activation and jnp.iscomplexobj(inputs):
            self.reject("activation", value, "None for complex inputs", TypeError)
        return activation

    def integer(self, name: str, value: Any, whole: Any, least: int, accepts: str) -> Size:
        """One entry of the argument `whole`, from `least` up to the size limit."""
        if not is_static(value):
            return value
        try:
            integer = operator.index(value)
        except TypeError:
            integer = None
        if integer is None or isinstance(value, bool):
            self.reject(name, whole, accepts, TypeError)
        if not least <= integer < SIZE_LIMIT:
            lowest = "above -2^31" if least < 0 else f"at least {least}"
            self.reject(name, whole, f"{lowest} and below 2^31")
        return integer

    def per_axis(self, name: str, value: Any, count: int, accepts: str) -> tuple[Any, ...]:
        value = self.static(name, value)
        if not is_sequence(value):
            return (value,) * count
        if len(value) != count:
            self.reject(name, value, f"{accepts} ({count} pooled here)")
        return tuple(value)

    def sizes(self, name: str, value: Any, count: int, kept: Shape | None = None) -> Shape:
        """One positive size per pooled axis. With `kept`, None stands for that axis's entry."""
        accepts = "an integer or one per pooled axis"
        return tuple(
            kept[i] if kept and size is None else self.integer(name, size, value, 1, accepts)
            for i, size in enumerate(self.per_axis(name, value, count, accepts))
        )

    def padding(
        self, value: Any, count: int, names: Sequence[str] = _PADDINGS
    ) -> tuple[str | tuple[Size, Size], ...]:
        forms = ", ".join(map(repr, names))
        forms += ", an integer, or per pooled axis an integer or a (low, high) pair"
        if isinstance(value, str):
            if value.upper() not in names:
                self.reject("padding", value, forms)
            return (value.upper(),) * count
        pairs = []
        for entry in self.per_axis("padding", value, count, forms):
            sides = tuple(entry) if is_sequence(entry) else (entry, entry)
            if len(sides) != 2:
                self.reject("padding", value, forms)
            low, high = (
                self.integer("padding", side, value, 1 - SIZE_LIMIT, forms) for side in sides
            )
            pairs.append((low, high))
        return tuple(pairs)

    def modes(self, value: Any, padding: Any, count: int) -> tuple[str, ...]:
        """One padding mode per pooled axis. Two of Flax's paddings imply theirs."""
        entries = self.per_axis("padding_mode", value, count, "a name or one per pooled axis")
        modes = tuple(self.choice("padding_mode", entry, PADDING_MODES) for entry in entries)
        implied = _IMPLIED_MODES.get(padding.upper()) if isinstance(padding, str) else None
        if implied and set(modes) not in ({"constant"}, {implied}, set()):
            self.reject("padding_mode", value, f"left out or {implied!r} with padding={padding!r}")
        return (implied,) * count if implied else modes

    def broadcastable(self, name: str, array: jax.Array, shape: Shape, whose: str) -> jax.Array:
        """`array`, with the rank of the `shape` that it must broadcast to."""
        pairs = zip(array.shape[::-1], shape[::-1], strict=False)
        if array.ndim > len(shape) or any(own not in (1, size) for own, size in pairs):
            self.reject(
                name, array.shape, f"of a shape that broadcasts to that of {whose}, {shape}"
            )
        return jax.lax.broadcast_to_rank(array, len(shape))

    def mask(self, where: Any, shape: Shape) -> jax.Array | None:
        if where is None:
            return None
        mask = self.array("where", where)
        if jnp.issubdtype(mask.dtype, jnp.inexact):
            accepts = "bool or integers (of weights, pass `w > 0`; of an additive mask, `m == 0`)"
            self.reject("where", mask.dtype, accepts, TypeError)
        return self.broadcastable("where", mask.astype(bool), shape, "inputs")

    def weights(self, value: Any, shape: Shape) -> jax.Array:
        weights = self.array("weights", value)
        if jnp.iscomplexobj(weights):
            self.reject("weights", weights.dtype, "real", TypeError)
        if is_on_host(value) and (least := np.min(value, initial=0)) < 0:
            self.reject("weights", least.item(), "at least 0")
        return self.broadcastable("weights", weights, shape, "inputs")

    def dims(self, axes: Any, shape: Shape, name: str = "", sizes: Any = None) -> tuple[int, ...]:
        """The pooled dimensions, in the caller's order.

        By default, the length of `sizes`, the argument called `name`, says how many there are.
        """
        rank = len(shape)
        if axes is not None and axes is not AS_STORED:
            dims = self._named_dims(axes, shape)
        elif is_sequence(sizes):
            if len(sizes) >= rank:
                accepts = f"shorter than the input's shape {shape}, whose last axis is the channels"
                self.reject(name, sizes, accepts + " unless `axes` says otherwise")
            dims = tuple(range(rank - 1 - len(sizes), rank - 1))
        elif rank == 3 and axes is None:
            self._reject_three_axes(shape, name, sizes)
        elif rank >= 3:
            dims = tuple(range(1, rank - 1))
        else:
            accepts = f"given, as an input of shape {shape} has no axis between batch and channels"
            self.reject("axes", axes, accepts)
        if any(is_static(shape[dim]) and shape[dim] >= SIZE_LIMIT for dim in dims):
            self.reject("inputs", shape, "of a size below 2^31 along each pooled axis")
        return dims

    def _reject_three_axes(self, shape: Shape, name: str, size: Any) -> NoReturn:
        by_size = f"{name}={(size,)}", f"{name}={(size, size)}"
        by_axes = "axes=1", "axes=(0, 1)"
        ways = [by_axes] * (self.function != "pool") + [by_size] * bool(name)
        sequences, image = (" or ".join(each) for each in zip(*ways, strict=True))
        raise ValueError(
            f"{self.function}: an input of shape {shape} may be a batch of sequences or one image, "
            f"as under vmap. For sequences, pass {sequences}; for an image, {image}"
        )

    def _named_dims(self, axes: Any, shape: Shape) -> tuple[int, ...]:
        rank = len(shape)
        accepts = f"distinct axes of an input of shape {shape}"
        axes = self.static("axes", axes)
        entries = axes if is_sequence(axes) else (axes,)
        dims = [self.integer("axes", entry, axes, 1 - SIZE_LIMIT, accepts) for entry in entries]
        if len({dim % rank for dim in dims if -rank <= dim < rank}) < len(dims):
            self.reject("axes", axes, accepts)
        return tuple(dim % rank for dim in dims)

    def windows(
        self,
        shape: Shape,
        window_shape: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        ceil_mode: Any,
        axes: Any,
        *padding_mode: Any,
    ) -> Geometry:
        """The geometry of sliding windows over an array of `shape`.

        Only a function that has a `padding_mode` takes the paddings of Flax's `Conv`.
        """
        dims = self.dims(axes, shape, "window_shape", window_shape)
        count = len(dims)
        ceil_mode = self.flag("ceil_mode", ceil_mode)
        pooled = [
            Axis.sliding(shape[dim], window, stride, spacing, pads, ceil_mode, mode)
            for dim, window, stride, spacing, pads, mode in zip(
                dims,
                self.sizes("window_shape", window_shape, count),
                self.sizes("strides", 1 if strides is None else strides, count),
                self.sizes("dilation", dilation, count),
                self.padding(padding, count, FLAX_PADDINGS if padding_mode else _PADDINGS),
                self.modes(padding_mode[0] if padding_mode else "constant", padding, count),
                strict=True,
            )
        ]
        for dim, axis in zip(dims, pooled, strict=True):
            if is_static(axis.extent) and axis.extent >= SIZE_LIMIT:
                accepts = f"of an extent below 2^31 with dilation={dilation!r}"
                self.reject("window_shape", window_shape, accepts)
            if is_static(axis.out) and axis.out >= SIZE_LIMIT:
                self.reject("padding", padding, f"such that axis {dim} has under 2^31 outputs")
            if axis.has_mode and axis.size == 0:
                self.reject(
                    "inputs", shape, f"non-empty along axis {dim}, to be padded by {axis.mode!r}"
                )
            if is_static(axis.padded.size) and axis.padded.size >= SIZE_LIMIT:
                self.reject("padding", padding, f"such that axis {dim} stays under 2^31 elements")
            if is_static(axis.out) and axis.out < 1:
                accepts = (
                    f"small enough to yield an output, but along axis {dim}, of size {axis.size} "
                    f"with padding {axis.pad_low, axis.pad_high}, its extent is {axis.extent}"
                )
                self.reject("window_shape", window_shape, accepts)
        geometry = Geometry.of(dims, pooled)
        self.check_allocatable("padding", padding, geometry.out_shape(shape))
        if geometry.has_modes:
            self.check_paddable(padding, geometry, shape, geometry.padded.in_shape(shape))
        return geometry

    def bins(self, shape: Shape, output_shape: Any, axes: Any) -> Geometry:
        """The geometry of adaptive bins over an array of `shape`."""
        is_adaptive = self.function.startswith("adaptive")  # a global pool has no `output_shape`
        dims = self.dims(axes, shape, "output_shape" if is_adaptive else "", output_shape)
        sizes = tuple(shape[dim] for dim in dims)
        if 0 in sizes:
            accepts = f"non-empty along the pooled axis {dims[sizes.index(0)]}"
            self.reject("inputs", shape, accepts)
        outs = self.sizes("output_shape", output_shape, len(dims), kept=sizes)
        geometry = Geometry.of(dims, list(map(Axis.bins, sizes, outs)))
        self.check_allocatable("output_shape", output_shape, geometry.out_shape(shape))
        return geometry

    def check_allocatable(self, name: str, value: Any, result: Shape) -> None:
        if is_static(*result) and math.prod(result) > _MAX_ELEMENTS:
            self.reject(name, value, f"small enough for the result, of shape {result}, to exist")

    def check_paddable(
        self, padding: Any, geometry: Geometry, shape: Shape, padded: Shape, name: str = "padding"
    ) -> None:
        """For a pool that may have to store a `padded` copy of its input."""
        sizes = [math.prod(each) for each in (padded, shape, geometry.out_shape(shape))]
        if is_static(*sizes) and sizes[0] > max(_FREE_PADDED_COPY, _MAX_GROWTH * max(sizes[1:])):
            accepts = (
                f"such that the padded input, of shape {padded}, holds at most 2^26 elements, or "
                f"{_MAX_GROWTH} times as many as the input or the result"
            )
            self.reject(name, padding, accepts)

    def check_indexable(self, name: str, value: Any, sizes: Sequence[Size]) -> None:
        pixels = math.prod(sizes)
        if is_static(pixels) and pixels > SIZE_LIMIT:
            accepts = f"such that indices fit int32, but the pooled axes hold {pixels} elements"
            self.reject(name, value, accepts)

    def return_indices(self, value: Any, geometry: Geometry) -> bool:
        if self.flag("return_indices", value):
            self.check_indexable("return_indices", value, [geometry.padded.in_pixels])
        return bool(value)
