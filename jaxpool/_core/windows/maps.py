"""Sums between two functions: one for each element, and one for each window's sum.

The CPU's kernels apply such a *map* as they load and store. The results of its primitives are at
least float32, whatever the dtype of `x`. A mask may come last among their operands.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray

from jaxpool._backends import kernels
from jaxpool._backends.xla.reductions import accumulator_dtype
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, like_output, on_windows
from jaxpool._core.route import Candidate, Query, Route, split
from jaxpool._core.windows import pools, transforms
from jaxpool._jax import tracing
from jaxpool._jax.tracing import Rule


class Map:
    """The primitives of one map: its value, that value's tangent, and the gradient.

    Args:
        name: That of the first.
        number: Its `Map` in `ffi/common/transforms.h`, or 0 if the kernels have none. Of its
            parameters, only a `p` reaches them.
        composed: `(request, x, *mask, **params) -> y` from plain pools, where no kernel runs.
        tangent: `(request, dx, x, y, *mask, **params) -> dy`, if that of `composed` will not do.
        is_local: Whether an element's slope in `tangent` depends on `y` and on no other element.
            Its gradient then needs no halo of `x`.
    """

    def __init__(
        self, name: str, number: int, composed: Rule, tangent: Any = None, is_local: bool = False
    ) -> None:
        self._number = number
        tangent = tangent or functools.partial(_tangent, composed)
        # x -> y
        self._value_p = _define(name, "xx->y", composed, self._forward, jvp=self._jvp)
        # dx, x, y -> the tangent of y
        self._tangent_p = _define(f"{name}_tangent", "xxyx->y", tangent)
        # dy, x, y -> the transpose of that
        _define(
            f"{name}_gradient",
            "yoyo->x" if is_local else "yxyx->x",
            functools.partial(_gradient, tangent),
            self._backward,
            shape=lambda dy, x, *_, **__: x,
            transpose_of=self._tangent_p,
        )

    def pool(self, request: Request, x: jax.Array, mask: Any, **params: Any) -> jax.Array:
        """The result for each window, promoted as by `jnp.mean`."""

        def bind(request: Request, x: jax.Array, *mask: jax.Array) -> jax.Array:
            return self._value_p.bind(x, *mask, **request._asdict(), **params).astype(x.dtype)

        return pools.apply_masked(request, bind, pools.promoted(x, jnp.mean), mask, is_plain=False)

    def _jvp(self, primitive: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        (x, *mask), y = primals, primitive.bind(*primals, **params)
        return y, self._tangent_p.bind(tracing.dense(tangents[0]), x, y, *mask, **params)

    def _forward(self, query: Query) -> Route | None:
        loaded = transforms.loaded(transforms.windowed_sum, "widening")
        return self._on_kernels(loaded, query, query.site.operands[0])

    def _backward(self, query: Query) -> Route | None:
        return self._on_kernels(transforms.loaded(transforms.spread), query, query.site.results[0])

    def _on_kernels(self, loaded: Candidate, query: Query, x: ShapedArray) -> Route | None:
        geometry, p = query.params["geometry"], query.params.get("p", 0)
        if not self._number or x.dtype.itemsize > 4 or kernels.obstacle(x.dtype, x.shape, geometry):
            return None
        return loaded(query._replace(params={"geometry": geometry, "map": self._number, "p": p}))


def _define(name: str, sides: str, rule: Rule, *candidates: Candidate, **fields: Any) -> Pool:
    def expand(*arrays: jax.Array, function: str, geometry: Any, backend: str, **own: Any) -> Any:
        return rule(Request(function, geometry, backend), *arrays, **own)

    fields = {"shape": _like_results, "jvp": _expanded_jvp, "expand": expand, **fields}
    return on_windows(
        name, sides, adds=True, is_curved=True, candidates=(split, *candidates), **fields
    )


def _tangent(composed: Rule, request: Request, *arrays: jax.Array, **params: Any) -> jax.Array:
    dx, x, _, *mask = arrays
    return jax.jvp(lambda x: composed(request, x, *mask, **params), (x,), (dx,))[1]


def _gradient(tangent: Rule, request: Request, dy: Any, x: Any, *rest: Any, **params: Any) -> Any:
    return jax.vjp(lambda dx: tangent(request, dx, x, *rest, **params), x)[1](dy)[0]


def _expanded_jvp(primitive: Any, primals: Any, tangents: Any, **params: Any) -> Any:
    def expanded(*arrays: jax.Array) -> jax.Array:
        return primitive.expand(*arrays, *primals[3:], **params)

    return jax.jvp(expanded, primals[:3], tuple(map(tracing.dense, tangents[:3])))


def _like_results(x: ShapedArray, *_: ShapedArray, **params: Any) -> ShapedArray:
    return like_output(x, **params).update(dtype=accumulator_dtype(x.dtype), weak_type=False)
