"""The primitives on windows: one record each.

The set is closed under differentiation, so every order of derivative, in either mode, runs on
kernels. Each takes a `geometry` with consecutive dimensions.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends.activation import has_slope
from jaxpool._backends.choose import Runner
from jaxpool._backends.site import Site
from jaxpool._backends.xla import extrema, indexing, reductions, selection, sums
from jaxpool._core.primitive import Pool, like_input, like_output, on_windows, values_and_offsets
from jaxpool._core.route import Query, Rewrite, split
from jaxpool._core.sharding import merges
from jaxpool._core.sharding.rules import Indexed, Windows
from jaxpool._core.windows import transforms
from jaxpool._core.windows.modes import strips
from jaxpool._jax import tracing


def short_integers(query: Query) -> Rewrite | None:
    """Only the CPU's kernels take them, and with no activation."""
    site, (y,) = query.site, query.site.results
    if y.dtype.name not in ("int16", "uint16"):
        return None
    if transforms.has_loads(site) and not query.params["activation"]:
        wide = site.ctx.replace(avals_out=[y.update(dtype=np.dtype(np.int32))])
        choice = query.choice(site=dataclasses.replace(site, ctx=wide))
        if choice.runner is Runner.KERNELS:
            form = functools.partial(transforms.extremum, dtype=y.dtype)
            reason = "the CPU's kernels compare 16-bit integers as they are"
            return query.rewrite(form, reason, choice)
    return _with_wide_values(query)


def long_offsets(query: Query) -> Rewrite | None:
    """An offset shares its lane with a value. The CPU's kernels widen 16 bits as they load."""
    value_bytes, offset_bytes = (x.dtype.itemsize for x in query.site.results)
    narrowest = 2 if query.site.platforms == ("cpu",) else 4
    return _with_wide_values(query) if offset_bytes == 4 and value_bytes < narrowest else None


def _with_wide_values(query: Query) -> Rewrite:
    """Extrema, and any offsets, by way of an exact copy of `x` in 32 bits."""

    def form(x: jax.Array, *mask: jax.Array, **params: Any) -> Any:
        wide = x.astype(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32)
        y, *offsets = jax.tree.leaves(query.primitive.bind(wide, *mask, **params))
        return (narrowed(y, x.dtype), *offsets) if offsets else narrowed(y, x.dtype)

    return query.rewrite(form, "its values are too narrow for the kernels here")


def narrowed(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """Extrema back in `dtype`. That of an empty window was the extreme of the wider type."""
    if y.dtype != dtype and dtype != np.bool_:
        low, high = (reductions.worst(dtype, minimum).astype(y.dtype) for minimum in (False, True))
        y = jnp.where(y < low, low, jnp.where(y > high, high, y))
    return y.astype(dtype)


def _reselected(query: Query) -> Rewrite | None:
    """On a TPU: in place of offsets, the input and the result of the pool that found them."""
    site = query.site
    origin = site.origins.get(site.values[1])
    if not origin or origin.name != extremum_offsets_p.name:
        return None
    if origin.site.geometry != site.geometry or not selection.suits(origin.params["geometry"]):
        return None
    params = {"backend": query.backend, "may_be_split": site.may_be_partitioned, **origin.params}
    activation = params.pop("activation")

    def form(dy: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
        dy = jnp.where(has_slope(y, activation), dy, jnp.zeros_like(dy)) if activation else dy
        return select_and_scatter_p.bind(dy, x, **params)

    arrays = [site.operands[0], *origin.site.operands, origin.site.results[0]]
    values = [site.values[0], *origin.site.values, origin.results[0]]
    elsewhere = Site(site.ctx.replace(avals_in=arrays), values, site.geometry, site.is_dry_run)
    return Rewrite(form, "a TPU has hardware to find the winners again", elsewhere)


def offsets_jvp(primitive: Pool, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    y, offsets = primitive.bind(*primals, **params)
    windows = {"geometry": params["geometry"], "backend": params["backend"]}
    dy = gather_p.bind(tracing.dense(tangents[0]), offsets, **windows)
    return (y, offsets), (dy, tracing.zero_tangent(offsets))


def _sum_jvp(_: Pool, primals: Any, tangents: Any, *, activation: Any, **params: Any) -> Any:
    y = sum_p.bind(*primals, activation=activation, **params)
    dy = sum_p.bind(*tangents, activation=None, **params)
    return y, _masked(has_slope(y, activation), dy) if activation else dy


@functools.partial(jax.checkpoint, prevent_cse=False)  # or the zeros would be saved too
def _masked(mask: jax.Array, dy: jax.Array) -> jax.Array:
    return jnp.where(mask, dy, jnp.zeros_like(dy))


def _locate_jvp(primitive: Pool, primals: Any, _: Any, **params: Any) -> tuple[Any, Any]:
    indices = primitive.bind(*primals, **params)
    return indices, tracing.zero_tangent(indices)


_forward = functools.partial(on_windows, with_modes=strips.forward)
_backward = functools.partial(on_windows, with_modes=strips.backward, adds=True)

# x -> each window's maximum or minimum, and its winner's offset
extremum_offsets_p: Pool = _forward(
    "extremum_offsets",
    "x->y",
    merges.extremum,
    shape=values_and_offsets,
    multiple_results=True,
    xla=extrema.extremum_offsets,
    candidates=(split, long_offsets, transforms.loaded(transforms.extremum_offsets, "steps")),
    jvp=offsets_jvp,
)
# x -> the same, with no offsets
extremum_p: Pool = _forward(
    "extremum",
    "x->y",
    merges.extremum,
    xla=extrema.extremum,
    fuses=True,
    candidates=(split, short_integers, transforms.loaded(transforms.extremum, "steps")),
    first_of=extremum_offsets_p,
)
# x, offsets -> the element that each offset names
gather_p = _forward("gather", "xy->y", merges.gather, xla=indexing.gather)
# y, offsets -> zeros like x, with each y added where its offset points. The offsets must be an
# extremum's: kernels take windows that overlap to agree on their winners.
scatter_p = _backward(
    "scatter",
    "yy->x",
    merges.scatter,
    xla=indexing.scatter,
    candidates=(_reselected, split, transforms.loaded(transforms.scatter)),
    transpose_of=gather_p,
)
# y, x -> the same, by the winners in x. It appears only while `scatter_p` is lowered.
select_and_scatter_p = on_windows("select_and_scatter", "yx->x", expand=selection.scatter)
# x -> each window's sum, over its divisor
sum_p: Pool = _forward(
    "sum",
    "x->y",
    merges.windowed_sum,
    adds=True,
    xla=sums.windowed_sum,
    fuses=True,
    candidates=(split, transforms.loaded(transforms.windowed_sum, "steps")),
    jvp=_sum_jvp,
    transpose=lambda dy, *, activation, **params: spread_p.bind(dy, **params),
)
# y -> for each element of x, the sum of y over its divisor in the windows that hold it
spread_p: Pool = _backward(
    "spread",
    "y->x",
    merges.spread,
    xla=sums.spread,
    fuses=True,
    candidates=(split, transforms.loaded(transforms.spread)),
    transpose=functools.partial(sum_p.bind, activation=None),
)
# offsets -> indices
locate_p = Pool(
    "locate",
    lambda offsets, **_: offsets.update(dtype=np.dtype(np.int32)),
    xla=indexing.locate,
    with_modes=strips.locate,
    per_shard=Windows("y->y", gives_indices=True),
    jvp=_locate_jvp,
)
# y, indices -> zeros like x, with each y written at its index
unpool_p = Pool("unpool", like_input, xla=indexing.unpool, per_shard=Indexed("yy->x"))
# x, indices -> the element at each index that unpooling would write
pick_p = Pool(
    "pick", like_output, xla=indexing.pick, per_shard=Indexed("xy->y"), transpose_of=unpool_p
)
