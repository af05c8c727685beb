"""Wrote the files beside it, with the first release (commit fe8b4f3) on JAX 0.10.2.

They stand for what users have stored, so they are never written again.
"""

import pathlib
import pickle

import jax
import numpy as np

from jaxpool import avg_pool, max_pool, max_unpool, nn

HERE = pathlib.Path(__file__).parent
TARGETS = "extremum extremum_offsets gather scatter sum spread locate unpool pick"
LAYERS = [
    nn.MaxPool(3, 2, "SAME", return_indices=True, activation="relu"),
    nn.MinPool((2, 3), dilation=2),
    nn.AvgPool(3, 2, 1, False, ceil_mode=True),
    nn.SumPool(2, axes=(2, 3)),
    nn.LpPool(2, 2, p=3),
    nn.AdaptiveMaxPool((3, None)),
    nn.AdaptiveAvgPool(5),
    nn.GlobalMaxPool(keepdims=True),
    nn.GlobalAvgPool(),
    nn.FractionalMaxPool(2, 4),
    nn.MaxUnpool(9),
]


def model(x):
    values, indices = max_pool(x, 3, 2, 1, return_indices=True, backend="native")
    x = max_unpool(values, indices, 7, backend="native")
    return avg_pool(x, 3, 1, 1, False, backend="native")


def program(x):
    y, tangent = jax.jvp(model, (x,), (x[::-1],))
    return y, tangent, *jax.vjp(model, x)[1](y), max_pool(x, 2, backend="native")


x = np.random.default_rng(0).integers(-9, 9, (2, 7, 7, 3)).astype(np.float32)
calls = [(x, x.astype(np.int32)) if isinstance(layer, nn.MaxUnpool) else x for layer in LAYERS]
results = [layer(call, key=jax.random.key(0)) for layer, call in zip(LAYERS, calls, strict=True)]
(HERE / "layers.pickle").write_bytes(pickle.dumps((LAYERS, calls, jax.device_get(results))))

allowed = [jax.export.DisabledSafetyCheck.custom_call(f"jaxpool_{t}") for t in TARGETS.split()]
module = jax.export.export(jax.jit(program), disabled_checks=allowed)(x)
(HERE / "module.bin").write_bytes(module.serialize())
np.savez_compressed(HERE / "module_arrays.npz", x, *module.call(x))
