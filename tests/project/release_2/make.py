"""Wrote `module.bin` and its arrays, with the second release (commit 8bce97d) on JAX 0.10.2.

They stand for what users have stored, so they are never written again.
"""

import functools
import pathlib

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from jaxpool._backends import extension

HERE = pathlib.Path(__file__).parent
BOXES = np.float32([[[0, 0, 4, 5], [1, 2, 3, 3]]] * 2)


def native(name, *arguments, **options):
    pool = functools.partial(getattr(jaxpool, name), backend="native", **options)
    return lambda x: pool(x, *arguments)


def unpooled(x):
    values, indices = native("max_pool", 3, 2, 1, return_indices=True)(x)
    return native("max_unpool", indices, 7)(values)


def program(x, pixels):
    """`x` is [2, 7, 7, 9], and `pixels` are bytes, enough of them for the kernels to widen."""
    shared, own, planar = x[..., :1] > -4, x > -4, x[:, :1] > -4
    modes = {"padding_mode": ("reflect", "wrap")}
    pools = [
        unpooled,
        native("max_pool", 2),
        native("avg_pool", 3, 1, 1, False),
        native("max_pool", 3, 2, 1, where=shared),
        native("min_pool", 3, 2, 1, where=own, activation="relu", **modes),
        native("max_pool", 2, 1, 1, where=planar, axes=(2, 3), padding_mode="edge"),
        native("sum_pool", 3, 2, 2, padding_mode="symmetric"),
        native("sum_pool", 2, 2, where=own),
        native("avg_pool", 3, 1, 1, False, where=shared, **modes),
        native("avg_pool", 3, 2, 1, where=planar, axes=(2, 3)),
        native("adaptive_avg_pool", 3, where=own),
        native("global_avg_pool", where=shared),
        native("lp_pool", 3, 2, 1),
        native("lp_pool", 2, 2, p=3.5, axes=(2, 3)),
        native("roi_align", BOXES, 2),
        native("roi_max_pool", BOXES, 2),
    ]
    results = []
    for pool in pools:
        y, pull_back = jax.vjp(pool, x)
        results += [pool(x), y, *pull_back(y)]
    for pool in (unpooled, pools[-1]):
        results.append(jax.jvp(pool, (x,), (x[::-1],))[1])
    for pool in (pools[4], pools[8], pools[12]):
        y, pull_back = jax.vjp(pool, x.astype(jnp.bfloat16))
        results += [y.astype(np.float32), pull_back(y)[0].astype(np.float32)]
    return *results, *(
        pool(pixels.view(dtype))
        for dtype in (np.uint8, np.int8)
        for pool in (native("avg_pool", 16, 16), native("sum_pool", 20, 16, 2, **modes))
    )


x = np.random.default_rng(0).integers(-9, 9, (2, 7, 7, 9)).astype(np.float32)
pixels = (np.arange(2**16) * 37 % 251).astype(np.uint8).reshape(2, 64, 64, 8)
allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, extension.cpu.handlers()))
module = jax.export.export(jax.jit(program), disabled_checks=allowed)(x, pixels)
(HERE / "module.bin").write_bytes(module.serialize())
np.savez_compressed(HERE / "module_arrays.npz", x, pixels, *module.call(x, pixels))
