"""`Pool`, the record that gives a primitive all its rules, and the rules that most share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive

from jaxpool._backends import kernels
from jaxpool._core import lowering
from jaxpool._core.sharding import rules
from jaxpool._core.windows.prologues import Reach
from jaxpool._geometry import Geometry
from jaxpool._jax import mlir, tracing
from jaxpool._jax.tracing import Rule


class Pool(Primitive):
    """A primitive that, unless it `is_curved`, is linear piece by piece in its first operand.

    Its name is also its FFI target. It is bound with a `backend` and with parameters of its own,
    which every rule gets as keywords.

    Args:
        shape: From the operands' types to the results'.
        xla: The same result in `lax`. It also gets the `style` to write it in.
        per_shard: How it is split among devices. See `sharding/rules.py`.
        with_modes: `(primitive, *operands)`, for a geometry that has padding modes.
        expand: The same result from other primitives, in place of the rules above.
        transformed: The same in the loads and stores of the CPU's kernels, in place of either.
        reach: How much of the prologue of its first operand that rule can take over.
        widened: `(primitive, *operands)`, where no kernel takes values so narrow.
        reselected: `(cotangent, x, y)`, for a TPU, in place of the offsets of `y` in `x`.
        jvp: `(primals, tangents) -> (results, tangents)`. Left out, the primitive is linear.
        transpose: `(cotangent, *other operands) -> cotangent`, wherever it is linear. A list
            of cotangents makes that many leading operands linear.
        batch: The rule for `vmap`. By default, that of a primitive with a `geometry`.
        call: From the parameters to the attributes of the custom call.
        fuses: Whether its XLA form can be one that XLA fuses with its neighbours.
        is_cpu_only: Whether only the CPU has kernels for it. Those apply padding modes.
        adds: Whether it adds, and so can make a NaN that `checkify` should report.
        is_curved: Whether it has second derivatives, which are then those of `expand`.
    """

    all: ClassVar[list["Pool"]] = []

    def __init__(
        self,
        name: str,
        *,
        shape: Rule,
        xla: Rule | None,
        per_shard: rules.Rule | None,
        with_modes: Rule | None = None,
        expand: Rule | None = None,
        transformed: Rule | None = None,
        reach: Reach | None = None,
        widened: Rule | None = None,
        reselected: Rule | None = None,
        jvp: Rule | None = None,
        transpose: Rule | None = None,
        batch: Rule | None = None,
        call: Callable[..., kernels.CustomCall] = kernels.window_call,
        fuses: bool = False,
        is_cpu_only: bool = False,
        adds: bool = False,
        is_curved: bool = False,
        multiple_results: bool = False,
    ) -> None:
        super().__init__(f"jaxpool_{name}")
        self.multiple_results, self.fuses, self.adds = multiple_results, fuses, adds
        self.xla, self.per_shard, self.call = xla, per_shard, call
        self.with_modes, self.expand, self.transformed = with_modes, expand, transformed
        self.is_cpu_only = is_cpu_only
        self.reach, self.widened, self.reselected = reach, widened, reselected
        self.def_abstract_eval(shape)
        tracing.register_eager_call(self)
        jvp = jvp or functools.partial(_linear_jvp, self)
        tracing.register_derivatives(
            self, jvp, transpose and functools.partial(_transpose, transpose)
        )
        series = functools.partial(_taylor_series, self, jvp)
        tracing.register_taylor_series(
            self, tracing.taylor_series_of(expand) if is_curved else series
        )
        tracing.register_batching(self, functools.partial(batch or _batch_windows, self))
        if adds:
            tracing.register_nan_check(self)
        mlir.register_lowering(self, functools.partial(lowering.lower, self))
        self.all.append(self)


def like_output(x: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return x.update(shape=geometry.out_shape(x.shape))


def like_input(y: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any) -> ShapedArray:
    return y.update(shape=geometry.in_shape(y.shape))


def _linear_jvp(primitive: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y = primitive.bind(*primals, **params)
    return y, primitive.bind(tracing.dense(tangents[0]), *primals[1:], **params)


def _transpose(rule: Rule, cotangent: Any, _: Any, *fixed: jax.Array, **params: Any) -> list[Any]:
    result = None if tracing.is_zero(cotangent) else rule(cotangent, *fixed, **params)
    linear = result if isinstance(result, list) else [result]
    return linear + [None] * (1 + len(fixed) - len(linear))


def _taylor_series(primitive: Pool, jvp: Rule, primals: Any, series: Any, **params: Any) -> Any:
    """On a linear piece, each term of the series maps as a tangent does."""

    def dense(y: jax.Array, dy: Any) -> jax.Array:
        return jnp.zeros_like(y) if tracing.is_zero(dy) else dy

    pairs = [jvp(primals, terms, **params) for terms in zip(*series, strict=True)]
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
