"""Times contenders in turns, so that a change in the machine's speed reaches them all."""

import statistics
import time
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from benchmarks.contenders import Contender

_ROUNDS = 3
_TURN = 0.025  # seconds
_REST = 0.4  # of a turn, for the last contender's threads to stop spinning
_LONG_CALL = 0.2  # seconds
_FAR_BEHIND = 5  # times the fastest: another round would not change the ranking
_GPU_QUEUE = 10  # calls in flight, so that the device, not the launch, sets the time


def _sample(contender: Contender, calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        results = contender.start()
    contender.wait(results)
    return (time.perf_counter() - began) / calls


def require_agreement(contenders: Mapping[str, Contender], tolerance: float) -> None:
    """Raises unless all give the first one's arrays, to within a share of their norms."""
    results = ((name, c.arrays(c.start())) for name, c in contenders.items())
    first, expected = next(results)
    for name, arrays in results:
        for pair in zip(expected, arrays, strict=True):
            a, b = (np.asarray(x, np.float32) for x in pair)
            differ = a != b  # equal infinities agree
            error, size = map(np.linalg.norm, (a[differ] - b[differ], a[np.isfinite(a)]))
            if not error <= tolerance * size:
                raise RuntimeError(f"{name} and {first} give different results")


def _is_far_behind(own: list[float], everyone: Iterable[list[float]], turn: float) -> bool:
    return bool(own) and min(own) > max(2 * turn, _FAR_BEHIND * min(map(min, everyone)))


def race(
    contenders: Mapping[str, Contender], rounds: int = _ROUNDS, turn: float = _TURN
) -> dict[str, float]:
    """Each one's median time per call, in milliseconds."""
    calls = _GPU_QUEUE if jax.default_backend() == "gpu" else 1
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for contender in contenders.values():  # which may compile, or grow the heap
        _sample(contender, 1)
    for _ in range(rounds):
        for name, contender in contenders.items():
            # Of two, the ratio is the figure itself.
            if len(samples) > 2 and _is_far_behind(samples[name], samples.values(), turn):
                continue
            time.sleep(_REST * turn)
            # The first call wins back its caches, which is little of a very long one's time.
            if (first := _sample(contender, 1)) > _LONG_CALL and calls == 1:
                samples[name].append(first)
                continue
            end = time.perf_counter() + turn
            while time.perf_counter() < end:
                samples[name].append(_sample(contender, calls))
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}
