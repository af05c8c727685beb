"""The ways to run a primitive, and the one rule that chooses among them."""
