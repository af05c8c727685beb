"""`jaxpool.explain`: what each pool in a function is going to run, and why."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxpool._api.arguments import Arguments
from jaxpool._core import lowering
from jaxpool._explain.details import paragraph
from jaxpool._explain.summary import Summary

Platform = Literal["cpu", "cuda", "gpu", "rocm", "tpu"]


def explain(
    f: Callable[..., Any],
    /,
    *args: Any,
    platform: Platform | None = None,
    details: bool = False,
    **kwargs: Any,
) -> str:
    """Says how each pool in `f(*args, **kwargs)` would be run. It compiles and runs nothing.

    The choice of `backend="auto"` depends on what surrounds a pool, so pass the whole function
    that you would give to `jax.jit`, with `jax.grad` around it if you train.

    Args:
        f: A function or a model that can be traced.
        args: Its arguments. Each array or `jax.ShapeDtypeStruct` in them is traced. All else,
            such as a flag or a function inside a model, is passed as it is.
        platform: "cpu", "cuda", "rocm" or "tpu". None is where `args` would run. "cuda" needs no
            GPU: without one, the answer is that for an H100.
        details: Whether to add a paragraph for each primitive, with its kernel and its scratch.
        kwargs: Its keyword arguments, which are treated like `args`. If one is named `platform`
            or `details`, bind it with `functools.partial`.

    Returns:
        A table with a row for each distinct pool: how often the program has it, where it is called,
        its shapes, its backend and why. A second table lists the pools that `lax` runs instead.

    Examples:
        >>> x = jax.ShapeDtypeStruct((64, 8), jnp.float32)
        >>> print(jaxpool.explain(jaxpool.max_pool, x, 3, axes=0, backend="native"))
        Count  Pool          Called at  Shapes                   Backend  Why
        1      max_pool 3/1  -          float32[64,8] -> [62,8]  native   it was asked for
    """
    check = Arguments("explain")
    if not callable(f):
        check.reject("f", f, "a function", TypeError)
    check.choice("platform", platform, (None, *get_args(Platform)))
    traced = _traced(f, args, kwargs)
    summary, paragraphs = Summary(traced.jaxpr.jaxpr), []

    def hear(*step: Any) -> None:
        summary.hear(*step)
        if details:
            paragraphs.append(paragraph(*step))

    token = lowering.listener.set(hear)
    try:
        traced.lower(lowering_platforms=platform and ("cuda" if platform == "gpu" else platform,))
    finally:
        lowering.listener.reset(token)
    return "\n\n".join([*summary.sections(), *paragraphs]) or "No pool is reached."


def _traced(f: Callable[..., Any], *arguments: Any) -> Any:
    """As a new function, so that no cache of JAX's answers in place of the lowering rules."""
    leaves, tree = jax.tree.flatten(arguments)

    def arrays_in(leaves: list[Any]) -> dict[int, Any]:
        kinds = jax.Array | np.ndarray | jax.ShapeDtypeStruct
        return {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, kinds)}

    def of_arrays(arrays: dict[int, Any]) -> Any:
        args, kwargs = jax.tree.unflatten(tree, (dict(enumerate(leaves)) | arrays).values())
        return arrays_in(jax.tree.leaves(f(*args, **kwargs)))

    return jax.jit(of_arrays).trace(arrays_in(leaves))
