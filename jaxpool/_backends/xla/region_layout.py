"""Lets the XLA path on regions be written for one example, with its channels last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxpool._regions import Regions


def per_example(
    function: Callable[..., Any],
    regions: Regions,
    arrays: Sequence[jax.Array],
    boxes: jax.Array,
    maps: jax.Array,
) -> Any:
    """`function(arrays, boxes, maps)` with no batch, from and to `[count, rows, columns, C]`."""
    first = regions.batch_rank
    usual, last = (regions.dim, regions.dim + 1), (first + 1, first + 2)
    moved = [jnp.moveaxis(x, usual, last) for x in arrays]
    channels = moved[0].shape[first + 3 :]
    for _ in range(first):
        function = jax.vmap(function)
    flat = [x.reshape(*x.shape[: first + 3], math.prod(channels)) for x in moved]
    return jax.tree.map(
        lambda y: jnp.moveaxis(y.reshape(*y.shape[:-1], *channels), last, usual),
        function(flat, boxes, maps),
    )
