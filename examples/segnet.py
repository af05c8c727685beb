"""A small SegNet finds the strokes of noisy digits. It unpools at the indices of its pools."""

import argparse

import digits
import jax
import numpy as np
import optax
from flax import nnx
from tqdm import tqdm

import jaxpool


class SegNet(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.encoder = nnx.List(nnx.Conv(a, b, (3, 3), rngs=rngs) for a, b in ((1, 16), (16, 32)))
        self.decoder = nnx.List(nnx.Conv(a, b, (3, 3), rngs=rngs) for a, b in ((32, 16), (16, 16)))
        self.head = nnx.Conv(16, 1, (3, 3), rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        switches = []
        for conv in self.encoder:
            size = x.shape[1:3]
            x, indices = jaxpool.max_pool(conv(x), 2, 2, return_indices=True, activation="relu")
            switches.append((indices, size))
        for conv in self.decoder:
            x = nnx.relu(conv(jaxpool.max_unpool(x, *switches.pop())))
        return self.head(x)


@nnx.jit
def step(model: SegNet, optimizer: nnx.Optimizer, images: jax.Array, masks: jax.Array) -> None:
    def loss(model: SegNet) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(model(images), masks).mean()

    optimizer.update(model, nnx.grad(loss)(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    epochs = parser.parse_args().epochs
    random = np.random.default_rng(0)

    def task(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return images + 0.3 * random.standard_normal(images.shape, np.float32), images > 0.5

    train, (test_images, _) = digits.load(32)
    model = SegNet(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)
    for images, _ in tqdm(list(digits.batches(train, 16, epochs)), "training", unit="step"):
        step(model, optimizer, *task(images))

    noisy, masks = task(test_images)
    for name, found in (("a threshold", noisy > 0.5), ("SegNet", model(noisy) > 0)):
        overlap = (found & masks).sum() / (found | masks).sum()
        print(f"intersection over union of {name}: {overlap:.1%}")


if __name__ == "__main__":
    main()
