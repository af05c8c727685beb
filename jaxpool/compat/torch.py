"""The pooling functions of `torch.nn.functional`, on JAX arrays. PyTorch is not needed.

Channels come first, the batch axis is optional, and the stride defaults to the window.
docs/porting.md lists the few results that differ on purpose.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import adaptive, fractional, sliding, unpool
from jaxpool._api.arguments import Arguments, OutputSizes, Sizes, is_sequence
from jaxpool._backends.xla import reductions, tables
from jaxpool._core.windows import norms, pools
from jaxpool._geometry import Shape, Taps, is_static

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")

_PYTORCH_NAMES = {
    "inputs": "input",
    "values": "input",
    "window_shape": "kernel_size",
    "strides": "stride",
    "output_shape": "output_size",
}


@dataclasses.dataclass(frozen=True)
class _TorchArguments(Arguments):
    """Reads PyTorch's arguments for `count` pooled axes."""

    count: int

    @property
    def axes(self) -> range:
        return range(-self.count, 0)

    def input(self, value: ArrayLike) -> jax.Array:
        x = self.array("input", value)
        if x.ndim - self.count not in (1, 2):
            accepts = f"of {self.count + 1} dimensions, or {self.count + 2} with a batch"
            self.reject("input", x.shape, accepts)
        return x

    def each(self, name: str, value: Any, least: int = 1) -> Shape:
        """One integer per pooled axis. As in PyTorch, a sequence of one stands for all."""
        accepts = f"an integer or {self.count} of them"
        count = 1 if is_sequence(value) and len(value) == 1 else self.count
        entries = self.per_axis(name, value, count, accepts) * (self.count // count)
        return tuple(self.integer(name, entry, value, least, accepts) for entry in entries)

    def sliding(self, kernel_size: Any, stride: Any, padding: Any = 0) -> tuple[Shape, ...]:
        window = self.each("kernel_size", kernel_size)
        is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
        strides = window if is_default else self.each("stride", stride)
        return window, strides, self.each("padding", padding, least=0)

    def adaptive(self, pool: Callable[..., Any], input: ArrayLike, output_size: Any) -> Any:
        """`pool` to `output_size`, in which PyTorch allows 0."""
        x, accepts = self.input(input), "an integer or one per pooled axis"
        entries = self.per_axis("output_size", output_size, self.count, accepts)
        sizes = [
            kept if size is None else self.integer("output_size", size, output_size, 0, accepts)
            for size, kept in zip(entries, x.shape[-self.count :], strict=True)
        ]
        results = pool(x, [1 if size == 0 else size for size in sizes], axes=self.axes)
        if 0 not in sizes:
            return results
        return jax.tree.map(lambda y: y[..., *map(slice, sizes)], results)


def _for_axes(
    count: int, general: Callable[Concatenate[_TorchArguments, _Params], _Result]
) -> Callable[_Params, _Result]:
    """`general` for `count` pooled axes, under its PyTorch name, in errors too."""
    check = _TorchArguments(f"{general.__name__.lstrip('_')}{count}d", count)
    signature = inspect.signature(functools.partial(general, check))

    def function(*args: _Params.args, **kwargs: _Params.kwargs) -> _Result:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{check.function}() {error}") from None
        try:
            return general(check, *args, **kwargs)
        except (TypeError, ValueError) as error:
            if "rejected" not in vars(error):
                raise
            name, value, accepts = vars(error)["rejected"]
            check.reject(_PYTORCH_NAMES.get(name, name), value, accepts, type(error))

    function.__name__ = function.__qualname__ = check.function
    function.__doc__, vars(function)["__signature__"] = general.__doc__, signature
    return function


def _max_pool(
    check: _TorchArguments,
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window: `[(N,) C, in...] -> [(N,) C, out...]`. Indices are int32."""
    return sliding.max_pool(
        check.input(input),
        *check.sliding(kernel_size, stride, padding),
        dilation=check.each("dilation", dilation),
        ceil_mode=ceil_mode,
        axes=check.axes,
        return_indices=return_indices,
    )


def _avg_pool(
    check: _TorchArguments,
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """The mean of each window: `[(N,) C, in...] -> [(N,) C, out...]`.

    That of int32 or int64 keeps its dtype, and is rounded towards zero.
    """
    x = check.input(input)
    window, strides, pads = check.sliding(kernel_size, stride, padding)
    windows = window, strides, pads
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "axes": check.axes}
    means = sliding.avg_pool(
        x, *windows, count_include_pad, divisor_override=divisor_override, **options
    )
    if x.dtype.name not in ("int32", "int64"):
        return means
    if divisor_override is None:
        geometry = check.windows(x.shape, *windows, 1, **options)
        taps = Taps.PADDED if count_include_pad else Taps.REAL
        divisors = tables.window_divisors(geometry, taps, x.ndim, x.dtype)
    elif float(divisor_override).is_integer():
        divisors = jnp.asarray(int(divisor_override), x.dtype)
    else:
        return means
    # A float is not exact and the sum may wrap around, but their small difference is right.
    estimates, sums = means.astype(x.dtype), sliding.sum_pool(x, *windows, **options)
    corrections, remainders = jnp.divmod(sums.astype(x.dtype) - estimates * divisors, divisors)
    floors = estimates + corrections
    return jnp.where((floors < 0) & (remainders != 0), floors + 1, floors)


def _lp_pool(
    check: _TorchArguments,
    input: ArrayLike,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """PyTorch's power average: `[(N,) C, in...] -> [(N,) C, out...]`.

    Unlike `jaxpool.lp_pool`, it takes no absolute value for a finite `norm_type`, and it scales a
    partial window's sum up to a whole window's.
    """
    x = pools.promoted(check.input(input), jnp.mean)
    window, strides, _ = check.sliding(kernel_size, stride)
    p = check.number("norm_type", norm_type)
    options: dict[str, Any] = {"ceil_mode": ceil_mode, "axes": check.axes}
    if math.isinf(p):
        pool = sliding.max_pool if p > 0 else sliding.min_pool
        return pool(norms.magnitude(x), window, strides, **options)
    powers = reductions.widened(x) ** (int(p) if p.is_integer() else p)
    sums = sliding.avg_pool(powers, window, strides, **options) * math.prod(window)
    # A sum of 0 takes no gradient.
    return (jnp.where(sums == 0, 0, sums) ** (1 / p)).astype(x.dtype)


def _adaptive_max_pool(
    check: _TorchArguments, input: ArrayLike, output_size: OutputSizes, return_indices: bool = False
) -> Any:
    """The maximum of each bin: `[(N,) C, in...] -> [(N,) C, output_size...]`."""
    pool = functools.partial(adaptive.adaptive_max_pool, return_indices=return_indices)
    return check.adaptive(pool, input, output_size)


def _adaptive_avg_pool(
    check: _TorchArguments, input: ArrayLike, output_size: OutputSizes
) -> jax.Array:
    """The mean of each bin: `[(N,) C, in...] -> [(N,) C, output_size...]`."""
    return check.adaptive(adaptive.adaptive_avg_pool, input, output_size)


def _fractional_max_pool(
    check: _TorchArguments,
    input: ArrayLike,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Any = None,
    return_indices: bool = False,
    _random_samples: ArrayLike | None = None,
    *,
    key: jax.Array | None = None,
) -> Any:
    """The maxima of randomly spaced windows: `[(N,) C, in...] -> [(N,) C, output_size...]`.

    JAX has no global generator, so it needs a `key`, or else PyTorch's `_random_samples`.
    """
    x = check.input(input)
    if output_size is None:
        accepts = "a number or one per pooled axis, if output_size is not given"
        if output_ratio is None:
            check.reject("output_ratio", output_ratio, accepts)
        entries = check.per_axis("output_ratio", output_ratio, check.count, accepts)
        ratios = [check.number("output_ratio", entry) for entry in entries]
        output_size = [int(n * r) for n, r in zip(x.shape[-check.count :], ratios, strict=True)]

    def draw(shape: Shape) -> jax.Array:
        if _random_samples is None:
            return jax.random.uniform(fractional.single_key(check, key), shape, np.float32)
        samples = check.array("_random_samples", _random_samples, ordered=True)
        wanted = (*(1, *x.shape[: -check.count])[-2:], check.count)
        if samples.shape != wanted:
            check.reject("_random_samples", samples.shape, f"of shape {wanted}")
        # In two dimensions, but not in three, PyTorch takes the width's sample first.
        return (
            (samples[..., ::-1] if check.count == 2 else samples).astype(np.float32).reshape(shape)
        )

    window = check.each("kernel_size", kernel_size)
    return fractional.pool_with_samples(
        check, x, window, output_size, draw, check.axes, return_indices, "auto"
    )


def _max_unpool(
    check: _TorchArguments,
    input: ArrayLike,
    indices: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Any = None,
) -> jax.Array:
    """Zeros, with `input` at `indices`: `[(N,) C, in...] -> [(N,) C, out...]`.

    `output_size` may be the pooled axes' sizes or the whole shape.
    """
    x = check.input(input)
    windows, strides, pads = check.sliding(kernel_size, stride, padding)
    sizes = tuple(
        (count - 1) * step + window - 2 * pad
        for count, window, step, pad in zip(
            x.shape[-check.count :], windows, strides, pads, strict=True
        )
    )
    if output_size is not None:
        is_whole = is_sequence(output_size) and len(output_size) in (x.ndim, check.count + 2)
        pooled = (
            check.static("output_size", output_size)[-check.count :] if is_whole else output_size
        )
        defaults, sizes = sizes, check.sizes("output_size", pooled, check.count)
        for size, default, step in zip(sizes, defaults, strides, strict=True):
            if is_static(size, default) and abs(size - default) >= step:
                accepts = f"within less than a stride, {strides}, of {defaults}"
                check.reject("output_size", output_size, accepts)
    return unpool.max_unpool(x, indices, sizes, axes=check.axes)


max_pool1d = _for_axes(1, _max_pool)
max_pool2d = _for_axes(2, _max_pool)
max_pool3d = _for_axes(3, _max_pool)
avg_pool1d = _for_axes(1, _avg_pool)
avg_pool2d = _for_axes(2, _avg_pool)
avg_pool3d = _for_axes(3, _avg_pool)
lp_pool1d = _for_axes(1, _lp_pool)
lp_pool2d = _for_axes(2, _lp_pool)
lp_pool3d = _for_axes(3, _lp_pool)
adaptive_max_pool1d = _for_axes(1, _adaptive_max_pool)
adaptive_max_pool2d = _for_axes(2, _adaptive_max_pool)
adaptive_max_pool3d = _for_axes(3, _adaptive_max_pool)
adaptive_avg_pool1d = _for_axes(1, _adaptive_avg_pool)
adaptive_avg_pool2d = _for_axes(2, _adaptive_avg_pool)
adaptive_avg_pool3d = _for_axes(3, _adaptive_avg_pool)
fractional_max_pool2d = _for_axes(2, _fractional_max_pool)
fractional_max_pool3d = _for_axes(3, _fractional_max_pool)
max_unpool1d = _for_axes(1, _max_unpool)
max_unpool2d = _for_axes(2, _max_unpool)
max_unpool3d = _for_axes(3, _max_unpool)
