"""The primitives on windows: one record each.

The set is closed under differentiation, so every order of derivative, in either mode, runs on
kernels. Each takes a `geometry` with consecutive dimensions.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxpool._backends.activation import has_slope
from jaxpool._backends.xla import extrema, indexing, reductions, selection, sums
from jaxpool._core.primitive import Pool, like_input, like_output
from jaxpool._core.sharding import merges
from jaxpool._core.sharding.rules import Indexed, Windows
from jaxpool._core.windows.modes import strips
from jaxpool._core.windows.transforms import transformed
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing


def with_wide_values(primitive: Pool, x: jax.Array, *mask: jax.Array, **params: Any) -> Any:
    """Extrema, and any offsets, by way of an exact copy of `x` in 32 bits."""
    wide = x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)
    if not primitive.multiple_results:
        return narrowed(primitive.bind(wide, *mask, **params), x.dtype)
    y, offsets = primitive.bind(wide, *mask, **params)
    return narrowed(y, x.dtype), offsets


def narrowed(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """Extrema back in `dtype`. That of an empty window was the extreme of the wider type."""
    if y.dtype != dtype and dtype != np.bool_:
        low, high = (reductions.worst(dtype, minimum).astype(y.dtype) for minimum in (False, True))
        y = jnp.where(y < low, low, jnp.where(y > high, high, y))
    return y.astype(dtype)


def values_and_offsets(
    x: ShapedArray, *_: ShapedArray, geometry: Geometry, **__: Any
) -> list[ShapedArray]:
    y = like_output(x, geometry=geometry)
    return [y, y.update(dtype=geometry.offset_dtype, weak_type=False)]


def _extremum_offsets_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y, offsets = extremum_offsets_p.bind(*primals, **params)
    dy = gather_p.bind(*tangents, offsets, geometry=params["geometry"], backend=params["backend"])
    return (y, offsets), (dy, tracing.zero_tangent(offsets))


def _extremum_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    (y, _), (dy, _) = _extremum_offsets_jvp(primals, tangents, **params)
    return y, dy


def _sum_jvp(primals: Any, tangents: Any, *, activation: str | None, **params: Any) -> Any:
    y = sum_p.bind(*primals, activation=activation, **params)
    dy = sum_p.bind(*tangents, activation=None, **params)
    return y, _masked(has_slope(y, activation), dy) if activation else dy


@functools.partial(jax.checkpoint, prevent_cse=False)  # or the zeros would be saved too
def _masked(mask: jax.Array, dy: jax.Array) -> jax.Array:
    return jnp.where(mask, dy, jnp.zeros_like(dy))


def _reselected(
    dy: jax.Array, x: jax.Array, y: jax.Array, *, activation: str | None, **params: Any
) -> jax.Array:
    dy = jnp.where(has_slope(y, activation), dy, jnp.zeros_like(dy)) if activation else dy
    return select_and_scatter_p.bind(dy, x, **params)


def _locate_jvp(primals: Any, _: Any, **params: Any) -> tuple[Any, Any]:
    indices = locate_p.bind(*primals, **params)
    return indices, tracing.zero_tangent(indices)


# x -> each window's maximum or minimum
extremum_p: Pool = Pool(
    "extremum",
    shape=like_output,
    jvp=_extremum_jvp,
    xla=extrema.extremum,
    fuses=True,
    per_shard=Windows("x->y", merges.extremum),
    with_modes=strips.forward,
    transformed=transformed("extremum", like_output),
    reach="steps",
    widened=with_wide_values,
)
# x -> the same, and each winner's offset
extremum_offsets_p: Pool = Pool(
    "extremum_offsets",
    shape=values_and_offsets,
    jvp=_extremum_offsets_jvp,
    xla=extrema.extremum_offsets,
    per_shard=Windows("x->y", merges.extremum),
    with_modes=strips.forward,
    transformed=transformed("extremum_offsets", values_and_offsets, multiple_results=True),
    reach="steps",
    widened=with_wide_values,
    multiple_results=True,
)
# x, offsets -> the element that each offset names
gather_p: Pool = Pool(
    "gather",
    shape=like_output,
    transpose=lambda *args, **params: scatter_p.bind(*args, **params),
    xla=indexing.gather,
    per_shard=Windows("xy->y", merges.gather),
    with_modes=strips.forward,
)
# y, offsets -> zeros like x, with each y added where its offset points. The offsets must be an
# extremum's: kernels take windows that overlap to agree on their winners.
scatter_p: Pool = Pool(
    "scatter",
    shape=like_input,
    transpose=gather_p.bind,
    xla=indexing.scatter,
    per_shard=Windows("yy->x", merges.scatter),
    with_modes=strips.backward,
    transformed=transformed("scatter", like_input),
    reselected=_reselected,
    adds=True,
)
# y, x -> the same, by the winners in x. It appears only while `scatter_p` is lowered.
select_and_scatter_p: Pool = Pool(
    "select_and_scatter",
    shape=like_input,
    xla=None,
    per_shard=Windows("yx->x"),
    expand=selection.scatter,
)
# x -> each window's sum, over its divisor
sum_p: Pool = Pool(
    "sum",
    shape=like_output,
    jvp=_sum_jvp,
    transpose=lambda dy, *, activation, **params: spread_p.bind(dy, **params),
    xla=sums.windowed_sum,
    fuses=True,
    per_shard=Windows("x->y", merges.windowed_sum),
    with_modes=strips.forward,
    transformed=transformed("sum", like_output),
    reach="steps",
    adds=True,
)
# y -> for each element of x, the sum of y over its divisor in the windows that hold it
spread_p: Pool = Pool(
    "spread",
    shape=like_input,
    transpose=functools.partial(sum_p.bind, activation=None),
    xla=sums.spread,
    fuses=True,
    per_shard=Windows("y->x", merges.spread),
    with_modes=strips.backward,
    transformed=transformed("spread", like_input),
    adds=True,
)
# offsets -> indices
locate_p: Pool = Pool(
    "locate",
    shape=lambda offsets, **_: offsets.update(dtype=np.dtype(np.int32)),
    jvp=_locate_jvp,
    xla=indexing.locate,
    per_shard=Windows("y->y", gives_indices=True),
    with_modes=strips.locate,
)
# y, indices -> zeros like x, with each y written at its index
unpool_p: Pool = Pool(
    "unpool",
    shape=like_input,
    transpose=lambda *args, **params: pick_p.bind(*args, **params),
    xla=indexing.unpool,
    per_shard=Indexed("yy->x"),
)
# x, indices -> the element at each index that unpooling would write
pick_p: Pool = Pool(
    "pick",
    shape=like_output,
    transpose=unpool_p.bind,
    xla=indexing.pick,
    per_shard=Indexed("xy->y"),
)
