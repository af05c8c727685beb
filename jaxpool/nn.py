"""Pooling as layers, for the `Sequential` of Flax NNX, Flax Linen or Equinox.

A layer holds the arguments of the function of the same name. It is immutable and hashable, and a
pytree with no leaves. Like the functions, layers expect channels last: on Equinox's
`[channels, height, width]`, pass `axes=(1, 2)`. What may be traced, such as a mask or boxes, is
given to the call.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, TypeVar, dataclass_transform

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import adaptive, blur, fractional, gem, lp, regions, sliding, statistics, unpool
from jaxpool._api.arguments import (
    AS_STORED,
    Arguments,
    OutputSizes,
    Padding,
    PaddingMode,
    Sizes,
    is_sequence,
)
from jaxpool._api.statistic_arguments import StatisticArguments, WindowWeights
from jaxpool._backends.activation import Activation
from jaxpool._backends.choose import Backend
from jaxpool._core.statistics.quantiles import Method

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

_Class = TypeVar("_Class", bound=type)

_PICKLE_FORMAT = 3  # the first two had no number


@dataclass_transform(frozen_default=True)
def _layer(cls: _Class) -> _Class:
    jax.tree_util.register_static(dataclasses.dataclass(frozen=True)(cls))
    return cls


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    return tuple(map(_hashable, value)) if is_sequence(value) else value


@_layer
class _Layer:
    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[type[Arguments]] = Arguments

    _: KW_ONLY
    axes: Sizes | None = None
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        self._arguments(type(self).__name__).check_without_input(vars(self))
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


@_layer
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


@_layer
class _Sliding(_Maskable):
    window_shape: Sizes
    strides: Sizes | None = None
    padding: Padding = "VALID"
    _: KW_ONLY
    dilation: Sizes = 1
    ceil_mode: bool = False
    padding_mode: PaddingMode = "constant"


@_layer
class _Counting(_Sliding):
    _arguments = StatisticArguments

    _: KW_ONLY
    min_count: int | None = None


@_layer
class _Extremum(_Counting):
    _: KW_ONLY
    return_indices: bool = False
    activation: Activation | None = None


@_layer
class MaxPool(_Extremum):
    """`jaxpool.max_pool` as a layer."""

    _function = sliding.max_pool


@_layer
class MinPool(_Extremum):
    """`jaxpool.min_pool` as a layer."""

    _function = sliding.min_pool


@_layer
class AvgPool(_Weighable, _Counting):
    """`jaxpool.avg_pool` as a layer."""

    _function = sliding.avg_pool

    count_include_pad: bool | None = None
    _: KW_ONLY
    divisor_override: float | None = None
    activation: Activation | None = None
    window_weights: WindowWeights | None = None


@_layer
class SumPool(_Weighable, _Counting):
    """`jaxpool.sum_pool` as a layer."""

    _function = sliding.sum_pool

    _: KW_ONLY
    activation: Activation | None = None
    window_weights: WindowWeights | None = None


@_layer
class LpPool(_Sliding):
    """`jaxpool.lp_pool` as a layer."""

    _function = lp.lp_pool

    _: KW_ONLY
    p: float = 2.0


@_layer
class BlurPool(_Maskable):
    """`jaxpool.blur_pool` as a layer."""

    _function = blur.blur_pool

    window_shape: Sizes = 3
    strides: Sizes | None = 2
    padding: Padding = "REFLECT"
    _: KW_ONLY
    padding_mode: PaddingMode = "constant"


@_layer
class _Variance(_Counting):
    _: KW_ONLY
    ddof: int = 0
    window_weights: WindowWeights | None = None


@_layer
class VarPool(_Variance):
    """`jaxpool.var_pool` as a layer."""

    _function = statistics.var_pool


@_layer
class StdPool(_Variance):
    """`jaxpool.std_pool` as a layer."""

    _function = statistics.std_pool


@_layer
class MedianPool(_Counting):
    """`jaxpool.median_pool` as a layer."""

    _function = statistics.median_pool

    _: KW_ONLY
    method: Method = "linear"


@_layer
class QuantilePool(_Counting):
    """`jaxpool.quantile_pool` as a layer."""

    _function = statistics.quantile_pool

    _: KW_ONLY
    q: float
    method: Method = "linear"


@_layer
class AdaptiveMaxPool(_Maskable):
    """`jaxpool.adaptive_max_pool` as a layer."""

    _function = adaptive.adaptive_max_pool

    output_shape: OutputSizes
    _: KW_ONLY
    return_indices: bool = False


@_layer
class AdaptiveAvgPool(_Weighable, _Layer):
    """`jaxpool.adaptive_avg_pool` as a layer."""

    _function = adaptive.adaptive_avg_pool

    output_shape: OutputSizes


@_layer
class GlobalMaxPool(_Maskable):
    """`jaxpool.global_max_pool` as a layer."""

    _function = adaptive.global_max_pool

    _: KW_ONLY
    keepdims: bool = False


@_layer
class GlobalAvgPool(_Weighable, _Layer):
    """`jaxpool.global_avg_pool` as a layer."""

    _function = adaptive.global_avg_pool

    _: KW_ONLY
    keepdims: bool = False


@_layer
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


@_layer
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


@_layer
class MaxUnpool(_Layer):
    """`jaxpool.max_unpool` as a layer. It can follow a pool with `return_indices=True`."""

    output_shape: Sizes

    def __call__(self, inputs: Any, indices: Any = None, *, key: Any = None) -> Any:
        """Takes values and indices apart, as Flax passes them, or as a pair, as Equinox does."""
        if indices is None and isinstance(inputs, tuple):
            inputs, indices = inputs
        return unpool.max_unpool(inputs, indices, **vars(self))


@_layer
class _OnRegions(_Layer):
    _arguments = regions.RegionArguments

    output_shape: Sizes

    def __call__(self, inputs: Any, boxes: Any = None, *, key: Any = None) -> jax.Array:
        """Takes features and boxes apart, as Flax passes them, or as a pair, as Equinox does."""
        if boxes is None and isinstance(inputs, tuple):
            inputs, boxes = inputs
        return type(self)._function(inputs, boxes, **vars(self))


@_layer
class RoiAlign(_OnRegions):
    """`jaxpool.roi_align` as a layer."""

    _function = regions.roi_align

    _: KW_ONLY
    spatial_scale: float = 1.0
    sampling_ratio: int = 0
    aligned: bool = True


@_layer
class MultiscaleRoiAlign(_OnRegions):
    """`jaxpool.multiscale_roi_align` as a layer."""

    _function = regions.multiscale_roi_align

    _: KW_ONLY
    spatial_scales: Sequence[float]
    canonical_size: float = 224
    canonical_level: int = 4
    sampling_ratio: int = 0
    aligned: bool = True


@_layer
class RoiMaxPool(_OnRegions):
    """`jaxpool.roi_max_pool` as a layer."""

    _function = regions.roi_max_pool

    _: KW_ONLY
    spatial_scale: float = 1.0
