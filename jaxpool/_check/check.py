"""One check, what came of it, and the comparison that most of them end in."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

LAYOUTS = {"NHWC": (1, 2), "NCHW": (2, 3)}  # the pooled axes of each
_SUMMATION_ERROR = 1e-5  # of two long float32 sums of terms of one sign, in different orders


class WrongResult(Exception):
    pass


class Check(NamedTuple):
    """A cell of the report. `run` raises if it fails, and may add to the outcome as it goes."""

    section: str
    row: str
    column: str
    run: Callable[["Outcome"], None]

    @property
    def label(self) -> str:
        return f"{self.section} {self.row} {self.column}".strip()


@dataclasses.dataclass
class Outcome:
    section: str
    row: str
    column: str
    verdict: str = "ok"  # or "WRONG" for a wrong result, or "FAILED" for none at all
    notes: list[str] = dataclasses.field(default_factory=list)
    microseconds: dict[str, float] = dataclasses.field(default_factory=dict)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def whole_numbers(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Exact in every dtype, full of ties, and of one sign, so that sums do not cancel."""
    return np.random.default_rng(seed).integers(0, 8, shape).astype(np.float32)


def require_same(found: dict[str, Any], expected: dict[str, Any], roundings: int = 1) -> None:
    """`found` may be off by that many roundings to its own dtype."""
    for name, wanted in expected.items():
        array, relative, absolute = np.asarray(found[name]), 0.0, 0.0
        if array.shape != wanted.shape:
            raise WrongResult(f"{name}: the shape is {array.shape}, not {wanted.shape}")
        if jnp.issubdtype(array.dtype, jnp.floating):
            limits = jnp.finfo(array.dtype)
            relative = roundings * float(limits.eps) / 2 + _SUMMATION_ERROR
            absolute = roundings * float(limits.smallest_subnormal)
        array, wanted = array.astype(np.float32), np.asarray(wanted, np.float32)
        is_wrong = ~np.isclose(array, wanted, relative, absolute, equal_nan=True)
        if is_wrong.any():
            at = tuple(map(int, np.unravel_index(is_wrong.argmax(), array.shape)))
            raise WrongResult(
                f"{name}: {is_wrong.sum()} of {array.size} differ; "
                f"{array[at]} at {at} should be {wanted[at]}"
            )


def is_on_gpu() -> bool:
    return jax.default_backend() == "gpu"
