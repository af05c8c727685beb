"""Wrote `layers.pickle`, with the second release (commit 8bce97d) on JAX 0.10.2.

It stands for what users have stored, so it is never written again.
"""

import pathlib
import pickle

import jax
import numpy as np

from jaxpool import nn

random = np.random.default_rng(0)
images = random.integers(-9, 9, (2, 7, 7, 3)).astype(np.float32)
sequences = images[:, 0]
boxes = np.float32([[[0, 1, 5, 6], [2, 2, 4, 3]]] * 2)

WINDOWS = [
    nn.MaxPool(3, 2, "SAME", return_indices=True, padding_mode="wrap"),
    nn.MinPool(2, dilation=2),
    nn.AvgPool(3, 1, "CAUSAL"),
    nn.AvgPool((3,), 1, "SAME"),
    nn.SumPool(2, axes=-1),
    nn.LpPool(2, 2, "REFLECT", p=3),
    nn.AdaptiveMaxPool(3),
    nn.AdaptiveAvgPool(5),
    nn.GlobalMaxPool(keepdims=True),
    nn.GlobalAvgPool(),
    nn.GemPool(eps=0.5),
]
CALLS = []
for x in (images, sequences):
    CALLS += [(layer, x, options) for layer in WINDOWS for options in ({}, {"where": x > -5})]
    CALLS += [(nn.FractionalMaxPool(2, 4), x, {}), (nn.MaxUnpool(9), (x, x.astype(np.int32)), {})]
CALLS += [
    (nn.RoiAlign(2, sampling_ratio=2), (images, boxes), {}),
    (nn.RoiMaxPool(2), (images[0], boxes[0]), {}),
    (nn.MultiscaleRoiAlign(2, spatial_scales=[1, 0.5]), ([images, images[:, :4, :4]], boxes), {}),
]

results = [layer(x, key=jax.random.key(0), **options) for layer, x, options in CALLS]
stored = pickle.dumps((CALLS, jax.device_get(results)))
pathlib.Path(__file__).with_name("layers.pickle").write_bytes(stored)
