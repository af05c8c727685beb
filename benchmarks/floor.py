"""The memory floor: each input read once, and each output written once into a new array."""

import concurrent.futures
import ctypes
import functools
import os
import pathlib
import subprocess
import tempfile
from typing import Any

import jax
import numpy as np

from benchmarks.contenders import THREADS, Contender
from benchmarks.workloads import Row

_helpers = concurrent.futures.ThreadPoolExecutor(THREADS)


@functools.cache
def _stream() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, library = pathlib.Path(__file__).with_suffix(".cc"), f"{folder}/floor.so"
        flags = "-O3", "-march=native", "-shared", "-fPIC"
        subprocess.run([os.getenv("CXX", "c++"), *flags, source, "-o", library], check=True)
        stream = ctypes.CDLL(library).stream
    stream.argtypes = [ctypes.c_void_p, ctypes.c_int64] * 2
    return stream


def _on_cpu(source: np.ndarray, like: np.ndarray) -> np.ndarray:
    result = np.empty_like(like)
    reads, writes = source.nbytes // THREADS, result.nbytes // THREADS
    shares = [
        (source.ctypes.data + i * reads, reads, result.ctypes.data + i * writes, writes)
        for i in range(THREADS)
    ]
    others = [_helpers.submit(_stream(), *share) for share in shares[1:]]
    _stream()(*shares[0])
    concurrent.futures.wait(others)
    return result


def floor(row: Row, x: np.ndarray, dy: np.ndarray) -> Contender:
    return of_arrays(x, dy, row.mode == "backward")


def of_arrays(x: np.ndarray, dy: np.ndarray, backward: bool) -> Contender:
    trips = [(x, dy), (dy, x)][: 1 + backward]
    if jax.default_backend() == "cpu":
        return Contender(lambda: [_on_cpu(*trip) for trip in trips])
    # On a GPU, a copy that moves as many bytes.
    half = jax.numpy.zeros((x.nbytes + dy.nbytes) * len(trips) // 8, np.uint32)
    return Contender(functools.partial(jax.jit(jax.numpy.invert), half), jax.block_until_ready)
