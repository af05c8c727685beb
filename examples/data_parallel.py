"""Trains with the batch split over every device. On a CPU, four devices are simulated."""

import argparse

import digits
import jax
from flax import nnx
from jax.sharding import AxisType
from tqdm import tqdm
from train_cnn import prepare

import jaxpool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    epochs = parser.parse_args().epochs
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    train, (test_images, test_labels) = digits.load(32)
    batches = [
        jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
        for batch in digits.batches(train, 8 * mesh.size, epochs)
    ]

    graph, state, step = prepare(jaxpool, batches[0])
    for batch in tqdm(batches, "training", unit="step"):
        state, _ = jax.block_until_ready(step(state, batch))
    model, _ = nnx.merge(graph, state)
    print(f"test accuracy: {(model(test_images).argmax(-1) == test_labels).mean():.1%}")
    # Only the gradients of the weights cross between devices, in an all-reduce.
    print(f"devices: {mesh.size}, all-gathers in a step: {step.as_text().count('all-gather')}")


if __name__ == "__main__":
    main()
