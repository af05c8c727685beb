"""How time grows with the window and the array, what a call costs, and a whole training step."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

import jaxpool
from benchmarks import timing
from benchmarks.contenders import Contender, in_jax, jaxpool_pool, lax_pool
from benchmarks.measure import data
from benchmarks.workloads import Row, Workload

Ratios = Iterator[tuple[str, float]]
_ROUNDS = 7


def _contender(
    workload: Workload, layout: str, dtype: str, mode: str, pool: Any = jaxpool_pool
) -> Any:
    row = Row(workload, layout, dtype, mode)
    return in_jax(pool(row), row, *data(row))


def _ratio(a: Contender, b: Contender) -> float:
    times = timing.race({"a": a, "b": b}, _ROUNDS)
    return times["a"] / times["b"]


def _windows(dtype: str) -> Ratios:
    for op in ("max", "avg"):
        for layout in ("NHWC", "NCHW"):
            pools = (Workload("", op, (4, 224, 224, 32), size, 1, size // 2) for size in (63, 7))
            contenders = (_contender(pool, layout, dtype, "backward") for pool in pools)
            yield f"63x63 over 7x7, {op}, {layout}", _ratio(*contenders)


def _sizes(dtype: str) -> Ratios:
    for layout in ("NHWC", "NCHW"):

        def stem(*shape: int, layout: str = layout) -> Contender:
            return _contender(Workload("", "max", shape, 3, 2, 1), layout, dtype, "backward")

        base = stem(32, 112, 112, 64)
        yield f"10x the batch, {layout}", _ratio(stem(320, 112, 112, 64), base)
        yield f"10x the area, {layout}", _ratio(stem(32, 354, 354, 64), base)


def _tiny(dtype: str) -> Ratios:
    for op in ("max", "avg"):
        row = Workload("", op, (1, 8, 8, 4), 2, 2), "NHWC", dtype, "forward"
        yield f"Tiny {op} call over `lax`", _ratio(_contender(*row), _contender(*row, lax_pool))


def _flax_max_pool(x: jax.Array, window: int, stride: int, padding: int) -> jax.Array:
    pool = lax_pool(Row(Workload("", "max", x.shape, window, stride, padding), "NHWC", "", ""))
    assert pool
    return pool(x)


def _conv(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    numbers = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=numbers)


def _cifar_cnn(max_pool: Callable[..., Any], kernels: list[jax.Array], x: jax.Array) -> jax.Array:
    for kernel in kernels:
        x = max_pool(jax.nn.relu(_conv(x, kernel)), 2, 2, 0)
    return x


def _resnet18(max_pool: Callable[..., Any], kernels: list[jax.Array], x: jax.Array) -> jax.Array:
    """Without its normalisation and the projections on its shortcuts."""
    x = max_pool(jax.nn.relu(_conv(x, kernels[0], 2)), 3, 2, 1)
    for first, second in zip(kernels[1::2], kernels[2::2], strict=True):
        widens = first.shape[2] != first.shape[3]
        y = _conv(jax.nn.relu(_conv(x, first, 1 + widens)), second)
        x = jax.nn.relu(y if widens else x + y)
    return x


def _training(dtype: str) -> Ratios:
    if jax.default_backend() == "gpu":
        name, model, shape = "ResNet-18", _resnet18, (128, 224, 224, 3)
        widths, sizes = [3, 64, *(w for w in (64, 128, 256, 512) for _ in range(4))], [7] + [3] * 16
    else:
        name, model, shape = "CIFAR CNN", _cifar_cnn, (128, 32, 32, 3)
        widths, sizes = [3, 64, 64, 128], [3] * 3
    key = jax.random.key(0)
    kernels = [
        jax.nn.initializers.he_normal()(key, (size, size, *widths[i : i + 2]), dtype)
        for i, size in enumerate(sizes)
    ]
    arguments = kernels, jax.random.normal(key, shape, dtype)

    def compile_step(max_pool: Callable[..., Any]) -> Any:
        def step(kernels: list[jax.Array], x: jax.Array) -> Any:
            gradients = jax.grad(lambda k: jnp.mean(model(max_pool, k, x) ** 2))(kernels)
            return jax.tree.map(lambda k, g: k - 0.01 * g, kernels, gradients)

        return jax.jit(step).lower(*arguments).compile()

    steps = compile_step(_flax_max_pool), compile_step(jaxpool.max_pool)
    contenders = (Contender(functools.partial(s, *arguments), jax.block_until_ready) for s in steps)
    yield f"{name} step, `lax`'s time over jaxpool's", _ratio(*contenders)
    theirs, ours = (step.memory_analysis().temp_size_in_bytes for step in steps)
    yield f"{name} step, `lax`'s temporary memory over jaxpool's", theirs / ours


SUITES: dict[str, Callable[[str], Ratios]] = {
    "scaling_windows": _windows,
    "scaling_sizes": _sizes,
    "tiny_call": _tiny,
    "training_step": _training,
}
