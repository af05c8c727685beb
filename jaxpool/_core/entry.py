"""The door through which every call reaches the primitives."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxpool._core.sharding import placement
from jaxpool._geometry import Geometry
from jaxpool._jax import tracing

# Each is called before every pool, also where JAX has its trace in a cache.
observers: list[Callable[[], None]] = []


class Request(NamedTuple):
    """What all pools of windows are told."""

    function: str  # the public one, for errors and for `explain`
    geometry: Geometry
    backend: str

    def over(self, geometry: Geometry) -> "Request":
        return self._replace(geometry=geometry)


def entry_point(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jits a function, so that an eager call compiles once and is then cached."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = tracing.inlined_jit(function, static_argnames=static_argnames)

        @functools.wraps(function)
        def enter(*args: Any, **kwargs: Any) -> Any:
            for observer in observers:
                observer()
            return jitted(*map(placement.with_tangents_alike, args), **kwargs)

        return enter

    return decorate
