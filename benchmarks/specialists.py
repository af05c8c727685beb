"""jaxpool beside libraries that are built for one kind of pooling, on their own users' shapes."""

import functools
import importlib.util
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import timing
from benchmarks.contenders import THREADS, Contender
from benchmarks.scaling import Ratios

_HD, _HD_RGB = (1080, 1920), (1080, 1920, 3)


class Match(NamedTuple):
    """One task, as jaxpool and as the specialist do it. `theirs` prepares a call for an input."""

    name: str
    package: str
    shape: tuple[int, ...]
    dtype: str
    ours: Callable[[jax.Array], jax.Array]
    theirs: Callable[[np.ndarray], Callable[[], np.ndarray]]
    compared: Any = ...  # the part of their result that jaxpool computes too

    @property
    def label(self) -> str:
        return f"{self.name} {self.dtype}{list(self.shape)}"


def _opencv() -> Any:
    import cv2

    cv2.setNumThreads(THREADS)
    return cv2


def _dilate(shape: tuple[int, ...], dtype: str, size: int) -> Match:
    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        return functools.partial(_opencv().dilate, x, np.ones((size, size), np.uint8))

    def ours(x: jax.Array) -> jax.Array:
        return jaxpool.max_pool(x, (size, size), 1, "SAME", axes=(0, 1))

    return Match(f"OpenCV dilate {size}x{size}", "cv2", shape, dtype, ours, theirs)


def _rounded_like(x: jax.Array, means: jax.Array) -> jax.Array:
    """OpenCV's means of bytes are bytes."""
    return means if means.dtype == x.dtype else jnp.rint(means).astype(x.dtype)


def _blur(shape: tuple[int, ...], dtype: str, size: int) -> Match:
    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        cv2 = _opencv()
        return functools.partial(cv2.blur, x, (size, size), borderType=cv2.BORDER_CONSTANT)

    def ours(x: jax.Array) -> jax.Array:
        return _rounded_like(x, jaxpool.avg_pool(x, (size, size), 1, "SAME", axes=(0, 1)))

    return Match(f"OpenCV blur {size}x{size}", "cv2", shape, dtype, ours, theirs)


def _box_means(shape: tuple[int, ...], size: int) -> Match:
    """The same from bytes to float32, which is what `avg_pool` returns for them."""

    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        cv2 = _opencv()
        window, border = (size, size), cv2.BORDER_CONSTANT
        return functools.partial(cv2.boxFilter, x, cv2.CV_32F, window, borderType=border)

    def ours(x: jax.Array) -> jax.Array:
        return jaxpool.avg_pool(x, (size, size), 1, "SAME", axes=(0, 1))

    return Match(f"OpenCV boxFilter {size}x{size} to float32", "cv2", shape, "uint8", ours, theirs)


def _resize(shape: tuple[int, ...], dtype: str, factor: int) -> Match:
    height, width = shape[0] // factor, shape[1] // factor

    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        cv2 = _opencv()
        return functools.partial(cv2.resize, x, (width, height), interpolation=cv2.INTER_AREA)

    def ours(x: jax.Array) -> jax.Array:
        return _rounded_like(x, jaxpool.adaptive_avg_pool(x, (height, width), axes=(0, 1)))

    return Match(f"OpenCV area resize 1/{factor}", "cv2", shape, dtype, ours, theirs)


def _moving(reduction: str, shape: tuple[int, ...], window: int) -> Match:
    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        import bottleneck

        return functools.partial(getattr(bottleneck, f"move_{reduction}"), x, window)

    pool = jaxpool.max_pool if reduction == "max" else jaxpool.avg_pool
    ours = functools.partial(pool, window_shape=window, axes=-1)
    name = f"Bottleneck move_{reduction} {window}"
    return Match(name, "bottleneck", shape, "float32", ours, theirs, np.s_[..., window - 1 :])


def _openvino(reduction: str, shape: tuple[int, ...], window: int, stride: int, pad: int) -> Match:
    def theirs(x: np.ndarray) -> Callable[[], np.ndarray]:
        import openvino
        from openvino import opset13 as ops

        source = ops.parameter(x.shape, np.float32)
        common = {"pads_begin": [pad] * 2, "pads_end": [pad] * 2, "kernel_shape": [window] * 2}
        if reduction == "max":
            node = ops.max_pool(source, [stride] * 2, [1, 1], **common)
        else:
            node = ops.avg_pool(source, [stride] * 2, exclude_pad=False, **common)
        options = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
        model = openvino.Model([node.output(0)], [source])
        request = openvino.Core().compile_model(model, "CPU", options).create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]

    def ours(x: jax.Array) -> jax.Array:
        pool: Any = jaxpool.max_pool if reduction == "max" else jaxpool.avg_pool
        return pool(x, (window, window), stride, pad, axes=(2, 3))

    name = f"OpenVINO {reduction} {window}x{window}/{stride}"
    return Match(name, "openvino", shape, "float32", ours, theirs)


MATCHES = (
    *(_dilate(_HD, "uint8", size) for size in (3, 7, 15)),
    _dilate(_HD_RGB, "uint8", 5),
    _dilate(_HD, "float32", 7),
    _dilate(_HD_RGB, "float32", 15),
    _blur(_HD, "float32", 5),
    _blur(_HD, "float32", 51),
    _blur(_HD_RGB, "float32", 15),
    _blur(_HD_RGB, "uint8", 5),
    _box_means(_HD_RGB, 5),
    _resize(_HD_RGB, "float32", 2),
    _resize(_HD_RGB, "uint8", 4),
    _moving("max", (10**6,), 1000),
    _moving("max", (500, 5000), 30),
    _moving("mean", (10**6,), 1000),
    _moving("mean", (500, 5000), 30),
    _openvino("max", (1, 64, 112, 112), 3, 2, 1),
    _openvino("max", (1, 256, 20, 20), 5, 1, 2),
    _openvino("avg", (1, 128, 56, 56), 2, 2, 0),
)


def contenders(match: Match) -> dict[str, Contender]:
    x = np.random.default_rng(0).uniform(0, 255, match.shape).astype(match.dtype)
    ours = functools.partial(jax.jit(match.ours), jax.device_put(x))
    both = {
        "jaxpool": Contender(ours, jax.block_until_ready, lambda y: [y]),
        "theirs": Contender(match.theirs(x), arrays=lambda y: [y[match.compared]]),
    }
    # Bottleneck's running sums drift, and OpenCV rounds bytes in its own way.
    timing.require_agreement(both, 5e-3 if match.dtype == "uint8" else 1e-3)
    return both


def _specialists(dtype: str) -> Ratios:
    # The matches have dtypes of their own, so once is enough.
    if dtype != "float32" or jax.default_backend() != "cpu":
        return
    speedups = []
    for match in MATCHES:
        if not importlib.util.find_spec(match.package):
            print(f"Skipping {match.label}: it needs the module {match.package}.")
            continue
        both = contenders(match)
        times = timing.race(both)
        speedups.append(times["theirs"] / times["jaxpool"])
        yield f"{match.label}: its time over jaxpool's", speedups[-1]
    if speedups:
        yield f"Mean over {len(speedups)} specialists' rows", statistics.geometric_mean(speedups)


SUITES = {"specialists": _specialists}
