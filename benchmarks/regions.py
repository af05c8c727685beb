"""RoI align on Mask R-CNN's shapes, beside torchvision and a gather in plain JAX."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from benchmarks import timing
from benchmarks.contenders import Contender

_IMAGES, CHANNELS, _BOXES, _SAMPLES = 2, 256, 512, 2
_IMAGE_SIZE = 800, 1216
STRIDES = 4, 8, 16, 32
SIZES = [tuple(size // stride for size in _IMAGE_SIZE) for stride in STRIDES]


def proposals(random: np.random.Generator) -> np.ndarray:
    """Sides from 32 to 700 pixels, evenly in their logarithm, and aspect ratios up to 2."""
    shape = _IMAGES, _BOXES, 1
    side = np.exp(random.uniform(np.log(32), np.log(700), shape))
    extents = np.minimum(side * 2 ** (random.uniform(-0.5, 0.5, shape) * [1, -1]), 790)
    corners = random.uniform(size=extents.shape) * (_IMAGE_SIZE[::-1] - extents)
    return np.concatenate([corners, corners + extents], -1).astype(np.float32)


def places(boxes: Any) -> jax.Array:
    side = jnp.sqrt((boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))
    return jnp.clip(jnp.floor(4 + jnp.log2(side / 224) + 1e-6), 2, 5).astype(int) - 2


def _by_gather(out: int, levels: Sequence[jax.Array], boxes: jax.Array) -> jax.Array:
    """For one image, as detectors in JAX do it: one table of all levels, and four gathers."""
    table = jnp.concatenate([x.reshape(-1, CHANNELS) for x in levels])
    firsts = np.cumsum([0] + [height * width for height, width in SIZES[:-1]])
    place = places(boxes)[:, None]
    first, stride = jnp.array(firsts)[place], jnp.array(STRIDES)[place]
    height, width = jnp.moveaxis(jnp.array(SIZES)[place], -1, 0)
    steps = (jnp.arange(out * _SAMPLES) + 0.5) / (out * _SAMPLES)

    def neighbours(low: jax.Array, high: jax.Array, size: jax.Array) -> list[Any]:
        at = jnp.clip((low[:, None] + steps * (high - low)[:, None]) / stride - 0.5, 0, size - 1)
        pixel = at.astype(int)
        return [(pixel, 1 - (at - pixel)), (jnp.minimum(pixel + 1, size - 1), at - pixel)]

    x1, y1, x2, y2 = boxes.T
    samples = sum(
        table[(first + row * width)[:, :, None] + column[:, None]]
        * (row_weight[:, :, None] * column_weight[:, None])[..., None]
        for row, row_weight in neighbours(y1, y2, height)
        for column, column_weight in neighbours(x1, x2, width)
    )
    means = jnp.reshape(samples, (-1, out, _SAMPLES, out, _SAMPLES, CHANNELS)).mean((2, 4))
    return means.astype(table.dtype)


def _in_jax(
    pool: Callable[..., jax.Array], layout: str, backward: bool, boxes: np.ndarray, *arrays: Any
) -> Contender:
    @jax.jit
    def step(boxes: jax.Array, dy: jax.Array, *levels: jax.Array) -> list[jax.Array]:
        if not backward:
            return [pool(levels, boxes)]
        y, pull_back = jax.vjp(lambda *levels: pool(levels, boxes), *levels)
        return [y, *pull_back(dy)]

    def moved(arrays: Any, source: int, target: int) -> list[Any]:
        return [jnp.moveaxis(x, source, target) if layout == "NCHW" else x for x in arrays]

    start = functools.partial(step, *jax.device_put([boxes, *moved(arrays, -1, -3)]))
    return Contender(start, jax.block_until_ready, lambda results: moved(results, -3, -1))


def _torchvision(out: int, backward: bool, boxes: np.ndarray, *arrays: np.ndarray) -> Contender:
    """Its kernel alone, in NCHW and float32: sorting the boxes by level and back is not timed."""
    import torch
    from torchvision.ops import roi_align

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    dy, *levels = (
        torch.tensor(x.astype(np.float32), device=device).movedim(-1, -3).contiguous()
        for x in arrays
    )
    chosen = torch.tensor(np.array(places(boxes)), device=device)
    owned = [chosen == place for place in range(len(levels))]
    corners = torch.tensor(boxes, device=device)
    lists = [[own[mask] for own, mask in zip(corners, masks, strict=True)] for masks in owned]
    cotangents = [dy[masks] for masks in owned]

    def start() -> Any:
        ys = [
            roi_align(x.requires_grad_(backward), own, out, 1 / stride, _SAMPLES, aligned=True)
            for x, own, stride in zip(levels, lists, STRIDES, strict=True)
        ]
        return ys, torch.autograd.grad(ys, levels, cotangents) if backward else ()

    def merged(results: Any) -> list[np.ndarray]:
        y = torch.empty_like(dy)
        for masks, part in zip(owned, results[0], strict=True):
            y[masks] = part.detach()
        return [t.movedim(-3, -1).cpu().numpy() for t in (y, *results[1])]

    return Contender(start, lambda _: device == "cuda" and torch.cuda.synchronize(), merged)


def _roi_align(out: int, dtype: str) -> Iterator[tuple[str, float]]:
    random = np.random.default_rng(0)
    boxes = proposals(random)
    shapes = [(_IMAGES, *size, CHANNELS) for size in ((_BOXES, out, out), *SIZES)]
    arrays = [
        random.standard_normal(shape, np.float32).astype(jnp.dtype(dtype)) for shape in shapes
    ]
    ours = functools.partial(
        jaxpool.multiscale_roi_align,
        output_shape=out,
        spatial_scales=[1 / stride for stride in STRIDES],
        sampling_ratio=_SAMPLES,
    )
    for mode, backward in (("forward", False), ("with backward", True)):
        operands = backward, boxes, *arrays
        own = {
            "NHWC": _in_jax(ours, "NHWC", *operands),
            "NCHW": _in_jax(functools.partial(ours, axes=(2, 3)), "NCHW", *operands),
        }
        peers = {
            "a gather": _in_jax(jax.vmap(functools.partial(_by_gather, out)), "NHWC", *operands)
        }
        if importlib.util.find_spec("torchvision"):
            peers["torchvision"] = _torchvision(out, *operands)
        else:
            print("Skipping torchvision: it is not installed.")
        timing.require_agreement(own | peers, 1e-4 if dtype == "float32" else 0.02)
        times = timing.race(own | peers, rounds=2)
        print("  ".join(f"{name} {ms:.1f} ms" for name, ms in times.items()), flush=True)
        for layout, peer in itertools.product(own, peers):
            yield f"RoI align {out}x{out} {layout} {mode}, over {peer}", times[peer] / times[layout]


SUITES = {f"roi_align_{out}x{out}": functools.partial(_roi_align, out) for out in (7, 14)}
