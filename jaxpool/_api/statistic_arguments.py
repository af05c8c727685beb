"""The arguments of window statistics, as people type them."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._api.arguments import Arguments, is_sequence
from jaxpool._geometry import SIZE_LIMIT, Geometry, Shape, Weights, is_static

WindowWeights: TypeAlias = Sequence[float] | Sequence[Sequence[float] | np.ndarray] | np.ndarray

MAX_TAPS = 2**20  # of a quantile's window, and of one axis's weights


def plain(value: Any) -> Any:
    """`value` with its known arrays as lists, by which a call can be remembered."""
    if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
        return value.tolist()
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


class StatisticArguments(Arguments):
    def static_windows(self, shape: Shape, *windows: Any) -> Geometry:
        """Those of a statistic, which may store its input with all the padding that they reach."""
        geometry = self.windows(shape, *windows)
        if not is_static(*(axis.extent for axis in geometry.axes)):
            self.reject("window_shape", windows[0], "of known sizes, not symbolic ones", TypeError)
        self.check_paddable(windows[2], geometry, shape, geometry.spanned_shape(shape))
        return geometry

    def vectors(self, value: Any, may_be_negative: bool) -> list[np.ndarray]:
        """The vectors of `window_weights`: one for all pooled axes, or one for each."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            accepts = "static, such as a NumPy array (to learn window weights, use a convolution)"
            self.reject("window_weights", value, accepts, TypeError)
        is_nested = is_sequence(value) and len(value) > 0 and is_sequence(value[0])
        accepts = "a vector of real numbers, or one for each pooled axis"
        try:
            vectors = list(map(np.asarray, value if is_nested else [value]))
        except ValueError:
            self.reject("window_weights", value, accepts, TypeError)
        if any(own.ndim != 1 or own.dtype.kind not in "biuf" for own in vectors):
            self.reject("window_weights", value, accepts, TypeError)
        if not all(np.isfinite(own).all() for own in vectors):
            self.reject("window_weights", value, "finite")
        if not may_be_negative and any((own < 0).any() for own in vectors):
            self.reject("window_weights", value, "at least 0; only sum_pool takes negative ones")
        return [own.astype(float) for own in vectors]

    def window_weights(
        self, value: Any, shape: Shape, windows: Sequence[Any], geometry: Geometry, signed: bool
    ) -> Weights:
        """In the geometry's order of axes."""
        if value is None:
            return ()
        dims = self.dims(windows[5], shape, "window_shape", windows[0])
        vectors = self.vectors(value, signed)
        vectors = vectors * len(dims) if len(vectors) == 1 else vectors
        lengths = [geometry.axes[geometry.dims.index(dim)].window for dim in dims]
        if list(map(len, vectors)) != lengths:
            accepts = f"a vector for all pooled axes or for each, as long as the window, {lengths}"
            self.reject("window_weights", value, accepts)
        return tuple(tuple(vectors[i].tolist()) for i in np.argsort(dims))

    def whole(self, weights: Weights, dtype: np.dtype) -> Weights:
        """The same as integers, for a sum in the integer `dtype`."""
        least = 0 if dtype.kind == "u" else 1 - SIZE_LIMIT
        if not all(w.is_integer() and least <= w < SIZE_LIMIT for own in weights for w in own):
            accepts = f"values of {dtype} below 2^31, as this sum is of that dtype"
            accepts += " (or make `inputs` floats)"
            self.reject("window_weights", weights, accepts, TypeError)
        return tuple(tuple(map(int, own)) for own in weights)

    def min_count(
        self, value: Any, taps: Any = math.inf, result: Any = np.float32, has_indices: bool = False
    ) -> int:
        """0 for none."""
        if value is None:
            return 0
        count = self.integer("min_count", self.static("min_count", value), value, 0, "an integer")
        if is_static(taps) and count > taps:
            self.reject("min_count", value, f"at most the {taps} elements of a window")
        if has_indices:
            self.reject("min_count", value, "None with return_indices")
        if not jnp.issubdtype(result, jnp.inexact):
            accepts = f"None for a result of {result}, which has no NaN (or make `inputs` floats)"
            self.reject("min_count", value, accepts, TypeError)
        return count

    def ddof(self, value: Any, window_weights: Any) -> int:
        ddof = self.integer("ddof", self.static("ddof", value), value, 0, "an integer")
        if ddof and window_weights is not None:
            self.reject("ddof", value, "0 with window_weights")
        return ddof

    def check_rankable(self, name: str, value: Any, geometry: Geometry) -> None:
        pixels = math.prod(axis.span for axis in geometry.axes)
        if is_static(pixels) and pixels >= SIZE_LIMIT:
            self.reject("inputs", pixels, "of under 2^31 elements in the padded, pooled axes")
        if geometry.taps > MAX_TAPS:
            self.reject(name, value, "of at most 2^20 elements (for whole axes, use jnp.quantile)")
