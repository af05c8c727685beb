"""Fast, exact pooling for JAX."""

from jaxpool import _onnx, compat, nn  # noqa: F401
from jaxpool._api.adaptive import (
    adaptive_avg_pool,
    adaptive_max_pool,
    global_avg_pool,
    global_max_pool,
)
from jaxpool._api.blur import blur_pool, gaussian_weights
from jaxpool._api.fractional import fractional_max_pool
from jaxpool._api.gem import gem_pool
from jaxpool._api.lp import lp_pool
from jaxpool._api.reduce_window import patch, pool, reduce_window, unpatch
from jaxpool._api.regions import multiscale_roi_align, roi_align, roi_max_pool
from jaxpool._api.sliding import avg_pool, max_pool, min_pool, sum_pool
from jaxpool._api.statistics import median_pool, quantile_pool, std_pool, var_pool
from jaxpool._api.unpool import max_unpool
from jaxpool._explain import explain

__version__ = "0.2.0"

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "blur_pool",
    "compat",
    "explain",
    "fractional_max_pool",
    "gaussian_weights",
    "gem_pool",
    "global_avg_pool",
    "global_max_pool",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "median_pool",
    "min_pool",
    "multiscale_roi_align",
    "nn",
    "patch",
    "pool",
    "quantile_pool",
    "reduce_window",
    "roi_align",
    "roi_max_pool",
    "std_pool",
    "sum_pool",
    "unpatch",
    "var_pool",
]
