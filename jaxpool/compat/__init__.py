"""Other libraries' pooling functions, on JAX arrays."""

from jaxpool.compat import ndimage, torch, torchvision

__all__ = ["ndimage", "torch", "torchvision"]
