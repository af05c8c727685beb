"""Variances in `lax`, and their derivatives.

A mean is kept in two parts: an *anchor*, which is one of the window's own elements, and the small
*shift* from it. Only differences of elements are ever squared or multiplied, so nothing cancels.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxpool._backends.xla import folds
from jaxpool._geometry import Geometry, Weights


class Moments(NamedTuple):
    """Of some elements."""

    weight: jax.Array  # of them all; with no weights, how many they are
    anchor: jax.Array
    shift: jax.Array
    squares: jax.Array  # the weighted sum of squared distances from the mean


class _Shares(NamedTuple):
    """Of some values, each with a factor `g`: a tangent or a cotangent."""

    heft: jax.Array  # the sum of abs(g)
    anchor: jax.Array
    total: jax.Array  # the sum of g
    excess: jax.Array  # the sum of g * (value - anchor)


def _total(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, terms)


def _kept(is_kept: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.where(is_kept, x, 0)


def _heaviest_anchor(parts: Sequence[folds.State]) -> jax.Array:
    """An outlier that hardly counts would cost the other parts their digits."""
    most, anchor = parts[0][:2]
    for weight, own, *_ in parts[1:]:
        most, anchor = jnp.where(weight > most, weight, most), jnp.where(weight > most, own, anchor)
    return anchor


def _merge_moments(terms: Sequence[tuple[Any, folds.State]]) -> Moments:
    parts = [Moments(w * n, a, s, w * m) for w, (n, a, s, m) in terms]
    anchor = _heaviest_anchor(parts)
    pairs = [(part, _kept(part.weight > 0, part.anchor - anchor + part.shift)) for part in parts]
    weight = _total(part.weight for part in parts)
    shift = _total(part.weight * mean for part, mean in pairs) / jnp.where(weight > 0, weight, 1)
    squares = (part.squares + part.weight * (mean - shift) * (mean - shift) for part, mean in pairs)
    return Moments(weight, anchor, shift, _total(squares))


def _merge_shares(terms: Sequence[tuple[Any, folds.State]]) -> _Shares:
    parts = [_Shares(w * h, a, w * t, w * e) for w, (h, a, t, e) in terms]
    anchor = _heaviest_anchor(parts)
    return _Shares(
        _total(part.heft for part in parts),
        anchor,
        _total(part.total for part in parts),
        _total(part.excess + part.total * (part.anchor - anchor) for part in parts),
    )


def _moments(
    x: jax.Array, *mask: jax.Array, geometry: Geometry, weights: Weights, **_: Any
) -> Sequence[jax.Array]:
    weight = mask[0].astype(x.dtype) if mask else jnp.ones_like(x)
    x = _kept(mask[0], x) if mask else x
    zero_or_nan = jnp.where(jnp.isfinite(x), 0, x * jnp.nan)
    elements = Moments(weight, x, zero_or_nan, zero_or_nan)
    return folds.fold(elements, _merge_moments, geometry, weights)


def root(variance: jax.Array) -> jax.Array:
    """Where it is 0, so are its derivatives."""
    return _kept(variance != 0, jnp.sqrt(jnp.where(variance != 0, variance, 1)))


def variance(
    *operands: jax.Array,
    ddof: int,
    min_count: int,
    takes_root: bool,
    keeps_mean: bool,
    **params: Any,
) -> list[jax.Array]:
    weight, anchor, shift, squares = _moments(*operands, **params)
    y = _kept(weight > ddof, squares) / jnp.where(weight > ddof, weight - ddof, 1)
    y = jnp.sqrt(y) if takes_root else y
    y = jnp.where(weight < min_count, jnp.nan, y) if min_count else y
    return [weight, anchor, shift, y] if keeps_mean else [y]


def comoment(*operands: jax.Array, geometry: Geometry, weights: Weights, **_: Any) -> jax.Array:
    """Each window's weighted sum of `dx * (x - mean)`."""
    dx, x, anchor, shift, *mask = operands
    dx = _kept(mask[0], dx) if mask else dx
    elements = _Shares(jnp.abs(dx), _kept(dx != 0, x), dx, jnp.zeros_like(dx))
    shares = _Shares(*folds.fold(elements, _merge_shares, geometry, weights))
    return _kept(shares.heft != 0, shares.total * (shares.anchor - anchor - shift) + shares.excess)


def deviations(*operands: jax.Array, geometry: Geometry, weights: Weights, **_: Any) -> jax.Array:
    """The transpose of `comoment`: each element's weighted sum of `g * (x - mean)`."""
    g, x, anchor, shift, *mask = operands
    windows = _Shares(jnp.abs(g), _kept(g != 0, anchor), g, _kept(g != 0, g * shift))
    shares = _Shares(*folds.fold_back(windows, _merge_shares, geometry, weights))
    dx = _kept(shares.heft != 0, shares.total * (x - shares.anchor) - shares.excess)
    return _kept(mask[0], dx) if mask else dx
