"""Pooling as layers, for the `Sequential` of Flax NNX, Flax Linen or Equinox.

A layer holds the arguments of the function of the same name. It is immutable and hashable, and a
pytree with no leaves. Like the functions, layers expect channels last: on Equinox's
`[channels, height, width]`, pass `axes=(1, 2)`. What may be traced, such as a mask or boxes, is
given to the call.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, dataclass_transform

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import adaptive, blur, fractional, gem, lp, regions, sliding, statistics, unpool
from jaxpool._api.arguments import (
    AS_STORED,
    FLAX_PADDINGS,
    NUMBERS,
    OutputSizes,
    Padding,
    PaddingMode,
    Sizes,
    is_sequence,
)
from jaxpool._api.statistic_arguments import StatisticArguments, WindowWeights
from jaxpool._backends.activation import ACTIVATIONS, Activation
from jaxpool._backends.choose import BACKENDS, Backend
from jaxpool._core.statistics.quantiles import METHODS, Method
from jaxpool._geometry import SIZE_LIMIT

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "BlurPool",
    "FractionalMaxPool",
    "GemPool",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "MedianPool",
    "MinPool",
    "MultiscaleRoiAlign",
    "QuantilePool",
    "RoiAlign",
    "RoiMaxPool",
    "StdPool",
    "SumPool",
    "VarPool",
]

_PICKLE_FORMAT = 3  # the first two had no number
_OPTIONAL = "axes", "strides", "count_include_pad", "divisor_override", "window_weights"
_CHOICES = {"activation": ACTIVATIONS, "backend": BACKENDS, "method": METHODS}


class _LayerArguments(StatisticArguments, regions.RegionArguments):
    def check_without_input(self, layer: "_Layer") -> None:
        """Rejects what no input could make right, as soon as a layer is made."""
        given = vars(layer)
        shapes = (given.get(name, 1) for name in ("axes", "window_shape", "output_shape"))
        count = next((len(shape) for shape in shapes if is_sequence(shape)), None)
        for name, value in given.items():
            if (value is None and name in _OPTIONAL) or value is AS_STORED:
                continue
            length = len(value) if is_sequence(value) else 1
            entries = length if count is None else count
            match name:
                case "axes":
                    for axis in value if is_sequence(value) else [value]:
                        self.integer(name, axis, value, 1 - SIZE_LIMIT, "one or more axes")
                case "output_shape" if isinstance(layer, _OnRegions):
                    self.sizes(name, value, 2)
                case "output_shape":
                    self.sizes(name, value, entries, kept=(1,) * entries)
                case "window_shape" | "strides" | "dilation":
                    self.sizes(name, value, entries)
                case "padding":
                    self.padding(value, entries, FLAX_PADDINGS)
                case "padding_mode":
                    self.modes(value, given["padding"], entries)
                case "min_count":
                    self.min_count(value, has_indices=given.get("return_indices", False))
                case "ddof":
                    self.ddof(value, given["window_weights"])
                case "window_weights":
                    self.vectors(value, may_be_negative=isinstance(layer, SumPool))
                case "spatial_scales":
                    self.pyramid(value, length)
                case "sampling_ratio":
                    self.ratio(value)
                case "aligned" | "ceil_mode" | "count_include_pad" | "keepdims" | "return_indices":
                    self.flag(name, value)
                case _ if name in _CHOICES:
                    self.choice(name, value, _CHOICES[name])
                case _ if name in NUMBERS:
                    self.number(name, value)


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    return tuple(map(_hashable, value)) if is_sequence(value) else value


@dataclass_transform(frozen_default=True)
class _Frozen:
    """Makes each class below a frozen dataclass, and a pytree with no leaves."""

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Any = None) -> None:
        if function:
            cls._function = function
        if cls.__module__ == __name__:  # a subclass elsewhere is left as its author wrote it
            jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))


class _Layer(_Frozen):
    _: KW_ONLY
    axes: Sizes | None = None
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        _LayerArguments(type(self).__name__).check_without_input(self)
        for name, value in vars(self).items():
            object.__setattr__(self, name, _hashable(value))

    def __getstate__(self) -> dict[str, Any]:
        if self.axes is AS_STORED:  # goes back as it came, so that no pickle names a private class
            return vars(self) | {"axes": None}
        return vars(self) | {"format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        sizes = (state.get(name) for name in ("window_shape", "output_shape"))
        is_open = self.axes is None and not any(map(is_sequence, sizes))
        if vars(self).pop("format", 2) < 3 and is_open and not isinstance(self, _OnRegions):
            vars(self)["axes"] = AS_STORED


class _Maskable(_Layer):
    def __call__(
        self, inputs: ArrayLike, *, where: ArrayLike | None = None, key: Any = None
    ) -> Any:
        """Pools `inputs`. Equinox passes a `key` to every layer; it is not used."""
        return type(self)._function(inputs, where=where, **vars(self))


class _Weighable:
    _function: ClassVar[Callable[..., Any]]

    def __call__(
        self,
        inputs: ArrayLike,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        key: Any = None,
    ) -> Any:
        """Pools `inputs`. Equinox passes a `key` to every layer; it is not used."""
        return type(self)._function(inputs, where=where, weights=weights, **vars(self))


class _Sliding(_Maskable):
    window_shape: Sizes
    strides: Sizes | None = None
    padding: Padding = "VALID"
    _: KW_ONLY
    dilation: Sizes = 1
    ceil_mode: bool = False
    padding_mode: PaddingMode = "constant"


class _Counting(_Sliding):
    _: KW_ONLY
    min_count: int | None = None


class _Extremum(_Counting):
    _: KW_ONLY
    return_indices: bool = False
    activation: Activation | None = None


class MaxPool(_Extremum, function=sliding.max_pool):
    """`jaxpool.max_pool` as a layer."""


class MinPool(_Extremum, function=sliding.min_pool):
    """`jaxpool.min_pool` as a layer."""


class AvgPool(_Weighable, _Counting, function=sliding.avg_pool):
    """`jaxpool.avg_pool` as a layer."""

    count_include_pad: bool | None = None
    _: KW_ONLY
    divisor_override: float | None = None
    activation: Activation | None = None
    window_weights: WindowWeights | None = None


class SumPool(_Weighable, _Counting, function=sliding.sum_pool):
    """`jaxpool.sum_pool` as a layer."""

    _: KW_ONLY
    activation: Activation | None = None
    window_weights: WindowWeights | None = None


class LpPool(_Sliding, function=lp.lp_pool):
    """`jaxpool.lp_pool` as a layer."""

    _: KW_ONLY
    p: float = 2.0


class BlurPool(_Maskable, function=blur.blur_pool):
    """`jaxpool.blur_pool` as a layer."""

    window_shape: Sizes = 3
    strides: Sizes | None = 2
    padding: Padding = "REFLECT"
    _: KW_ONLY
    padding_mode: PaddingMode = "constant"


class _Variance(_Counting):
    _: KW_ONLY
    ddof: int = 0
    window_weights: WindowWeights | None = None


class VarPool(_Variance, function=statistics.var_pool):
    """`jaxpool.var_pool` as a layer."""


class StdPool(_Variance, function=statistics.std_pool):
    """`jaxpool.std_pool` as a layer."""


class MedianPool(_Counting, function=statistics.median_pool):
    """`jaxpool.median_pool` as a layer."""

    _: KW_ONLY
    method: Method = "linear"


class QuantilePool(_Counting, function=statistics.quantile_pool):
    """`jaxpool.quantile_pool` as a layer."""

    _: KW_ONLY
    q: float
    method: Method = "linear"


class AdaptiveMaxPool(_Maskable, function=adaptive.adaptive_max_pool):
    """`jaxpool.adaptive_max_pool` as a layer."""

    output_shape: OutputSizes
    _: KW_ONLY
    return_indices: bool = False


class AdaptiveAvgPool(_Weighable, _Layer, function=adaptive.adaptive_avg_pool):
    """`jaxpool.adaptive_avg_pool` as a layer."""

    output_shape: OutputSizes


class GlobalMaxPool(_Maskable, function=adaptive.global_max_pool):
    """`jaxpool.global_max_pool` as a layer."""

    _: KW_ONLY
    keepdims: bool = False


class GlobalAvgPool(_Weighable, _Layer, function=adaptive.global_avg_pool):
    """`jaxpool.global_avg_pool` as a layer."""

    _: KW_ONLY
    keepdims: bool = False


class GemPool(_Layer):
    """`jaxpool.gem_pool` as a layer. It takes `p` when it is called, and so holds no parameter."""

    _: KW_ONLY
    eps: float = 1e-6
    keepdims: bool = False

    def __call__(
        self,
        inputs: ArrayLike,
        p: ArrayLike = 3.0,
        *,
        where: ArrayLike | None = None,
        key: Any = None,
    ) -> jax.Array:
        return gem.gem_pool(inputs, p, where=where, **vars(self))


class FractionalMaxPool(_Layer):
    """`jaxpool.fractional_max_pool` as a layer."""

    window_shape: Sizes
    output_shape: Sizes
    _: KW_ONLY
    return_indices: bool = False

    def __call__(self, inputs: ArrayLike, *, key: Any = None, rngs: Any = None) -> Any:
        """Pools with `key`, or else with the "pooling" or default stream of NNX's `rngs`."""
        if key is None and rngs is not None:
            key = rngs["pooling"]()
        return fractional.fractional_max_pool(inputs, key=key, **vars(self))


class MaxUnpool(_Layer):
    """`jaxpool.max_unpool` as a layer. It can follow a pool with `return_indices=True`."""

    output_shape: Sizes

    def __call__(self, inputs: Any, indices: Any = None, *, key: Any = None) -> Any:
        """Takes values and indices apart, as Flax passes them, or as a pair, as Equinox does."""
        if indices is None and isinstance(inputs, tuple):
            inputs, indices = inputs
        return unpool.max_unpool(inputs, indices, **vars(self))


class _OnRegions(_Layer):
    output_shape: Sizes

    def __call__(self, inputs: Any, boxes: Any = None, *, key: Any = None) -> jax.Array:
        """Takes features and boxes apart, as Flax passes them, or as a pair, as Equinox does."""
        if boxes is None and isinstance(inputs, tuple):
            inputs, boxes = inputs
        return type(self)._function(inputs, boxes, **vars(self))


class RoiAlign(_OnRegions, function=regions.roi_align):
    """`jaxpool.roi_align` as a layer."""

    _: KW_ONLY
    spatial_scale: float = 1.0
    sampling_ratio: int = 0
    aligned: bool = True


class MultiscaleRoiAlign(_OnRegions, function=regions.multiscale_roi_align):
    """`jaxpool.multiscale_roi_align` as a layer."""

    _: KW_ONLY
    spatial_scales: Sequence[float]
    canonical_size: float = 224
    canonical_level: int = 4
    sampling_ratio: int = 0
    aligned: bool = True


class RoiMaxPool(_OnRegions, function=regions.roi_max_pool):
    """`jaxpool.roi_max_pool` as a layer."""

    _: KW_ONLY
    spatial_scale: float = 1.0
