"""Every use of JAX that is private, experimental, or known to change between releases.

When a new JAX breaks jaxpool, the fix should be in this folder and nowhere else.
"""
