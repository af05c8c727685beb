"""Pooling to a given output shape: adaptive and global."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpool._api.arguments import Arguments, OutputSizes, Sizes
from jaxpool._core import dispatch
from jaxpool._geometry import Divisor, Taps


def adaptive_max_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    axes: Sizes | None = None,
    return_indices: bool = False,
    backend: str = "auto",
) -> Any:
    """The maximum of each bin: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    Bin `i` is `[floor(i * n / out), ceil((i + 1) * n / out))`, as in PyTorch, so bins may overlap
    and `out` may exceed `n`. The other arguments are those of `max_pool`.

    Args:
        output_shape: The size of the pooled axes: an integer, or one per axis. None keeps an axis.
    """
    return _max(Arguments("adaptive_max_pool"), inputs, output_shape, axes, return_indices, backend)


def adaptive_avg_pool(
    inputs: ArrayLike,
    output_shape: OutputSizes,
    *,
    axes: Sizes | None = None,
    backend: str = "auto",
) -> jax.Array:
    """The mean of each bin: `[batch..., in..., channels] -> [batch..., out..., channels]`.

    The bins and the arguments are those of `adaptive_max_pool`.
    """
    return _average(Arguments("adaptive_avg_pool"), inputs, output_shape, axes, backend)


def global_max_pool(
    inputs: ArrayLike, *, axes: Sizes | None = None, keepdims: bool = False, backend: str = "auto"
) -> jax.Array:
    """The maximum over whole axes: `[batch, in..., channels] -> [batch, channels]`.

    Unlike `jnp.max`, it gives the whole gradient to the first of equal elements.
    """
    check = Arguments("global_max_pool")
    return _squeezed(check, _max(check, inputs, 1, axes, False, backend), axes, keepdims)


def global_avg_pool(
    inputs: ArrayLike, *, axes: Sizes | None = None, keepdims: bool = False, backend: str = "auto"
) -> jax.Array:
    """The mean over whole axes: `[batch, in..., channels] -> [batch, channels]`."""
    check = Arguments("global_avg_pool")
    return _squeezed(check, _average(check, inputs, 1, axes, backend), axes, keepdims)


def _max(
    check: Arguments, inputs: ArrayLike, sizes: Any, axes: Any, return_indices: bool, backend: str
) -> Any:
    x = check.array("inputs", inputs, ordered=True)
    geometry = check.bins(x.shape, sizes, axes)
    return dispatch.extremum(
        x,
        function=check.function,
        geometry=geometry,
        backend=check.backend(backend),
        indices=check.return_indices(return_indices, geometry),
    )


def _average(check: Arguments, inputs: ArrayLike, sizes: Any, axes: Any, backend: str) -> jax.Array:
    x = check.array("inputs", inputs)
    return dispatch.windowed_sum(
        x,
        function=check.function,
        geometry=check.bins(x.shape, sizes, axes),
        backend=check.backend(backend),
        divisor=Divisor(Taps.REAL),
    )


def _squeezed(check: Arguments, y: jax.Array, axes: Any, keepdims: bool) -> jax.Array:
    return y if check.flag("keepdims", keepdims) else jnp.squeeze(y, check.dims(axes, y.shape))
