"""Other libraries' pooling functions, on JAX arrays."""

from jaxpool.compat import torch, torchvision

__all__ = ["torch", "torchvision"]
