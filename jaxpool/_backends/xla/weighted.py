"""Sums whose taps have weights, in `lax`, and their transpose."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.xla import folds, tables
from jaxpool._backends.xla.folds import State
from jaxpool._backends.xla.reductions import widened
from jaxpool._geometry import Geometry, Taps, Weights


def _add(terms: Sequence[tuple[Any, State]]) -> State:
    return (functools.reduce(operator.add, (weight * x for weight, (x,) in terms)),)


def weighted_sum(
    x: jax.Array, *, geometry: Geometry, weights: Weights, counted: Taps, **_: Any
) -> jax.Array:
    (y,) = folds.fold((widened(x),), _add, geometry, weights)
    return _divided(y, geometry, weights, counted).astype(x.dtype)


def weighted_spread(
    dy: jax.Array, *, geometry: Geometry, weights: Weights, counted: Taps, **_: Any
) -> jax.Array:
    shares = _divided(widened(dy), geometry, weights, counted)
    return folds.fold_back((shares,), _add, geometry, weights)[0].astype(dy.dtype)


def _divided(y: jax.Array, geometry: Geometry, weights: Weights, counted: Taps) -> jax.Array:
    """The weights of a mean add up to 1, so only the windows that lose some need dividing."""
    if counted == Taps.NONE or not geometry.is_padded:
        return y
    divisors = totals(geometry, weights, counted, y.ndim, y.dtype)
    return y / jnp.where(divisors > 0, divisors, 1)


def totals(
    geometry: Geometry, weights: Weights, counted: Taps, rank: int, dtype: np.dtype
) -> jax.Array:
    """The weight of the taps that each window counts, shaped to broadcast against `y`."""
    product = jnp.ones((1,) * rank, dtype)
    for i, (dim, axis) in enumerate(geometry.padded.by_dim):
        if counted == Taps.PADDED:
            size = axis.size + axis.pad_low + axis.pad_high
            axis = dataclasses.replace(axis, size=size, pad_low=0, pad_high=0)
        line = Geometry((0,), (axis,))
        (own,) = folds.fold(
            (jnp.ones(axis.size, dtype),), _add, line, weights and weights[i : i + 1]
        )
        product = product * tables.along(own, dim, rank)
    return product
