"""The primitives of Lp norms, for the CPU's kernels. Elsewhere they expand into `norms.py`.

Norms and their tangents are float32, whatever the dtype of `x`.
"""

import functools
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxpool._backends import kernels
from jaxpool._core.primitive import Pool, like_output
from jaxpool._core.sharding import placement
from jaxpool._core.windows import norms, pools
from jaxpool._core.windows.staging import staged
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing

_MAX_EXPONENT = 6  # see `ffi/common/norms.h`


def suits(x: jax.Array, geometry: Geometry, backend: str, p: float) -> bool:
    """Whether the kernels might take it. Halos between devices are left to the plain sums."""
    is_split = any(placement.mesh_axes(jax.typeof(x).sharding, dim) for dim in geometry.dims)
    if p > _MAX_EXPONENT or x.dtype.itemsize > 4 or backend == "xla" or is_split:
        return False
    return not kernels.obstacle(x.dtype, x.shape, geometry)


def norms_of(x: jax.Array, geometry: Geometry, **params: Any) -> jax.Array:
    def pool(geometry: Geometry, x: jax.Array) -> jax.Array:
        return norm_p.bind(x, geometry=geometry, **params).astype(x.dtype)

    placement.require_summed("lp_pool", x)
    return pools.on_consecutive_axes(pool, geometry, x)


def _norm(x: jax.Array, **params: Any) -> jax.Array:
    wide = norms.widened(x)
    return norms.method_for(wide.dtype, **params).norms(wide)


def _tangent(dx: jax.Array, x: jax.Array, y: jax.Array, **params: Any) -> jax.Array:
    method = norms.method_for(y.dtype, **params)
    return norms.tangents(method, norms.widened(dx), norms.widened(x), y)


def _gradient(dy: jax.Array, x: jax.Array, y: jax.Array, **params: Any) -> jax.Array:
    return jax.vjp(lambda dx: _tangent(dx, x, y, **params), x)[1](dy)[0]


def _norm_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y = norm_p.bind(*primals, **params)
    return y, tangent_p.bind(*tangents, *primals, y, **params)


def _expanded_jvp(expand: tracing.Rule, primals: Any, tangents: Any, **params: Any) -> Any:
    return jax.jvp(
        functools.partial(expand, **params), primals, tuple(map(tracing.dense, tangents))
    )


def _like_norms(x: ShapedArray, *_: ShapedArray, **params: Any) -> ShapedArray:
    return like_output(x, **params).update(dtype=np.dtype(np.float32), weak_type=False)


def _like_x(_: ShapedArray, x: ShapedArray, __: ShapedArray, **___: Any) -> ShapedArray:
    return x


def _call(geometry: Geometry, p: float, **_: Any) -> kernels.CustomCall:
    return kernels.geometry_call(geometry, p=np.float64(p))


_curved = functools.partial(Pool, xla=None, per_shard=None, is_curved=True, adds=True)

# x -> each window's norm
norm_p: Pool = _curved(
    "norm",
    shape=_like_norms,
    jvp=_norm_jvp,
    expand=_norm,
    staged=staged("norm", _like_norms, call=_call),
)
# dx, x, y -> the tangent of y
tangent_p: Pool = _curved(
    "norm_tangent",
    shape=_like_norms,
    jvp=functools.partial(_expanded_jvp, _tangent),
    transpose=lambda *args, **params: gradient_p.bind(*args, **params),
    expand=_tangent,
)
# dy, x, y -> the transpose of that
gradient_p: Pool = _curved(
    "norm_gradient",
    shape=_like_x,
    jvp=functools.partial(_expanded_jvp, _gradient),
    transpose=tangent_p.bind,
    expand=_gradient,
    staged=staged("norm_gradient", _like_x, call=_call),
)
