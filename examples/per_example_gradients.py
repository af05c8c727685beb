"""Finds the digits that surprise a new model most, by the size of their own gradients."""

import digits
import jax
import optax
from flax import nnx
from train_cnn import CNN, loss

import jaxpool


def main() -> None:
    graph, parameters = nnx.split(CNN(jaxpool, nnx.Rngs(0)))
    _, (images, labels) = digits.load(32)

    def loss_of_one(parameters: nnx.State, image: jax.Array, label: jax.Array) -> jax.Array:
        return loss(nnx.merge(graph, parameters), image[None], label[None])

    # Under `vmap`, each pool is still one kernel call.
    gradients = jax.jit(jax.vmap(jax.grad(loss_of_one), (None, 0, 0)))(parameters, images, labels)
    norms = jax.vmap(optax.tree.norm)(gradients)
    for index in norms.argsort()[::-1][:5]:
        print(f"image {index:3}, a {labels[index]}: gradient norm {norms[index]:.2f}")

    whole = jax.grad(lambda p: loss(nnx.merge(graph, p), images, labels))(parameters)
    gap = optax.tree.norm(jax.tree.map(lambda each, g: each.mean(0) - g, gradients, whole))
    print(f"their mean differs from the batch gradient by {gap:.1e}")


if __name__ == "__main__":
    main()
