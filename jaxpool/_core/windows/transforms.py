"""Calls to the CPU's kernels that apply masks, modes, prologues and maps as they load and store.

Their primitives appear only while others are lowered, so JAX never transforms them.
`ffi/common/transform_family.h` lists their operands.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool import _tuning
from jaxpool._backends import kernels
from jaxpool._backends.choose import Runner
from jaxpool._backends.site import Site
from jaxpool._core.primitive import Pool, like_input, like_output, values_and_offsets
from jaxpool._core.route import Candidate, Query, Rewrite
from jaxpool._core.sharding import placement
from jaxpool._core.windows import prologues
from jaxpool._geometry import Geometry, is_static
from jaxpool._jax.tracing import Rule


def has_loads(site: Site) -> bool:
    return site.platforms == ("cpu",)


def loaded(rule: Rule, reach: prologues.Reach | None = None) -> Candidate:
    """The candidate that runs `rule`, which can take over that much of a prologue."""

    def candidate(query: Query) -> Rewrite | None:
        primitive, site, _, params = query
        if not has_loads(site):
            return None
        x, form = site.operands[0], functools.partial(rule, dtype=site.results[0].dtype)
        is_plain = not (primitive.expand or params["geometry"].has_modes)
        is_tiny = is_plain and is_static(x.size) and x.size < _tuning.MIN_PROLOGUE_ELEMENTS
        if reach and not is_tiny and (through := prologues.read_through(site, reach, form)):
            # XLA's library runs a sum of products as fast as a sum, so it may take both.
            is_dot = through.is_product and primitive.adds and params["geometry"].is_global
            choice = query.choice(is_plain and primitive.fuses, site if is_dot else through.site)
            if choice.runner is Runner.KERNELS:
                reason = "the kernels take over the elementwise operations before it"
                return query.rewrite(through.rule, reason, choice)._replace(site=through.site)
        if is_plain or (choice := query.choice()).runner is not Runner.KERNELS:
            return None
        return query.rewrite(form, "the kernels transform it as they load and store", choice)

    return candidate


def _calling(name: str, shape: Rule, **fields: Any) -> Rule:
    """The rule that calls the target `name`, for a first result of that `dtype`.

    After the usual operands may come a mask, and then what there is for each of its windows.
    """

    def typed(*operands: Any, dtype: np.dtype, **params: Any) -> Any:
        return shape(operands[0].update(dtype=dtype), **params)

    primitive = Pool(name, typed, candidates=(), call=_call, **fields)

    def bind(
        x: jax.Array, *rest: jax.Array, geometry: Geometry, terms: Any = None, **params: Any
    ) -> Any:
        batch_rank = geometry.dims[0]
        x = x.astype(np.uint8) if x.dtype == bool else x
        for i in [i for i, array in enumerate(rest) if array.dtype == bool]:
            batch_rank, entries = _shared(geometry, x, rest[i].astype(np.uint8), *rest[i + 1 :])
            rest = *rest[:i], *entries
        if terms is not None:  # which have no batch axes, so that XLA must not split the call
            batch_rank, rest = 0, (*rest, terms)
        return primitive.bind(x, *rest, geometry=geometry, batch_rank=batch_rank, **params)

    return bind


def _shared(geometry: Geometry, x: jax.Array, *entries: jax.Array) -> tuple[int, list[jax.Array]]:
    """How many leading axes they share with `x`, once they broadcast along its channels at most."""
    first, stop = geometry.dims[0], geometry.dims[-1] + 1
    mask = entries[0]
    channels = (mask if math.prod(mask.shape[stop:]) == 1 else x).shape[stop:]
    is_planar = first > 1 and stop == x.ndim and mask.shape[first - 1] == 1
    batch_rank = first - is_planar
    spread = (
        jnp.broadcast_to(m, (*x.shape[:batch_rank], *m.shape[batch_rank:stop], *channels))
        for m in entries
    )
    return batch_rank, [placement.with_mask(x, m)[1] for m in spread]


def _call(
    geometry: Geometry, batch_rank: int, dtype: np.dtype, steps: tuple[int, ...] = (), **params: Any
) -> kernels.CustomCall:
    attributes: dict[str, Any] = {"modes": kernels.modes(geometry)}
    if "map" in params:
        attributes |= {"map": np.int32(params.pop("map")), "p": np.float64(params.pop("p"))}
    if steps:
        attributes["steps"] = np.array(steps, np.int64)
    return kernels.CustomCall(
        batch_rank, kernels.window_call(geometry, **params).attributes | attributes
    )


extremum = _calling("extremum", like_output)
extremum_offsets = _calling("extremum_offsets", values_and_offsets, multiple_results=True)
scatter = _calling("scatter", like_input)
windowed_sum = _calling("sum", like_output)
spread = _calling("spread", like_input)
