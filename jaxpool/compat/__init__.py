"""Other libraries' pooling functions, on JAX arrays."""

from jaxpool.compat import torch

__all__ = ["torch"]
