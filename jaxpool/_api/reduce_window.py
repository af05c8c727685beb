"""`lax.reduce_window` on jaxpool's kernels, and the patch that puts it in `lax`'s place."""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import reduce_window as _lax_reduce_window
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.arguments import Arguments, Padding, Sizes, is_sequence
from jaxpool._backends.xla.reductions import worst
from jaxpool._core.windows import pools
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing

# The start of a scope, which outlives the caches of traces, and tells `explain` the reason.
LEFT_TO_LAX = "left to lax: "

_NO_WINDOWS = "its sizes give no windows"
_COMPUTATIONS = {
    "max": (lax.max, jnp.maximum),
    "min": (lax.min, jnp.minimum),
    "add": (lax.add, jnp.add, operator.add),
}


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[..., Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Literal["VALID", "SAME", "SAME_LOWER"] | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """`jax.lax.reduce_window`, with its shapes and dtypes, on jaxpool's kernels where it can be.

    A max, min or add of one array from its identity value, with no base dilation, runs as
    `max_pool`, `min_pool` or `sum_pool` would. Every other call goes to `lax` unchanged, and
    `explain` says why.

    Args:
        operand: The array to pool.
        init_value: The value that each window starts from, and that padding has.
        computation: What combines two values, such as `lax.max`.
        window_dimensions: The window's size along every axis, 1 for those that are not pooled.
        window_strides: The distance between windows along every axis. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", or a `(low, high)` pair for every axis.
        base_dilation: The distance that the operand's elements are spread to. None is 1.
        window_dilation: The distance between the elements of a window. None is 1.

    Returns:
        An array of the operand's dtype, with one entry per window.

    Examples:
        >>> jaxpool.reduce_window(jnp.array([1.0, 3.0, 2.0]), -jnp.inf, jax.lax.max, (2,))
        Array([3., 3.], dtype=float32)
    """
    windows = window_dimensions, window_strides, padding, base_dilation, window_dilation
    name = next((name for name, forms in _COMPUTATIONS.items() if computation in forms), None)
    start = tracing.known_scalar(init_value)
    compiled: eager.Compiled | str
    if not name:
        compiled = "the computation is no maximum, minimum or sum"
    elif start is None or not isinstance(operand, jax.Array | np.ndarray):
        compiled = "it takes more than one array and a constant to start from"
    else:
        x = operand if isinstance(operand, jax.Array) else jnp.asarray(operand)
        compiled = _read("reduce_window", x, "auto", name, start, *windows)
    if isinstance(compiled, str):
        with jax.named_scope(LEFT_TO_LAX + compiled):
            return _lax_reduce_window(operand, init_value, computation, *windows)
    y = compiled(x, None)
    return y if y.dtype == x.dtype else y.astype(x.dtype)  # wraps around, as in `lax`


def pool(
    inputs: ArrayLike,
    init: Any,
    reduce_fn: Callable[..., Any],
    window_shape: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
) -> jax.Array:
    """`flax.linen.pool`: any reduction of each window, through `jaxpool.reduce_window`.

    The pooled axes are the `len(window_shape)` before the last. With an integer `window_shape`,
    they are all but the first and the last. That would be a guess for an array of three axes, which
    is an error.

    Args:
        inputs: The array to pool, `[batch..., spatial..., channels]`.
        init: The value that each window starts from, and that padding has.
        reduce_fn: What combines two values, such as `lax.max`.
        window_shape: The window's size: an integer, or one per pooled axis.
        strides: The distance between windows. None is 1.
        padding: "VALID", "SAME", "SAME_LOWER", an integer, or per axis an integer or a
            `(low, high)` pair.

    Returns:
        An array of the input's dtype, with one entry per window.

    Examples:
        >>> x = jnp.array([[1.0], [2.0], [3.0]])
        >>> jaxpool.pool(x, 1.0, jax.lax.mul, (2,), (1,), "VALID").ravel()
        Array([2., 6.], dtype=float32)
    """
    check = Arguments("pool")
    x = check.array("inputs", inputs)
    dims = check.dims(None, x.shape, "window_shape", window_shape)

    def every_axis(pooled: Sequence[Any], other: Any) -> tuple[Any, ...]:
        return (other,) * (x.ndim - 1 - len(dims)) + (*pooled, other)

    window = every_axis(check.sizes("window_shape", window_shape, len(dims)), 1)
    steps = every_axis(check.sizes("strides", 1 if strides is None else strides, len(dims)), 1)
    pads = check.padding(padding, len(dims))
    pairs: Any = padding.upper() if isinstance(padding, str) else every_axis(pads, (0, 0))
    return reduce_window(x, init, reduce_fn, window, steps, pairs)


def patch() -> contextlib.AbstractContextManager[Any]:
    """Installs `jaxpool.reduce_window` as `jax.lax.reduce_window`, for the whole process.

    It acts when a function is traced: what `jit` has already compiled stays as it is, both ways,
    until `jax.clear_caches()`.

    Returns:
        A context manager that undoes the patch. Otherwise it lasts until `unpatch()`.

    Examples:
        >>> with jaxpool.patch():
        ...     jax.lax.reduce_window is jaxpool.reduce_window
        True
    """
    undo = contextlib.ExitStack()
    undo.callback(setattr, lax, "reduce_window", lax.reduce_window)
    lax.reduce_window = reduce_window  # type: ignore[assignment]  # for its literal paddings
    return undo


def unpatch() -> None:
    """Undoes `patch()`, however often it was called. Does nothing if there is no patch.

    Examples:
        >>> _ = jaxpool.patch()
        >>> jaxpool.unpatch()
        >>> jax.lax.reduce_window is jaxpool.reduce_window
        False
    """
    if lax.reduce_window is reduce_window:
        lax.reduce_window = _lax_reduce_window


@eager.remembered
def _read(check: eager.Reader, reduction: str, start: Any, *windows: Any) -> eager.Compiled | str:
    """The call as a pool, or why it is one for `lax` to run or to refuse."""
    if start not in _identities(reduction, check.x.dtype):
        return f"it starts from {start}, which is not the identity of {reduction}"
    if isinstance(geometry := _geometry(check, *windows), str):
        return geometry
    request = check.request(geometry, allows_cudnn=True)
    request = request._replace(function=f"{check.function}_{reduction}")
    if reduction == "add":
        return eager.compiled(pools.windowed_sum, request)
    return eager.compiled(pools.extremum, request, minimum=reduction == "min")


def _identities(reduction: str, dtype: Any) -> tuple[float, ...]:
    if reduction == "add":
        return (0,) if jnp.issubdtype(dtype, jnp.number) else ()
    if not any(jnp.issubdtype(dtype, kind) for kind in (np.bool_, jnp.integer, jnp.floating)):
        return ()
    minimum = reduction == "min"
    identity = minimum if dtype == np.bool_ else worst(dtype, minimum).item()
    # Flax passes an infinity whatever the dtype, and `lax` takes that as the identity too.
    return identity, math.inf if minimum else -math.inf


def _geometry(
    check: eager.Reader, window: Any, strides: Any, padding: Any, base_dilation: Any, dilation: Any
) -> Geometry | str:
    """The axes that the call really pools, or why jaxpool cannot take it."""
    shape, rank = check.x.shape, check.x.ndim
    strides, base_dilation, dilation = (
        (1,) * rank if sizes is None else sizes for sizes in (strides, base_dilation, dilation)
    )
    in_pairs = is_sequence(padding) and all(map(is_sequence, padding))
    in_sequences = all(map(is_sequence, (window, strides, base_dilation, dilation)))
    if not in_sequences or not (in_pairs or isinstance(padding, str)) or 0 in shape:
        return _NO_WINDOWS
    try:
        axes = check.windows(shape, window, strides, padding, dilation, False, range(rank)).axes
        if check.sizes("base_dilation", base_dilation, rank) != (1,) * rank:
            return "it has a base dilation"
    except (TypeError, ValueError):
        return _NO_WINDOWS
    dims = [dim for dim, axis in enumerate(axes) if not axis.is_identity]
    if not dims:
        return "it pools no axis"
    if dims[-1] - dims[0] == 2:
        dims = list(range(dims[0], dims[-1] + 1))  # a window of 1 between costs no transpose
    return Geometry.of(dims, [axes[dim] for dim in dims])
