"""The facts that the choice of a backend rests on, gathered while a primitive is lowered.

They are read from the program so far. A wrong guess about XLA may cost time, never a result.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxpool import _jax
from jaxpool._geometry import Geometry

_MAX_OPERATIONS_READ = 100  # enough to pass a batch norm and an activation
_PRODUCTS = ("stablehlo.convolution", "stablehlo.dot_general")
# These either do no arithmetic, or leave their result in memory whatever follows them.
_NOT_ELEMENTWISE = re.compile(
    r"stablehlo\.(bitcast_convert|case|concatenate|constant|convolution"
    r"|custom_call|dot_general|dynamic_slice|gather|iota|optimization_barrier|reduce|reduce_window"
    r"|reverse|scatter|slice|sort|while)|sdy\..*"
)
_VIEWS = re.compile(r"stablehlo\.(broadcast_in_dim|convert|pad|reshape|transpose)")


class Product(NamedTuple):
    """A convolution or a matrix product."""

    spatial_axes: int  # 0 for a matrix product
    weights: int  # how many
    element_type: str  # such as "f32"


class Site(NamedTuple):
    """One use of a primitive, and its surroundings."""

    platforms: tuple[str, ...]
    device: Any  # the GPU, if it is known
    is_exported: bool
    is_nested: bool  # in a loop, a branch or an inner `jit`
    values: Any  # the shape and dtype of the first result
    geometry: Geometry | None
    has_fusible_form: bool  # on the XLA path, it is one that XLA can fuse with its neighbours
    follows_product: Product | None = None  # the nearest
    follows_elementwise: bool = False
    may_follow_crop: bool = False
    may_feed_product: bool = False  # the program has weights for as many channels as the result


def survey(
    ctx: _jax.Context,
    operands: Sequence[Any],
    geometry: Geometry | None,
    has_fusible_form: bool,
) -> Site:
    def upstream(operand: Any) -> list[_jax.Operation]:
        return list(itertools.islice(_jax.upstream(ctx, operand, _PRODUCTS), _MAX_OPERATIONS_READ))

    makers = upstream(operands[0])
    all_makers = itertools.chain(makers, *map(upstream, operands[1:]))
    product = next((op for op in all_makers if op.name in _PRODUCTS), None)
    values, is_nested = ctx.avals_out[0], _jax.is_nested()
    is_made_elsewhere = all(_VIEWS.fullmatch(op.name) for op in makers)
    return Site(
        platforms=_jax.platforms(ctx),
        device=_jax.gpu(ctx),
        is_exported=_jax.is_exporting(ctx),
        is_nested=is_nested,
        values=values,
        geometry=geometry,
        has_fusible_form=has_fusible_form,
        follows_product=product and _describe(product),
        follows_elementwise=_starts_elementwise(makers),
        may_follow_crop=any(op.crops for op in makers) or (is_nested and is_made_elsewhere),
        may_feed_product=any(_are_weights(shape, values) for shape in _jax.argument_shapes(ctx)),
    )


def _describe(product: _jax.Operation) -> Product:
    weights = product.operand_shapes[1]
    spatial_axes = len(weights) - 2 if product.name == "stablehlo.convolution" else 0
    return Product(spatial_axes, math.prod(weights), product.element_type)


def _starts_elementwise(makers: Sequence[_jax.Operation]) -> bool:
    nearest = next((op.name for op in makers if not _VIEWS.fullmatch(op.name)), None)
    return nearest is not None and not _NOT_ELEMENTWISE.fullmatch(nearest)


def _are_weights(shape: tuple[int, ...], values: Any) -> bool:
    """Whether Flax would give this shape to a 2-D convolution over `values`."""
    is_filter = len(shape) == values.ndim == 4 and shape[0] == shape[1]
    return is_filter and shape[2] == values.shape[-1]
