"""The activations that kernels fuse, for the places where none does."""

from typing import Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp

Activation: TypeAlias = Literal["relu", "relu6"]
ACTIVATIONS = (None, *get_args(Activation))  # in the order of the kernels' `activation` attribute


def has_slope(y: jax.Array, activation: str) -> jax.Array:
    """Where the derivative is 1 rather than 0. `y` may be from before or after the activation."""
    return (y > 0) & (y < 6) if activation == "relu6" else y > 0


def clamp(y: jax.Array, activation: str | None) -> jax.Array:
    """The values of `activate`, by selection: XLA's CPU library may drop NaN from a maximum."""
    if activation is None:
        return y
    y = jnp.where(y <= 0, jnp.zeros_like(y), y)
    return jnp.where(y > 6, jnp.full_like(y, 6), y) if activation == "relu6" else y


def activate(y: jax.Array, activation: str | None) -> jax.Array:
    """`jax.nn.relu` or `jax.nn.relu6`, but integers keep their dtype."""
    if activation is None or y.dtype == bool:
        return y
    if jnp.issubdtype(y.dtype, jnp.floating):
        return jax.nn.relu6(y) if activation == "relu6" else jax.nn.relu(y)
    return jnp.clip(y, 0, 6 if activation == "relu6" else None)
