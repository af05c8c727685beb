"""`lp_pool` beside PyTorch's and one written with `lax`. Those two overflow where it does not."""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool
from benchmarks import timing
from benchmarks.contenders import Contender
from benchmarks.masks_and_modes import jitted

# Channels-last shape, window, stride.
_POOLS = [
    ((16, 56, 56, 64), 2, 2),
    ((16, 56, 56, 64), 3, 2),
    ((16, 56, 56, 32), 5, 1),
    ((32, 256, 256, 1), 4, 4),
    ((32, 28, 28, 128), 28, 28),
]


def _with_lax(x: jax.Array, window_shape: int, strides: int, p: int) -> jax.Array:
    windows = (1, window_shape, window_shape, 1), (1, strides, strides, 1), "VALID"
    sums = lax.reduce_window(jnp.abs(x.astype(np.float32)) ** p, 0.0, lax.add, *windows)
    return (sums ** (1 / p)).astype(x.dtype)


def _in_torch(backward: bool, x: jax.Array, window_shape: int, strides: int, p: int) -> Contender:
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    tensor = torch.tensor(np.float32(x), dtype=getattr(torch, x.dtype.name), device=device)
    tensor = tensor.movedim(-1, 1).requires_grad_(backward)
    pool = functools.partial(torch.nn.functional.lp_pool2d, tensor, p, window_shape, strides)
    dy = torch.ones_like(pool())

    def start() -> Any:
        y = pool()
        return y, *(torch.autograd.grad(y, tensor, dy) if backward else ())

    def arrays(results: Any) -> list[np.ndarray]:
        return [t.detach().movedim(1, -1).float().cpu().numpy() for t in results]

    return Contender(start, lambda _: device == "cuda" and torch.cuda.synchronize(), arrays)


def _norms(dtype: str) -> Iterator[tuple[str, float]]:
    for (shape, window, stride), p in itertools.product(_POOLS, (2, 3)):
        # PyTorch takes no absolute value.
        x = jax.random.uniform(jax.random.key(0, impl="rbg"), shape, minval=0.01).astype(dtype)
        options: dict[str, Any] = {"window_shape": window, "strides": stride, "p": p}
        for mode, backward in (("forward", False), ("with backward", True)):
            contenders = {
                name: jitted(functools.partial(pool, **options), backward, x)
                for name, pool in (("jaxpool", jaxpool.lp_pool), ("lax", _with_lax))
            }
            if importlib.util.find_spec("torch"):
                contenders["PyTorch"] = _in_torch(backward, x, **options)
            timing.require_agreement(contenders, 1e-5 if dtype == "float32" else 0.1)
            times = timing.race(contenders)
            own = times.pop("jaxpool")
            label = f"L{p} {window}/{stride} of {list(shape)} {mode}"
            yield f"{label}, over the best peer", min(times.values()) / own


SUITES = {"lp_pool": _norms}
