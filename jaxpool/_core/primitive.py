"""`Pool`, the record that gives a primitive all its rules, and the rules that most share."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxpool._backends import kernels
from jaxpool._backends.choose import choose
from jaxpool._core import lowering, route
from jaxpool._core.sharding import rules
from jaxpool._geometry import Geometry
from jaxpool._jax import mlir, tracing
from jaxpool._jax.tracing import Rule


def _linear_jvp(primitive: "Pool", primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y = primitive.bind(*primals, **params)
    return y, primitive.bind(tracing.dense(tangents[0]), *primals[1:], **params)


def _jvp_of_first(primitive: Any, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    results, slopes = primitive.first_of.jvp(primitive.first_of, primals, tangents, **params)
    return results[0], slopes[0]


@dataclasses.dataclass(eq=False, repr=False)
class Pool(Primitive):
    """A primitive that, unless it `is_curved`, is linear piece by piece in its first operand.

    It is bound with a `backend` and with parameters of its own, which every rule gets as keywords.
    """

    all: ClassVar[list["Pool"]] = []

    name: str  # with "jaxpool_" before it, also its FFI target
    shape: Rule  # from the operands' types to the results'
    multiple_results: bool = False
    adds: bool = False  # and so can make a NaN that `checkify` should report

    # What it computes: `xla` and perhaps `with_modes`, or else `expand`.
    xla: Rule | None = None  # in `lax`. It also gets the `style` to write it in
    with_modes: Rule | None = None  # `(primitive, *operands)`, from geometries that have none
    expand: Rule | None = None  # from other primitives

    # What runs it. See `route.py`.
    candidates: Sequence[route.Candidate] = (route.split,)  # in order of preference
    choose: Rule = choose  # between its kernel and `xla`
    fuses: bool = False  # whether `xla` can be a form that XLA fuses with its neighbours
    call: Callable[..., kernels.CustomCall] = kernels.window_call  # the kernel's attributes
    per_shard: rules.Rule | None = None  # how it is split among devices

    # How JAX transforms it.
    jvp: Rule = _linear_jvp  # `(primitive, primals, tangents) -> (results, tangents)`
    first_of: "Pool | None" = None  # which has further results, and which its `jvp` then takes
    transpose_of: "Pool | None" = None  # the two are then each other's
    # Or else `(cotangent, *other operands) -> cotangent`. A list makes as many operands linear.
    transpose: Rule | None = None
    is_curved: bool = False  # whether it has second derivatives, which are then those of `expand`
    batch: Rule | None = None  # for `vmap`; by default, that of a primitive with a `geometry`

    def __post_init__(self) -> None:
        super().__init__(f"jaxpool_{self.name}")
        self.def_abstract_eval(self.shape)
        tracing.register_eager_call(self)
        if self.first_of:
            self.jvp = _jvp_of_first
            tracing.register_pruned(self.first_of, self)
        tracing.register_jvp(self, functools.partial(self.jvp, self))
        if other := self.transpose_of:
            self.transpose = other.bind
            tracing.register_transpose(other, functools.partial(_transpose, self.bind))
        if self.transpose:
            tracing.register_transpose(self, functools.partial(_transpose, self.transpose))
        series = functools.partial(_taylor_series, self)
        tracing.register_taylor_series(
            self, tracing.taylor_series_of(self.expand) if self.is_curved else series
        )
        tracing.register_batching(self, functools.partial(self.batch or _batch_windows, self))
        if self.adds:
            tracing.register_nan_check(self)
        mlir.register_lowering(self, functools.partial(lowering.lower, self))
        self.all.append(self)


def on_windows(name: str, sides: str, merge: Rule | None = None, **fields: Any) -> Pool:
    """A primitive with a `geometry`, whose arrays lie on these `sides`. See `rules.Windows`."""
    shape = like_input if sides.endswith("x") else like_output
    return Pool(name, **{"shape": shape, "per_shard": rules.Windows(sides, merge), **fields})


def like_output(x: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return x.update(shape=geometry.out_shape(x.shape))


def like_input(y: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return y.update(shape=geometry.in_shape(y.shape))


def values_and_offsets(*operands: ShapedArray, geometry: Geometry, **_: Any) -> list[ShapedArray]:
    y = like_output(*operands, geometry=geometry)
    return [y, y.update(dtype=geometry.offset_dtype, weak_type=False)]


def _transpose(rule: Rule, cotangent: Any, _: Any, *fixed: jax.Array, **params: Any) -> list[Any]:
    result = None if tracing.is_zero(cotangent) else rule(cotangent, *fixed, **params)
    linear = result if isinstance(result, list) else [result]
    return linear + [None] * (1 + len(fixed) - len(linear))


def _taylor_series(primitive: Pool, primals: Any, series: Any, **params: Any) -> Any:
    """On a linear piece, each term of the series maps as a tangent does."""

    def dense(y: jax.Array, dy: Any) -> jax.Array:
        return jnp.zeros_like(y) if tracing.is_zero(dy) else dy

    pairs = [
        primitive.jvp(primitive, primals, each, **params) for each in zip(*series, strict=True)
    ]
    if not primitive.multiple_results:
        return pairs[0][0], [dense(*pair) for pair in pairs]
    by_order = [list(map(dense, *pair)) for pair in pairs]
    return pairs[0][0], list(map(list, zip(*by_order, strict=True)))


def _batch_windows(
    primitive: Pool,
    mapped_axis: Any,
    args: Sequence[jax.Array],
    batch_dims: Sequence[int | None],
    *,
    geometry: Geometry,
    **params: Any,
) -> tuple[Any, Any]:
    """One call for the whole batch: the mapped axis is just one more that is not pooled."""
    dim = next((dim for dim in batch_dims if dim is not None), None)
    if dim is not None:
        first, last = geometry.dims[0], geometry.dims[-1]
        dim = 0 if first < dim <= last else dim
        geometry = geometry.starting_at(first + (dim <= first))
        args = tracing.mapped_at(dim, mapped_axis, args, batch_dims)
    result = primitive.bind(*args, geometry=geometry, **params)
    return result, [dim] * len(result) if primitive.multiple_results else dim
