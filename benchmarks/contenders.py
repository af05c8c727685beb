"""Each library's way to compute a row, as its own users would write it.

A builder takes the row, its input and its cotangent, and returns None if it cannot run the row.
"""

import functools
import importlib.util
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool
from benchmarks.workloads import Row
from jaxpool._core.windows import cudnn_primitives
from jaxpool._geometry import Geometry

Pool = Callable[[jax.Array], jax.Array]
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Contender(NamedTuple):
    start: Callable[[], Any]
    wait: Callable[[Any], Any] = lambda results: results
    # The result, and in a backward row the gradient, laid out as the row says.
    arrays: Callable[[Any], list[Any]] = list


def jaxpool_pool(row: Row, backend: str = "auto") -> Pool:
    w = row.workload
    options: dict[str, Any] = {"axes": row.axes, "backend": backend}
    windows = w.window, w.stride, w.padding
    if w.bins:
        adaptive = jaxpool.adaptive_max_pool if w.op == "max" else jaxpool.adaptive_avg_pool
        return lambda x: adaptive(x, w.bins, **options)
    if w.op == "avg":
        return lambda x: jaxpool.avg_pool(x, *windows, w.count_include_pad, **options)
    if w.op == "max":
        return lambda x: jaxpool.max_pool(x, *windows, **options)
    return lambda x: jaxpool.max_unpool(
        *jaxpool.max_pool(x, *windows, return_indices=True, **options), w.shape[1:-1], **options
    )


def lax_pool(row: Row) -> Pool | None:
    """As Flax calls `lax.reduce_window`; `jnp` for global pooling."""
    w = row.workload
    if w.bins == 1:
        return lambda x: (jnp.max if w.op == "max" else jnp.mean)(x, row.axes, keepdims=True)
    if w.bins or w.op == "unpool":
        return None

    def spread(pooled: Any, other: Any) -> list[Any]:
        return [pooled if dim in row.axes else other for dim in range(w.rank + 2)]

    windows = spread(w.window, 1), spread(w.stride, 1), spread((w.padding,) * 2, (0, 0))
    if w.op == "max":
        return lambda x: lax.reduce_window(x, -math.inf, lax.max, *windows)

    def average(x: jax.Array) -> jax.Array:
        count: Any = w.window**w.rank
        if not w.count_include_pad:
            ones = jnp.ones([n if dim in row.axes else 1 for dim, n in enumerate(x.shape)], x.dtype)
            count = lax.reduce_window(ones, 0.0, lax.add, *windows)
        return lax.reduce_window(x, 0.0, lax.add, *windows) / count

    return average


def in_jax(pool: Pool | None, row: Row, x: np.ndarray, dy: np.ndarray) -> Contender | None:
    if pool is None:
        return None

    @jax.jit
    def step(x: jax.Array, dy: jax.Array) -> tuple[jax.Array, ...]:
        if row.mode == "forward":
            return (pool(x),)
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(dy)

    return Contender(functools.partial(step, *jax.device_put((x, dy))), jax.block_until_ready)


def _cudnn(row: Row, x: np.ndarray, dy: np.ndarray) -> Contender | None:
    w = row.workload
    if w.op == "unpool" or w.bins > 1:
        return None
    if w.op == "avg":
        return in_jax(jaxpool_pool(row, "cudnn"), row, x, dy)
    # The backend also searches the maxima for windows of -inf, which is not cuDNN's time.
    geometry = Geometry(row.axes, w.axes)
    return in_jax(lambda x: cudnn_primitives.uncorrected_maxima(x, geometry), row, x, dy)


def _torch_pool(row: Row, rank: int) -> Callable[[Any], Any]:
    """With `rank` above the workload's, the leading pooled axis is a dummy."""
    from torch.nn import functional

    w = row.workload

    def sizes(size: int, dummy: int) -> list[int]:
        return [dummy] * (rank - w.rank) + [size] * w.rank

    def named(name: str) -> Any:
        return getattr(functional, f"{name}{rank}d")

    windows = sizes(w.window, 1), sizes(w.stride, 1), sizes(w.padding, 0)
    if w.bins:
        adaptive, bins = named(f"adaptive_{w.op}_pool"), sizes(w.bins, 1)
        return lambda x: adaptive(x, bins)
    average, maximum, unpool = map(named, ("avg_pool", "max_pool", "max_unpool"))
    if w.op == "avg":
        return lambda x: average(x, *windows, count_include_pad=w.count_include_pad)
    if w.op == "max":
        return lambda x: maximum(x, *windows)
    return lambda x: unpool(*maximum(x, *windows, return_indices=True), *windows)


def pytorch(
    row: Row,
    x: np.ndarray,
    dy: np.ndarray,
    is_compiled: bool = False,
    before: Callable[[Any], Any] = lambda x: x,
) -> Contender:
    import torch

    on_gpu = jax.default_backend() == "gpu"
    channels_last = row.layout == "NHWC"
    lifted = channels_last and row.workload.rank == 1  # there is no 1-D channels-last kernel

    def tensor(array: np.ndarray) -> Any:
        t = torch.from_dlpack(jnp.asarray(array)).clone()
        t = t.unsqueeze(1) if lifted else t
        return t.movedim(-1, 1) if channels_last else t

    def arrays(results: Any) -> list[Any]:
        moved = (t.movedim(1, -1) if channels_last else t for t in results)
        tensors = [(t.squeeze(1) if lifted else t).detach().contiguous() for t in moved]
        return list(map(jnp.from_dlpack, tensors))

    alone = _torch_pool(row, row.workload.rank + lifted)

    def pool(x: Any) -> Any:
        return alone(before(x))

    if is_compiled:
        torch.compiler.reset()  # or, after a few rows, it would stop compiling and run eagerly
        pool = torch.compile(pool, fullgraph=True, dynamic=False)
    inputs, cotangent = tensor(x).requires_grad_(row.mode == "backward"), tensor(dy)

    def start() -> Any:
        y = pool(inputs)
        return (y, *torch.autograd.grad(y, inputs, cotangent)) if row.mode == "backward" else (y,)

    return Contender(start, lambda _: on_gpu and torch.cuda.synchronize(), arrays)


def compiles_on_cpu(row: Row) -> bool:
    """Each row takes seconds to compile. So only the commonest ones do."""
    return row.dtype == "float32" and row.workload.bins <= 1 and row.workload.op != "unpool"


def _inductor(row: Row, x: np.ndarray, dy: np.ndarray) -> Contender | None:
    return pytorch(row, x, dy, is_compiled=True) if compiles_on_cpu(row) else None


def _is_inference(row: Row) -> bool:
    plain = row.workload.op != "unpool" and not row.workload.bins
    return plain and row[1:] == ("NCHW", "float32", "forward")


def _onednn(row: Row, x: np.ndarray, _: np.ndarray) -> Contender | None:
    """In oneDNN's own blocked layout, which a convolution by the identity leaves the input in."""
    import torch

    rank, channels = row.workload.rank, row.shape[1]
    if not _is_inference(row) or rank == 1 or channels % 16:
        return None
    identity = torch.eye(channels).reshape(channels, channels, *[1] * rank)
    blocked = getattr(torch, f"conv{rank}d")(torch.tensor(x).to_mkldnn(), identity)
    pool = _torch_pool(row, rank)
    return Contender(lambda: pool(blocked), arrays=lambda y: [y.to_dense().numpy()])


def _onnx_runtime(row: Row, x: np.ndarray, _: np.ndarray) -> Contender | None:
    import onnxruntime
    from onnx import TensorProto, helper

    w = row.workload
    if not _is_inference(row):
        return None
    node = helper.make_node(
        "MaxPool" if w.op == "max" else "AveragePool",
        ["x"],
        ["y"],
        kernel_shape=[w.window] * w.rank,
        strides=[w.stride] * w.rank,
        pads=[w.padding] * 2 * w.rank,
        **({} if w.op == "max" else {"count_include_pad": int(w.count_include_pad)}),
    )
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", x.shape), ("y", None))
    )
    model = helper.make_model_gen_version(
        helper.make_graph([node], "pool", *ends), opset_imports=[helper.make_opsetid("", 18)]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # spare the next contender
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Contender(lambda: session.run(None, {"x": x}))


Builder = Callable[[Row, np.ndarray, np.ndarray], Contender | None]
BLOCKED = "oneDNN blocked"  # another layout, so it is shown but is no peer

# Name, builder, the devices that it runs on, and the packages that it needs.
_CONTENDERS: list[tuple[str, Builder, str, str]] = [
    ("jaxpool", lambda row, *arrays: in_jax(jaxpool_pool(row), row, *arrays), "cpu gpu", ""),
    ("lax", lambda row, *arrays: in_jax(lax_pool(row), row, *arrays), "cpu gpu", ""),
    ("PyTorch", pytorch, "cpu gpu", "torch"),
    ("torch.compile", _inductor, "cpu", "torch"),
    ("torch.compile", functools.partial(pytorch, is_compiled=True), "gpu", "torch triton"),
    ("cuDNN", _cudnn, "gpu", ""),
    ("ONNX Runtime", _onnx_runtime, "cpu", "onnx onnxruntime"),
    (BLOCKED, _onednn, "cpu", "torch"),
]


def installed() -> dict[str, Builder]:
    builders = {}
    for name, builder, devices, packages in _CONTENDERS:
        if jax.default_backend() not in devices:
            continue
        if all(map(importlib.util.find_spec, packages.split())):
            builders[name] = builder
        else:
            print(f"Skipping {name}: it needs `pip install {packages}`.")
    return builders
