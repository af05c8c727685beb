"""Pools over arrays that are split among devices."""
