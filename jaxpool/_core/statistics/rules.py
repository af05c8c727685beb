"""What the primitives of window statistics share."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._backends import choose, kernels
from jaxpool._backends.xla import ranks
from jaxpool._core.entry import Request
from jaxpool._core.primitive import Pool, on_windows
from jaxpool._core.route import Kernel, Query, split
from jaxpool._core.windows import pools
from jaxpool._core.windows.modes import padding
from jaxpool._geometry import Geometry, Weights


def statistic(name: str, sides: str, **fields: Any) -> Pool:
    """A primitive that only the CPU has a kernel for. That kernel applies padding modes itself."""
    fields |= {"candidates": (split, _on_cpu), "choose": choose.only_on_cpu, "call": _call}
    return on_windows(name, sides, with_modes=padding.on_copy, **fields)


def _on_cpu(query: Query) -> Kernel | None:
    choice = query.choice() if query.site.platforms == ("cpu",) else None
    return query.kernel(choice) if choice and choice.runner is choose.Runner.KERNELS else None


def _call(
    geometry: Geometry,
    weights: Weights = (),
    roundings: Sequence[str] = (),
    footprint: bytes | None = None,
    **numbers: Any,
) -> kernels.CustomCall:
    """`ffi/common/statistics.h` lists the attributes."""
    arrays: dict[str, np.ndarray] = {
        "modes": kernels.modes(geometry),
        "weights": np.array(list(itertools.chain(*weights)), np.float64),
        "roundings": np.array(list(map(list(ranks.ROUNDINGS).index, roundings)), np.int64),
        "footprint": np.frombuffer(footprint or b"", np.uint8),
    }
    attributes = {name: array for name, array in arrays.items() if array.size}
    # What a kernel keeps besides its values is plain from the number of its results.
    attributes |= {
        name: np.array(n)[()] for name, n in numbers.items() if not name.startswith("keeps_")
    }
    return kernels.geometry_call(geometry, **attributes)


def apply(request: Request, primitive: Pool, x: jax.Array, mask: Any, **params: Any) -> Any:
    """Binds it. A mask follows `x`, in its shape, as the bytes that the kernels take."""

    def placed(request: Request, x: jax.Array, *mask: jax.Array) -> Any:
        masks = (valid.astype(np.uint8) | jnp.zeros_like(x, np.uint8) for valid in mask)
        return primitive.bind(x, *masks, **params, **pools.params_for(request, x))

    return pools.apply_masked(request, placed, x, mask)
