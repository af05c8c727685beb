"""Pools over regions, whose boxes are data."""
