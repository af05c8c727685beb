"""Bounds on the speed of the CUDA kernels, from their machine code."""
