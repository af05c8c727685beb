"""The XLA path: every primitive in plain `lax` operations, with the kernels' results."""
