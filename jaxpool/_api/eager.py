"""Keeps calls outside `jit` cheap: reading a pool's arguments takes longer than most pools do."""

import dataclasses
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
from jaxpool._core.entry import Request, entry_point
from jaxpool._geometry import Geometry, Shape
from jaxpool._jax.tracing import Rule

Compiled = Callable[..., Any]  # takes the inputs, their mask or None, and perhaps their weights
_Read = TypeVar("_Read")

MAX_REMEMBERED = 4096


@dataclasses.dataclass(frozen=True)
class Reader(StatisticArguments):
    """Reads the arguments of a pool of `x`. It may look at the shape and the dtype, and no more."""

    x: jax.Array
    given_backend: Any

    def shape(self, ordered: bool = False) -> Shape:
        """That of `x`, which must hold numbers."""
        return self.array("inputs", self.x, ordered=ordered).shape

    def request(self, geometry: Geometry, allows_cudnn: bool = False) -> Request:
        return Request(self.function, geometry, self.backend(self.given_backend, allows_cudnn))


def remembered(read: Callable[..., _Read]) -> Callable[..., _Read]:
    """Caches `read(reader, *arguments)`, as a function of `(function, x, backend, *arguments)`."""
    results: dict[Any, _Read] = {}

    def cached(function: str, x: jax.Array, *arguments: Any) -> _Read:
        # As text, since lists have no hash, and since 2.0 equals 2 but is an error.
        key = function, x.shape, x.dtype, repr(arguments), os.environ.get("JAXPOOL_BACKEND")
        try:
            return results[key]
        except KeyError:
            pass
        result = read(Reader(function, x, arguments[0]), *arguments[1:])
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
    """`(function, inputs, where, backend, *arguments) -> results`, from what reads those."""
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
def compiled(entry: Rule, request: Request, squeezes: bool = False, **static: Any) -> Compiled:
    """One jitted function for every spelling of the same arguments."""

    def run(x: jax.Array, mask: jax.Array | None, *weights: jax.Array) -> Any:
        y = entry(request, x, mask, *weights, **static)
        return jnp.squeeze(y, request.geometry.dims) if squeezes else y

    run.__name__ = request.function
    return entry_point()(run)
