"""The primitives, and what brings an array to them: dtypes, axis order and sharding."""
