"""Lets the XLA path on regions be written for one example, with its channels last."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxpool._jax.tracing import Rule
from jaxpool._regions import Regions


def per_example(form: Rule) -> Rule:
    """For a form that takes `[count, rows, columns, C]`, and then boxes and maps, with no batch."""

    def batched(*operands: jax.Array, regions: Regions, **params: Any) -> Any:
        first = regions.batch_rank
        usual, last = (regions.dim, regions.dim + 1), (first + 1, first + 2)
        moved = [jnp.moveaxis(x, usual, last) for x in operands[:-2]]
        channels = moved[0].shape[first + 3 :]
        function: Rule = functools.partial(form, regions=regions, **params)
        for _ in range(first):
            function = jax.vmap(function)
        flat = [x.reshape(*x.shape[: first + 3], math.prod(channels)) for x in moved]
        return jax.tree.map(
            lambda y: jnp.moveaxis(y.reshape(*y.shape[:-1], *channels), last, usual),
            function(*flat, *operands[-2:]),
        )

    return batched
