"""A call for each family of kernels, and for cuDNN, in each layout and dtype."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from jaxpool._backends.choose import Backend
from jaxpool._check.check import LAYOUTS, Check, Outcome, require_same, whole_numbers

DTYPES = "float32", "bfloat16", "float16"
BOXES = np.array([[0, 0, 15, 11], [1, 2, 5, 4], [-3, 4, 4, 20]], np.float32)

Pool = Callable[..., jax.Array]  # of `x`, `axes` and `backend`


class Case(NamedTuple):
    shape: tuple[int, ...]  # channels last
    pool: Pool
    roundings: int = 1  # how often a result or a gradient may be rounded to its dtype


def _with(pool: Callable[..., Any], *arguments: Any, **named: Any) -> Pool:
    return lambda x, **where: pool(x, *arguments, **named, **where)


def _on_boxes(pool: Callable[..., Any], **named: Any) -> Pool:
    return lambda x, **where: pool(x, np.stack([BOXES] * len(x)), 4, **named, **where)


def _unpooled(x: jax.Array, axes: tuple[int, ...], backend: Backend) -> jax.Array:
    found = jaxpool.max_pool(x, 3, 2, 1, return_indices=True, axes=axes, backend=backend)
    return jaxpool.max_unpool(*found, [x.shape[axis] for axis in axes], axes=axes, backend=backend)


def _tangent(x: jax.Array, **where: Any) -> jax.Array:
    return jax.jvp(lambda x: jaxpool.max_pool(x, 3, 2, 1, **where), (x,), (x + 1,))[1]


def _masked(x: jax.Array, **where: Any) -> jax.Array:
    return jaxpool.max_pool(x, 3, 2, 1, where=x != 7, activation="relu", **where)


_IMAGES, _PLANE = (2, 16, 16, 16), (1, 1500, 1500, 1)

# tests/project/test_check.py holds these to every family that the CUDA planner has.
NATIVE = {
    "max 2x2/2": Case(_IMAGES, _with(jaxpool.max_pool, 2, 2)),
    "max 3x3/2": Case(_IMAGES, _with(jaxpool.max_pool, 3, 2, 1)),
    "avg 3x3/1": Case((2, 14, 14, 16), _with(jaxpool.avg_pool, 3, 1, 1, False)),
    "min 7x7/1": Case(_IMAGES, _with(jaxpool.min_pool, 7, 1, 3)),
    "avg 7x7/1": Case(_IMAGES, _with(jaxpool.avg_pool, 7, 1, 3)),
    "max 5x5/1, one plane": Case(_PLANE, _with(jaxpool.max_pool, 5, 1, 2)),
    "max 3x4/3, many images": Case((256, 17, 17, 32), _with(jaxpool.max_pool, (3, 4), 3)),
    "avg 4x4/4": Case(_IMAGES, _with(jaxpool.avg_pool, 4, 4)),
    "max 3x3 dilated": Case(_IMAGES, _with(jaxpool.max_pool, 3, 1, 2, dilation=2)),
    "avg 1x300/2": Case((1, 2, 700, 2), _with(jaxpool.avg_pool, (1, 300), (1, 2))),
    "max 3x3/2^30": Case(_IMAGES, _with(jaxpool.max_pool, 3, 2**30)),
    "adaptive avg": Case((2, 13, 13, 16), _with(jaxpool.adaptive_avg_pool, 7)),
    "global avg": Case((4, 7, 7, 64), _with(jaxpool.global_avg_pool, keepdims=True)),
    "global max, giant": Case((1, 260, 260, 2), _with(jaxpool.global_max_pool, keepdims=True)),
    "tangent": Case(_IMAGES, _tangent),
    "unpool": Case(_IMAGES, _unpooled),
    "masked max": Case(_IMAGES, _masked),
    "reflected avg": Case(_IMAGES, _with(jaxpool.avg_pool, 3, 1, "REFLECT"), roundings=3),
    "lp 2x2/2": Case(_IMAGES, _with(jaxpool.lp_pool, 2, 2), roundings=3),
    "RoI align": Case(_IMAGES, _on_boxes(jaxpool.roi_align, sampling_ratio=2)),
    "RoI max": Case(_IMAGES, _on_boxes(jaxpool.roi_max_pool)),
}

# cuDNN may round a gradient once for each of the windows that hold an element.
CUDNN = {
    "max 3x3/2": Case(_IMAGES, _with(jaxpool.max_pool, 3, 2, 1), roundings=4),
    "avg 3x3/1": Case(_IMAGES, _with(jaxpool.avg_pool, 3, 1, 1, False), roundings=9),
    "global avg": Case((4, 7, 7, 64), _with(jaxpool.global_avg_pool, keepdims=True), roundings=2),
}


def _input(shape: tuple[int, ...], has_ties: bool) -> np.ndarray:
    if has_ties:
        return whole_numbers(shape)
    batch, height, width, channels = shape
    order = np.random.default_rng(0).random((batch, height * width, channels)).argsort(1)
    return order.reshape(shape).astype(np.float32)  # up to 255, which bfloat16 still holds


def passes(pool: Pool, x: jax.Array, dy: jax.Array, **where: Any) -> dict[str, jax.Array]:
    """A pool alone has other kernels than one that is differentiated."""
    y, pull_back = jax.vjp(lambda x: pool(x, **where), x)
    return {"result": pool(x, **where), "result in training": y, "gradient": pull_back(dy)[0]}


@functools.lru_cache(maxsize=1)
def _reference(case: Case, has_ties: bool) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The inputs are exact in every dtype, so one run of the XLA path serves all variants."""
    where: dict[str, Any] = {"axes": LAYOUTS["NHWC"], "backend": "xla"}
    x = _input(case.shape, has_ties)
    dy = whole_numbers(jax.eval_shape(functools.partial(case.pool, **where), x).shape, seed=1)
    return x, dy, jax.device_get(jax.jit(functools.partial(passes, case.pool, **where))(x, dy))


def _compare(case: Case, backend: Backend, layout: str, dtype: str, _: Outcome) -> None:
    # cuDNN settles ties in its own way.
    x, dy, expected = _reference(case, has_ties=backend == "native")

    def laid_out(array: np.ndarray) -> np.ndarray:
        return array if layout == "NHWC" else np.moveaxis(array, -1, -3)

    run = jax.jit(functools.partial(passes, case.pool, axes=LAYOUTS[layout], backend=backend))
    found = run(*(laid_out(array).astype(jnp.dtype(dtype)) for array in (x, dy)))
    require_same(found, jax.tree.map(laid_out, expected), case.roundings)


def checks(backend: Backend) -> Iterator[Check]:
    section, cases = ("kernels", NATIVE) if backend == "native" else ("cuDNN", CUDNN)
    for (name, case), layout, dtype in itertools.product(cases.items(), LAYOUTS, DTYPES):
        compare = functools.partial(_compare, case, backend, layout, dtype)
        yield Check(section, name, f"{layout} {dtype}", compare)
