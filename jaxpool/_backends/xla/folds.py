"""Reductions in `lax` that weigh each tap, or whose partial results are several arrays.

A *state* is a tuple of arrays that sums up some elements. A state of zeros stands for none, so
padding needs no mask. Axes are folded one at a time, from slices, which XLA fuses. The program
grows with the logarithm of the window at most, and no window is ever stored.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim

from jaxpool import _tuning
from jaxpool._backends.xla.reductions import shifted, spaced, spanned
from jaxpool._geometry import Axis, Geometry, Size, TapWeights, Weights

State: TypeAlias = tuple[jax.Array, ...]
# From states, each after its weight, to the state of all their elements.
Merge: TypeAlias = Callable[[Sequence[tuple[Any, State]]], State]


def fold(state: State, merge: Merge, geometry: Geometry, weights: Weights) -> State:
    """The state of each window, from that of each element."""
    for (dim, axis), own in zip(geometry.by_dim, _each(weights, geometry), strict=True):
        state = tuple(spanned(x, Geometry((dim,), (axis,))) for x in state)
        state = _fold_axis(state, merge, dim, axis, own)
    return state


def fold_back(state: State, merge: Merge, geometry: Geometry, weights: Weights) -> State:
    """For each element, the merged states of the windows that hold it."""
    for (dim, axis), own in zip(geometry.by_dim[::-1], _each(weights, geometry)[::-1], strict=True):
        state = tuple(spaced(x, Geometry((dim,), (axis,))) for x in state)
        mirrored = dataclasses.replace(axis, out=max_dim(axis.end, 0), stride=1)
        state = _shifted(state, dim, axis.extent - 1 - axis.pad_low, mirrored.span)
        state = _fold_axis(state, merge, dim, mirrored, own and own[::-1])
        state = _shifted(state, dim, 0, axis.size)
    return state


def _each(weights: Weights, geometry: Geometry) -> Sequence[TapWeights | None]:
    return weights or [None] * len(geometry.axes)


def _shifted(state: State, dim: int, by: Size, size: Size) -> State:
    return tuple(shifted(x, dim, by, size) for x in state)


def _tap(state: State, dim: int, axis: Axis, tap: Any) -> State:
    """What one tap holds in every window. The state starts where the first window does."""
    start, length = tap * axis.dilation, max_dim((axis.out - 1) * axis.stride + 1, 0)
    if isinstance(tap, jax.Array):
        state, start = tuple(lax.dynamic_slice_in_dim(x, start, length, dim) for x in state), 0
    return tuple(lax.slice_in_dim(x, start, start + length, axis.stride, dim) for x in state)


def _fold_axis(state: State, merge: Merge, dim: int, axis: Axis, own: TapWeights | None) -> State:
    if own is None:
        return _fold_in_levels(state, merge, dim, axis)
    taps = [tap for tap, weight in enumerate(own) if weight]
    if not taps:
        return tuple(map(jnp.zeros_like, _tap(state, dim, axis, 0)))
    step = _tuning.TAPS_IN_A_LOOP_STEP
    unrolled = len(taps) if len(taps) <= _tuning.MAX_FOLDED_TAPS else (len(taps) - 1) % step + 1
    result = merge([(own[tap], _tap(state, dim, axis, tap)) for tap in taps[:unrolled]])
    if unrolled == len(taps):
        return result

    def add_taps(result: State, columns: Any) -> tuple[State, None]:
        terms = [(w, _tap(state, dim, axis, tap)) for tap, w in zip(*columns, strict=True)]
        return merge([(1, result), (1, merge(terms))]), None

    rest = np.array(taps[unrolled:], np.int32).reshape(-1, step)
    return lax.scan(add_taps, result, (rest, np.array(own)[rest].astype(state[0].dtype)))[0]


def _fold_in_levels(state: State, merge: Merge, dim: int, axis: Axis) -> State:
    """Makes a long window of equal weights from short ones, as digits make a number."""
    radix = _tuning.TAPS_IN_A_LOOP_STEP
    if axis.window < 2 * radix:
        return merge([(1, _tap(state, dim, axis, tap)) for tap in range(axis.window)])
    groups = axis.window // radix
    outer = dataclasses.replace(axis, window=groups, dilation=radix * axis.dilation)
    inner = dataclasses.replace(axis, out=outer.span, window=radix, stride=1)
    grouped = lax.optimization_barrier(_fold_in_levels(state, merge, dim, inner))
    rest = [(1, _tap(state, dim, axis, tap)) for tap in range(groups * radix, axis.window)]
    return merge([(1, _fold_in_levels(grouped, merge, dim, outer)), *rest])
