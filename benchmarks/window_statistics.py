"""Blurs, medians and rolling statistics, beside OpenCV, SciPy, Bottleneck and dm_pix.

    python -m benchmarks.window_statistics [PATTERN]

prints the times of the rows that match, in milliseconds.
"""

import functools
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import timing
from benchmarks.contenders import THREADS, Contender
from benchmarks.scaling import Ratios
from jaxpool.compat import ndimage

Function = Callable[[Any], Any]


class Row(NamedTuple):
    """One task. `theirs` takes the peer's module and the input. A peer in JAX is jitted too."""

    name: str
    peer: str
    shape: tuple[int, ...]
    dtype: str
    ours: Function
    theirs: Callable[[Any, Any], Any]
    missing: float = 0  # the share of NaN in the input

    @property
    def label(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"


def _gaussian(shape: tuple[int, ...], taps: int) -> Row:
    sigma = taps / 7
    weights = jaxpool.gaussian_weights(sigma, taps)
    return Row(
        f"Gaussian {taps}x{taps}",
        "cv2",
        shape,
        "float32",
        lambda x: jaxpool.avg_pool(x, taps, 1, "REFLECT", axes=(0, 1), window_weights=weights),
        lambda cv2, x: cv2.GaussianBlur(x, (taps, taps), sigma),
    )


def _two_averages(_: Any, x: jax.Array) -> jax.Array:
    return jaxpool.avg_pool(jaxpool.avg_pool(x, 2, 1, 1, padding_mode="reflect"), 2, 2)


def ssim(x: jax.Array, y: jax.Array) -> jax.Array:
    """The standard one: an 11x11 Gaussian window with a sigma of 1.5, on values from 0 to 1."""
    weights = jaxpool.gaussian_weights(1.5, 11)
    mean = functools.partial(jaxpool.avg_pool, window_shape=11, window_weights=weights)
    mx, my = mean(x), mean(y)
    product, squares = mx * my, mx * mx + my * my
    covariance, variances = mean(x * y) - product, mean(x * x + y * y) - squares
    similarity = (2 * product + 1e-4) * (2 * covariance + 9e-4)
    return (similarity / ((squares + 1e-4) * (variances + 9e-4))).mean((1, 2, 3))


def _ssim(shape: tuple[int, ...]) -> Row:
    other = np.random.default_rng(1).random(shape, np.float32)
    return Row(
        "SSIM",
        "dm_pix",
        shape,
        "float32",
        lambda x: ssim(x / 255, other),
        lambda dm_pix, x: dm_pix.ssim(x / 255, other),
    )


def _small_median(dtype: str, size: int) -> Row:
    ours = functools.partial(ndimage.median_filter, size=size, mode="nearest")
    name = f"Median {size}x{size}"
    return Row(name, "cv2", (1024, 1024), dtype, ours, lambda cv2, x: cv2.medianBlur(x, size))


def _large_median(size: int) -> Row:
    ours = functools.partial(ndimage.median_filter, size=size)
    name, peer = f"Median {size}x{size}", "scipy.ndimage"
    return Row(name, peer, (256, 256), "float32", ours, lambda nd, x: nd.median_filter(x, size))


def _rolling(statistic: str, shape: tuple[int, ...], window: int) -> Row:
    pool = getattr(jaxpool, statistic.replace("mean", "avg") + "_pool")
    least = window // 2
    return Row(
        f"Rolling {statistic} {window}",
        "bottleneck",
        shape,
        "float32",
        lambda x: pool(x, window, 1, "CAUSAL", axes=-1, where=~jnp.isnan(x), min_count=least),
        lambda bn, x: getattr(bn, f"move_{statistic}")(x, window, least),
        missing=0.01,
    )


ROWS = (
    *(_gaussian(shape, n) for shape in [(1024, 1024), (1024, 1024, 3)] for n in (5, 11, 31)),
    Row("blur_pool", "jaxpool", (8, 56, 56, 64), "float32", jaxpool.blur_pool, _two_averages),
    _ssim((4, 256, 256, 3)),
    *(_small_median(dtype, size) for dtype in ("uint8", "float32") for size in (3, 5)),
    *map(_large_median, (7, 11, 21)),
    *(
        _rolling(statistic, shape, window)
        for statistic in ("median", "std", "mean")
        for shape, window in [((10**6,), 1000), ((10**6,), 50), ((4000, 250), 20)]
    ),
)


def _with_gradient(function: Function) -> Function:
    def both(x: jax.Array) -> Any:
        y, pull_back = jax.vjp(function, x)
        return y, *pull_back(y)

    return both


def _in_jax(function: Function, x: np.ndarray) -> Contender:
    start = functools.partial(jax.jit(function), jax.device_put(x))
    return Contender(start, jax.block_until_ready, _arrays)


def _arrays(results: Any) -> list[np.ndarray]:
    return [np.nan_to_num(y, nan=-1) for y in jax.tree.leaves(results)]


def times(row: Row) -> dict[str, float]:
    """Of "jaxpool" and "theirs", and where there is one, of each "with gradient"."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 255, row.shape).astype(row.dtype)
    if row.missing:
        x[rng.random(row.shape) < row.missing] = np.nan
    theirs = functools.partial(row.theirs, peer := importlib.import_module(row.peer))
    if row.peer == "cv2":
        peer.setNumThreads(THREADS)
    is_jax = row.peer in ("jaxpool", "dm_pix")

    forward = {"jaxpool": _in_jax(row.ours, x)}
    forward["theirs"] = (
        _in_jax(theirs, x) if is_jax else Contender(lambda: theirs(x), arrays=_arrays)
    )
    functions = {"jaxpool": row.ours} | ({"theirs": theirs} if is_jax else {})
    backward = {
        f"{name} with gradient": _in_jax(_with_gradient(function), x)
        for name, function in functions.items()
        if row.dtype == "float32"
    }
    for contenders in filter(None, (forward, backward)):
        timing.require_agreement(contenders, 1e-3)  # Bottleneck's running sums drift
    return timing.race(forward | backward)


def _installed(pattern: str = "") -> Iterator[Row]:
    for row in ROWS:
        if not importlib.util.find_spec(row.peer.partition(".")[0]):
            print(f"Skipping {row.label}: it needs the module {row.peer}.")
        elif re.search(pattern, row.label):
            yield row


def _ratios(ms: dict[str, float]) -> Iterator[tuple[str, float]]:
    for name, over, under in (
        ("the peer's time over jaxpool's", "theirs", "jaxpool"),
        ("the same with gradients", "theirs with gradient", "jaxpool with gradient"),
        ("the share of its speed left with a gradient", "jaxpool", "jaxpool with gradient"),
    ):
        if over in ms and under in ms:
            yield name, ms[over] / ms[under]


def _window_statistics(dtype: str) -> Ratios:
    # The rows have dtypes of their own, so once is enough.
    if dtype == "float32" and jax.default_backend() == "cpu":
        for row in _installed():
            yield from ((f"{row.label}: {name}", ratio) for name, ratio in _ratios(times(row)))


SUITES = {"window_statistics": _window_statistics}

if __name__ == "__main__":
    for row in _installed(*sys.argv[1:]):
        ms = times(row)
        ratios = "  ".join(f"{ratio:.2f}x" for _, ratio in _ratios(ms))
        print(f"{row.label:42}", *(f"{time:8.3f}" for time in ms.values()), " ", ratios, flush=True)
