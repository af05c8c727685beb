"""Keeps older releases of XLA from merging a pool with its neighbours in ways that change results.

- A reduction on a CPU starts a fusion in XLA's library, which takes in the elementwise operations
  on both sides. There a maximum, such as the user's `relu`, drops NaN, and a sum loses accuracy.
- On every platform, a crop before a pool is taken off its padding, which brings the cropped
  elements back.

A selection and a call each stop both faults, so the choice between them affects only speed. Any
operation that the simplifier keeps stops the second.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool import _tuning
from jaxpool._backends.xla import reductions
from jaxpool._backends.xla.style import Style
from jaxpool._geometry import Geometry, is_static
from jaxpool._jax import tracing


def fenced(form: tracing.Rule, geometry: Geometry | None, style: Style, *operands: Any) -> Any:
    """`form(*operands)`, where the first operand holds the values."""
    x, *others = operands
    is_floating = jnp.issubdtype(x.dtype, jnp.floating)
    if not (style.may_drop_nan and is_floating) and not (
        style.may_undo_crop and _pads(geometry, x)
    ):
        return form(*operands)
    if not (style.may_drop_nan or style.is_exported):
        return form(_unchanged(x, style), *others)
    if not is_floating or style.is_exported or not _is_worth_fusing(x, geometry, style):
        return tracing.never_inlined(form)(*operands)
    results = form(selected(x), *others)
    return jax.tree.map(selected, results) if style.may_drop_nan else results


def _pads(geometry: Geometry | None, x: jax.Array) -> bool:
    """Whether the form may pad `x`. Going backward, any may."""
    if geometry is None:
        return False
    edges = [edge for axis in geometry.axes for edge in (axis.pad_low, axis.overhang)]
    is_backward = x.shape != geometry.in_shape(x.shape)
    return is_backward or any(not is_static(edge) or edge > 0 for edge in edges)


def _is_worth_fusing(x: jax.Array, geometry: Geometry | None, style: Style) -> bool:
    """On a CPU a selection before a reduction costs a copy, and a call costs a tiny pool more."""
    if not style.on_cpu or (is_static(x.size) and x.size <= _tuning.MAX_TINY_ELEMENTS):
        return True
    return geometry is not None and reductions.should_unroll(x, geometry, style)


def _unchanged(x: jax.Array, style: Style) -> jax.Array:
    """`x`, by an operation that the simplifier keeps, and that an accelerator fuses into a pool."""
    if x.dtype == jnp.bfloat16 and not style.on_tpu:  # a GPU would clamp a float32 copy
        return lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return lax.clamp(x, x, x)


def selected(x: jax.Array) -> jax.Array:
    """`x`, by an operation that loops fuse, but that the library and the simplifier stop at."""
    return lax.select(x == x, x, -x) if jnp.issubdtype(x.dtype, jnp.floating) else x
