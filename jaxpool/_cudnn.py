"""The cuDNN backend."""

import jax

from jaxpool._geometry import Divisor, Geometry


def extremum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, minimum: bool
) -> jax.Array:
    raise NotImplementedError(f"{function}: backend={backend!r} is not available")


def windowed_sum(
    function: str, x: jax.Array, geometry: Geometry, backend: str, divisor: Divisor
) -> jax.Array:
    raise NotImplementedError(f"{function}: backend={backend!r} is not available")
