"""A maximum's gradient as one `select_and_scatter`, which a TPU has hardware for.

It finds the winners again from the pool's input, and so needs no offsets.
"""

from typing import Any

import jax
import numpy as np
from jax import lax

from jaxpool._backends.xla.reductions import accumulator_dtype, shifted, slides
from jaxpool._geometry import Axis, Geometry, is_static
from jaxpool._jax import meshes, mlir


def suits(geometry: Geometry) -> bool:
    """It has no dilation, and every window must hold an element. A lone one is a reduction."""

    def is_plain(axis: Axis) -> bool:
        if not is_static(*axis.fields) or axis.has_mode or axis.dilation != 1 or not slides(axis):
            return False
        return all(0 <= pad < axis.window for pad in (axis.pad_low, axis.pad_high_with_overhang))

    return all(map(is_plain, geometry.axes)) and any(axis.out > 1 for axis in geometry.axes)


def scatter(
    dy: jax.Array, x: jax.Array, *, geometry: Geometry, minimum: bool, may_be_split: bool, **_: Any
) -> jax.Array:
    adds = any(axis.overlaps for axis in geometry.axes)
    dtype = accumulator_dtype(dy.dtype) if adds or dy.dtype.itemsize == 1 else dy.dtype
    source, keys = dy.astype(dtype), (-x if minimum else x).astype(dtype)
    keys = _totally_ordered(keys) if may_be_split else keys

    def keeps_first(a: jax.Array, b: jax.Array) -> jax.Array:
        # XLA gathers every axis of a split array, unless it selects by a single comparison.
        return lax.le_to_p.bind(b, a) if may_be_split else (a >= b) | (a != a)

    axes = [Axis(size, size) for size in x.shape]
    padding = [(0, 0)] * x.ndim
    for dim, axis in geometry.by_dim:
        # Older releases misplace the first device's results, if its block could be reached by a
        # window before the first. So such windows are added, with nothing to scatter.
        missing = max((axis.window - axis.pad_low) // axis.stride - 1, 0)
        missing *= may_be_split and mlir.NEEDS_FENCES
        source = shifted(source, dim, missing, axis.out + missing)
        axes[dim] = axis
        padding[dim] = axis.pad_low + missing * axis.stride, axis.pad_high_with_overhang

    zero: Any = np.zeros((), dtype)
    return lax.select_and_scatter_p.bind(
        keys,
        source,
        meshes.made_varying(zero, meshes.varying_axes(keys)),
        select_jaxpr=jax.make_jaxpr(keeps_first)(zero, zero).jaxpr,
        select_consts=(),
        scatter_jaxpr=jax.make_jaxpr(lax.add)(zero, zero).jaxpr,
        scatter_consts=(),
        window_dimensions=tuple(axis.window for axis in axes),
        window_strides=tuple(axis.stride for axis in axes),
        padding=tuple(padding),
    ).astype(dy.dtype)


def _totally_ordered(x: jax.Array) -> jax.Array:
    """Keys whose IEEE total order is ours, with one zero, and one NaN above all numbers.

    Negative numbers move up by one, since XLA fills the halos beyond an edge with -inf.
    """
    zero, bits = lax.full_like(x, 0), lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    raised = lax.bitcast_convert_type(bits - 1, x.dtype)
    keys = lax.select(x < zero, raised, lax.select(x == zero, zero, x))
    return lax.select(x == x, keys, lax.full_like(x, np.nan))
