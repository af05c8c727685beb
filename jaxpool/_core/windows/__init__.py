"""Pools over windows on a grid: sliding, adaptive and global."""
