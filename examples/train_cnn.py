"""Trains a Flax NNX CNN on jaxpool's pooling, and times its step beside Flax's own pooling."""

import argparse
import statistics
import time
from types import ModuleType
from typing import Any

import digits
import jax
import optax
from flax import nnx
from tqdm import tqdm

import jaxpool

BATCH = 32


class CNN(nnx.Module):
    """`pooling` is `jaxpool` or `nnx`: the calls are the same."""

    def __init__(self, pooling: ModuleType, rngs: nnx.Rngs) -> None:
        self.max_pool, self.avg_pool = pooling.max_pool, pooling.avg_pool
        self.first = nnx.Conv(1, 32, (3, 3), rngs=rngs)
        self.second = nnx.Conv(32, 32, (3, 3), rngs=rngs)
        self.head = nnx.Linear(4 * 4 * 32, 10, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.max_pool(nnx.relu(self.first(x)), (3, 3), (2, 2), "SAME")
        x = self.max_pool(nnx.relu(self.second(x)), (2, 2), (2, 2))
        x = self.avg_pool(x, (2, 2), (2, 2))
        return self.head(x.reshape(len(x), -1))


def loss(model: CNN, images: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()


def prepare(pooling: ModuleType, batch: digits.Split) -> tuple[Any, Any, Any]:
    """A new model's graph and state, and its compiled training step."""
    model = CNN(pooling, nnx.Rngs(0))
    graph, state = nnx.split((model, nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.Param)))

    def step(state: Any, batch: digits.Split) -> tuple[Any, jax.Array]:
        model, optimizer = nnx.merge(graph, state)
        value, gradients = nnx.value_and_grad(loss)(model, *batch)
        optimizer.update(model, gradients)
        return nnx.state((model, optimizer)), value

    return graph, state, jax.jit(step).lower(state, batch).compile()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    epochs = parser.parse_args().epochs
    train, (test_images, test_labels) = digits.load(32)
    sample = next(digits.batches(train, BATCH, 1))

    graph, state, step = prepare(jaxpool, sample)
    progress = tqdm(list(digits.batches(train, BATCH, epochs)), "training", unit="step")
    for batch in progress:
        state, value = step(state, batch)
        progress.set_postfix(loss=f"{value:.3f}", refresh=False)
    model, _ = nnx.merge(graph, state)
    print(f"test accuracy: {(model(test_images).argmax(-1) == test_labels).mean():.1%}")

    rivals = {"jaxpool": (state, step), "Flax": prepare(nnx, sample)[1:]}
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(20):
        for name, (state, step) in rivals.items():
            began = time.perf_counter()
            jax.block_until_ready(step(state, sample))
            times[name].append(time.perf_counter() - began)
    print(f"\n{'pooling':10}{'step':>10}{'temporary memory':>20}")
    for name, (_, step) in rivals.items():
        megabytes = step.memory_analysis().temp_size_in_bytes / 1e6
        print(f"{name:10}{1e3 * statistics.median(times[name]):7.1f} ms{megabytes:17.1f} MB")


if __name__ == "__main__":
    main()
