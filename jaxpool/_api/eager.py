"""Keeps calls outside `jit` cheap: reading a pool's arguments takes longer than most pools do."""

import enum
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._api.arguments import Arguments
from jaxpool._api.statistic_arguments import StatisticArguments
from jaxpool._core.entry import entry_point

Compiled = Callable[..., Any]  # takes the inputs, their mask or None, and perhaps their weights
_Read = TypeVar("_Read")

MAX_REMEMBERED = 4096


def remembered(read: Callable[..., _Read]) -> Callable[..., _Read]:
    """Caches `read(check, x, *arguments)`, which may look at the shape and dtype of `x`.

    It is then called with the public function's name in place of `check`.
    """
    results: dict[Any, _Read] = {}

    def cached(function: str, x: jax.Array, *arguments: Any) -> _Read:
        # As text, since lists have no hash, and since 2.0 equals 2 but is an error.
        key = function, x.shape, x.dtype, repr(arguments), os.environ.get("JAXPOOL_BACKEND")
        try:
            return results[key]
        except KeyError:
            pass
        result = read(StatisticArguments(function), x, *arguments)
        if all(
            isinstance(leaf, int | float | str | range | np.number | enum.Enum)
            for leaf in jax.tree.leaves(arguments)
        ):
            if len(results) >= MAX_REMEMBERED:
                results.clear()
            results[key] = result
        return result

    return cached


def pooling(read: Callable[..., Compiled]) -> Callable[..., Any]:
    """`(function, inputs, where, *arguments) -> results`, from what reads those arguments."""
    cached = remembered(read)

    def pool(function: str, inputs: Any, where: Any, *arguments: Any, weights: Any = None) -> Any:
        x = inputs if isinstance(inputs, jax.Array) else Arguments(function).array("inputs", inputs)
        compiled = cached(function, x, *arguments)
        mask = None if where is None else Arguments(function).mask(where, x.shape)
        if weights is None:
            return compiled(x, mask)
        return compiled(x, mask, Arguments(function).weights(weights, x.shape))

    return pool


@functools.lru_cache(MAX_REMEMBERED)
def compiled(entry: Callable[..., Any], squeezes: bool = False, **static: Any) -> Compiled:
    """One jitted function for every spelling of the same arguments."""

    def run(x: jax.Array, mask: jax.Array | None, *weights: jax.Array) -> Any:
        y = entry(x, mask, *weights, **static)
        return jnp.squeeze(y, static["geometry"].dims) if squeezes else y

    run.__name__ = static["function"]
    return entry_point()(run)
