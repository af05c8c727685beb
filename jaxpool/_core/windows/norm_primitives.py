"""The primitives of Lp norms, for the CPU's kernels. Elsewhere they expand into `norms.py`.

Norms and their tangents are float32, whatever the dtype of `x`. A mask may come last.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxpool._backends import kernels
from jaxpool._core.primitive import Pool, like_output
from jaxpool._core.sharding import placement
from jaxpool._core.sharding.rules import Windows
from jaxpool._core.windows import masks, norms, pools, primitives
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing

_MAX_EXPONENT = 6  # see `ffi/common/transforms.h`


def suits(x: jax.Array, geometry: Geometry, backend: str, p: float) -> bool:
    """Whether the kernels might take it."""
    if p > _MAX_EXPONENT or x.dtype.itemsize > 4 or backend == "xla":
        return False
    return not kernels.obstacle(x.dtype, x.shape, geometry)


def norms_of(x: jax.Array, *mask: jax.Array, geometry: Geometry, **params: Any) -> jax.Array:
    def pool(geometry: Geometry, *arrays: jax.Array) -> jax.Array:
        arrays = placement.with_mask(*arrays) if mask else arrays
        return norm_p.bind(*arrays, geometry=geometry, **params).astype(x.dtype)

    placement.require_summed("lp_pool", x)
    valid = (jnp.broadcast_to(m, geometry.in_shape(m.shape)) for m in mask)
    return pools.on_consecutive_axes(pool, geometry, x, *valid)


def terms(x: jax.Array, *mask: jax.Array, geometry: Geometry) -> jax.Array:
    """The input of a composed norm over `geometry.padded`, with 0 for what is masked."""
    x = masks.filled(*placement.with_mask(x, *mask)) if mask else x
    x = norms.widened(x)  # before the padding, so that gradients round once
    return padding.padded(x, geometry)


def _norm(x: jax.Array, *mask: jax.Array, geometry: Geometry, **params: Any) -> jax.Array:
    wide = terms(x, *mask, geometry=geometry)
    return norms.method_for(wide.dtype, geometry.padded, **params).norms(wide)


def _tangent(
    dx: jax.Array, x: jax.Array, y: jax.Array, *mask: jax.Array, geometry: Geometry, **params: Any
) -> jax.Array:
    method = norms.method_for(y.dtype, geometry.padded, **params)
    dx, x = (terms(array, *mask, geometry=geometry) for array in (dx, x))
    return norms.tangents(method, dx, x, y)


def _gradient(dy: jax.Array, x: jax.Array, *rest: jax.Array, **params: Any) -> jax.Array:
    return jax.vjp(lambda dx: _tangent(dx, x, *rest, **params), x)[1](dy)[0]


def _norm_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y = norm_p.bind(*primals, **params)
    return y, tangent_p.bind(tracing.dense(tangents[0]), primals[0], y, *primals[1:], **params)


def _expanded_jvp(expand: tracing.Rule, primals: Any, tangents: Any, **params: Any) -> Any:
    def expanded(*arrays: jax.Array) -> jax.Array:
        return expand(*arrays, *primals[3:], **params)

    return jax.jvp(expanded, primals[:3], tuple(map(tracing.dense, tangents[:3])))


def _transformed(sums: Pool, *operands: jax.Array, given: np.dtype, **params: Any) -> jax.Array:
    assert sums.transformed
    return sums.transformed(*operands, **params)


def _like_norms(x: ShapedArray, *_: ShapedArray, **params: Any) -> ShapedArray:
    return like_output(x, **params).update(dtype=np.dtype(np.float32), weak_type=False)


def _like_x(_: ShapedArray, x: ShapedArray, *__: ShapedArray, **___: Any) -> ShapedArray:
    return x


_curved = functools.partial(Pool, xla=None, is_curved=True, adds=True)

# x -> each window's norm
norm_p: Pool = _curved(
    "norm",
    shape=_like_norms,
    jvp=_norm_jvp,
    per_shard=Windows("xx->y"),
    expand=_norm,
    transformed=functools.partial(_transformed, primitives.sum_p),
    reach="widening",
)
# dx, x, y -> the tangent of y
tangent_p: Pool = _curved(
    "norm_tangent",
    shape=_like_norms,
    jvp=functools.partial(_expanded_jvp, _tangent),
    transpose=lambda *args, **params: gradient_p.bind(*args, **params),
    per_shard=Windows("xxyx->y"),
    expand=_tangent,
)
# dy, x, y -> the transpose of that
gradient_p: Pool = _curved(
    "norm_gradient",
    shape=_like_x,
    jvp=functools.partial(_expanded_jvp, _gradient),
    transpose=tangent_p.bind,
    per_shard=Windows("yoyo->x"),
    expand=_gradient,
    transformed=functools.partial(_transformed, primitives.spread_p),
)
