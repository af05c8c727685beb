"""Stores what torchvision computes for seeded random boxes. Run it with torchvision installed."""

import pathlib

import numpy as np

STORED = pathlib.Path(__file__).with_suffix(".npz")
# The function's name, and its arguments after the boxes.
CALLS = [
    ("roi_align", ((3, 2),)),
    ("roi_align", (2, 0.25, 2, True)),
    ("roi_align", ((1, 3), 0.3, 0, True)),
    ("roi_pool", ((4, 2), 0.5)),  # with these bins, float32 finds every edge exactly
]


def inputs(seed):
    """Features, boxes, and enough numbers for any cotangent."""
    random = np.random.default_rng(seed)
    corners = np.sort(random.uniform(-6, 36, (40, 2, 2)), 1).reshape(-1, 4)
    boxes = np.concatenate([random.integers(0, 2, (40, 1)), corners], 1)
    return map(np.float32, (random.normal(size=(2, 2, 9, 13)), boxes, random.normal(size=1000)))


def by_torchvision(seed):
    """Each call's result and gradient."""
    import torch
    import torchvision

    x, boxes, numbers = map(torch.tensor, inputs(seed))
    for name, arguments in CALLS:
        y = getattr(torchvision.ops, name)(x.requires_grad_(), boxes, *arguments)
        (dx,) = torch.autograd.grad(y, x, numbers[: y.numel()].reshape(y.shape))
        yield from (y.detach().numpy(), dx.numpy())


if __name__ == "__main__":
    np.savez_compressed(STORED, *by_torchvision(0))
