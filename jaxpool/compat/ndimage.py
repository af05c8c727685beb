"""The filters of `scipy.ndimage`, on JAX arrays, with gradients.

The signatures and the results are SciPy's, less `output`. So every axis is filtered by default,
the mode "reflect" repeats the edge, `cval` is a real element, and the dtype is kept.
"""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpool._api import eager
from jaxpool._api.blur import gaussian_weights
from jaxpool._core.entry import Request
from jaxpool._core.statistics import filters
from jaxpool.compat._ndimage_arguments import FilterArguments

__all__ = [
    "gaussian_filter",
    "gaussian_filter1d",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "percentile_filter",
    "rank_filter",
    "uniform_filter",
    "uniform_filter1d",
]

# fmt: off


def uniform_filter(
    input: ArrayLike, size: Any = 3,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The mean of each window."""
    return _uniform("uniform_filter", input, size, mode, cval, origin, axes)


def uniform_filter1d(
    input: ArrayLike, size: int, axis: int = -1,
    mode: str = "reflect", cval: float = 0.0, origin: int = 0,
) -> jax.Array:
    """The mean of each window along one axis."""
    return _uniform("uniform_filter1d", input, size, mode, cval, origin, [axis])


def gaussian_filter(
    input: ArrayLike, sigma: Any, order: Any = 0,
    mode: Any = "reflect", cval: float = 0.0, truncate: float = 4.0, *, radius: Any = None,
    axes: Any = None,
) -> jax.Array:
    """A Gaussian blur, or with an `order` a derivative of it."""
    return _gaussian("gaussian_filter", input, sigma, order, mode, cval, truncate, radius, axes)


def gaussian_filter1d(
    input: ArrayLike, sigma: float, axis: int = -1, order: int = 0,
    mode: str = "reflect", cval: float = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> jax.Array:
    """A Gaussian blur along one axis, or with an `order` a derivative of it."""
    return _gaussian("gaussian_filter1d", input, sigma, order, mode, cval, truncate, radius, [axis])


def maximum_filter(
    input: ArrayLike, size: Any = None, footprint: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The maximum of each window."""
    return _rank("maximum_filter", input, -1, size, footprint, mode, cval, origin, axes)


def maximum_filter1d(
    input: ArrayLike, size: int, axis: int = -1,
    mode: str = "reflect", cval: float = 0.0, origin: int = 0,
) -> jax.Array:
    """The maximum of each window along one axis."""
    return _rank("maximum_filter1d", input, -1, size, None, mode, cval, origin, [axis])


def minimum_filter(
    input: ArrayLike, size: Any = None, footprint: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The minimum of each window."""
    return _rank("minimum_filter", input, 0, size, footprint, mode, cval, origin, axes)


def minimum_filter1d(
    input: ArrayLike, size: int, axis: int = -1,
    mode: str = "reflect", cval: float = 0.0, origin: int = 0,
) -> jax.Array:
    """The minimum of each window along one axis."""
    return _rank("minimum_filter1d", input, 0, size, None, mode, cval, origin, [axis])


def median_filter(
    input: ArrayLike, size: Any = None, footprint: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The median of each window. Of an even number of elements, it is the higher one."""
    return _rank("median_filter", input, 50, size, footprint, mode, cval, origin, axes)


def rank_filter(
    input: ArrayLike, rank: int, size: Any = None, footprint: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The element of that rank in each window. 0 is the least, and -1 the greatest."""
    return _rank("rank_filter", input, rank, size, footprint, mode, cval, origin, axes)


def percentile_filter(
    input: ArrayLike, percentile: float, size: Any = None, footprint: Any = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The element of rank `int(count * percentile / 100)` in each window."""
    return _rank("percentile_filter", input, percentile, size, footprint, mode, cval, origin, axes)


def grey_dilation(
    input: ArrayLike, size: Any = None, footprint: Any = None, structure: None = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The maximum over the mirrored footprint."""
    FilterArguments("grey_dilation").refuse_structure(structure)
    return _rank("grey_dilation", input, -1, size, footprint, mode, cval, origin, axes, True)


def grey_erosion(
    input: ArrayLike, size: Any = None, footprint: Any = None, structure: None = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """The minimum over the footprint."""
    FilterArguments("grey_erosion").refuse_structure(structure)
    return _rank("grey_erosion", input, 0, size, footprint, mode, cval, origin, axes)


def grey_opening(
    input: ArrayLike, size: Any = None, footprint: Any = None, structure: None = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """An erosion, and then a dilation."""
    FilterArguments("grey_opening").refuse_structure(structure)
    window = size, footprint, mode, cval, origin, axes
    return _rank("grey_opening", _rank("grey_opening", input, 0, *window), -1, *window, True)


def grey_closing(
    input: ArrayLike, size: Any = None, footprint: Any = None, structure: None = None,
    mode: Any = "reflect", cval: float = 0.0, origin: Any = 0, *, axes: Any = None,
) -> jax.Array:
    """A dilation, and then an erosion."""
    FilterArguments("grey_closing").refuse_structure(structure)
    window = size, footprint, mode, cval, origin, axes
    return _rank("grey_closing", _rank("grey_closing", input, -1, *window, True), 0, *window)


# fmt: on


def _run(
    check: FilterArguments, kind: Any, x: jax.Array, cval: Any, along: Any, **options: Any
) -> jax.Array:
    if x.size == 0 or not along:
        return x
    request = Request(check.function, filters.windows(x, along), check.backend("auto"))
    options |= {"kind": kind, "cval": check.number("cval", cval)}
    return eager.compiled(filters.run, request, **options)(x, None)


def _uniform(
    function: str, input: Any, size: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> jax.Array:
    check = FilterArguments(function)
    x = check.array("input", input)
    dims = check.filtered(axes, x.shape)
    lines = check.lines(x.shape, dims, check.sizes("size", size, len(dims)), mode, origin)
    kept = tuple(line for line in lines if line.size > 1)
    return _run(check, filters.linear, x, cval, kept, lines=kept)


def _gaussian(
    function: str,
    input: Any,
    sigma: Any,
    order: Any,
    mode: Any,
    cval: Any,
    truncate: Any,
    radius: Any,
    axes: Any,
) -> jax.Array:
    check = FilterArguments(function)
    x = check.array("input", input)
    dims = check.filtered(axes, x.shape)
    each = (
        check.per_axis(name, value, len(dims), "one value, or one for each filtered axis")
        for name, value in {"sigma": sigma, "order": order, "radius": radius}.items()
    )
    weights = [_gaussian_taps(check, truncate, *own) for own in zip(*each, strict=True)]
    lines = check.lines(x.shape, dims, [len(own) or 1 for own in weights], mode, 0)
    kept = tuple(
        line._replace(weights=own) for line, own in zip(lines, weights, strict=True) if own
    )
    return _run(check, filters.linear, x, cval, kept, lines=kept)


def _gaussian_taps(
    check: FilterArguments, truncate: Any, sigma: Any, order: Any, radius: Any
) -> tuple[float, ...]:
    """None for an axis that is left alone."""
    width, order, radius = check.gaussian(sigma, order, radius, truncate)
    if width <= 1e-15:
        return ()
    # Each derivative of a Gaussian is a polynomial times it. Taps are mirrored, so x is -position.
    factor = np.polynomial.Polynomial([1.0])
    for _ in range(order):
        factor = factor.deriv() - factor * np.polynomial.Polynomial([0, 1 / (width * width)])
    weights = gaussian_weights(width, 2 * radius + 1) * factor(np.arange(radius, -radius - 1, -1))
    return tuple(weights.tolist())


def _rank(
    function: str,
    input: Any,
    rank: Any,
    size: Any,
    footprint: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    mirrors: bool = False,
) -> jax.Array:
    check = FilterArguments(function)
    x = check.array("input", input, ordered=True)
    dims = check.filtered(axes, x.shape)
    sizes, taps = check.footprint(size, footprint, len(dims))
    count = int(np.prod(sizes, dtype=object) if taps is None else taps.sum())
    is_percentile = function in ("median_filter", "percentile_filter")
    rank = check.percentile(rank, count) if is_percentile else check.rank(rank, count)
    lines = check.lines(x.shape, dims, sizes, mode, origin)
    if mirrors:
        lines = [line._replace(before=line.size - 1 - line.before) for line in lines]
        taps = None if taps is None else np.flip(taps)
    if taps is not None or 0 < rank < count - 1:
        name = "size" if taps is None else "footprint"
        check.check_rankable(name, sizes, filters.windows(x, lines))
    kept = None if taps is None else taps.transpose(np.argsort(dims)).tobytes()
    return _run(check, filters.ranked, x, cval, lines, q=rank / max(count - 1, 1), footprint=kept)
