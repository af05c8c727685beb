"""Fast, exact pooling for JAX."""

from jaxpool._adaptive import adaptive_avg_pool, adaptive_max_pool, global_avg_pool, global_max_pool
from jaxpool._sliding import avg_pool, max_pool, min_pool, sum_pool
from jaxpool._unpool import max_unpool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "global_avg_pool",
    "global_max_pool",
    "max_pool",
    "max_unpool",
    "min_pool",
    "sum_pool",
]
