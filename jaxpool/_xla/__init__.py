"""The XLA path: every primitive in plain `lax` operations, with the kernels' results."""

from collections.abc import Callable
from typing import Any

from jaxpool._xla import indexing, reductions

_PORTABLE: dict[str, Callable[..., Any]] = {
    "jaxpool_extremum": reductions.extremum,
    "jaxpool_extremum_offsets": reductions.extremum_offsets,
    "jaxpool_sum": reductions.windowed_sum,
    "jaxpool_spread": reductions.spread,
    "jaxpool_gather": indexing.gather,
    "jaxpool_scatter": indexing.scatter,
    "jaxpool_locate": indexing.locate,
    "jaxpool_unpool": indexing.unpool,
    "jaxpool_pick": indexing.pick,
}


def implementation(primitive_name: str, on_gpu: bool) -> Callable[..., Any]:
    if on_gpu and primitive_name == "jaxpool_scatter":
        return indexing.scatter_in_order
    return _PORTABLE[primitive_name]
