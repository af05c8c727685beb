"""The public functions: each checks its arguments, and hands a `Geometry` to `_core`."""
