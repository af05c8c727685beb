"""Runs checks in a process of their own, since a bad kernel can abort, hang or disable a GPU."""

import concurrent.futures
import faulthandler
import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self

import jax

from jaxpool._check import families, programs, speed
from jaxpool._check.check import Check, Outcome, WrongResult, first_line, is_on_gpu

PATIENCE = 120  # seconds, after which a check counts as hung


@functools.cache
def _checks() -> dict[str, Check]:
    on_gpu = is_on_gpu()
    found = [*programs.checks(on_gpu), *families.checks("native")]
    found += [*(families.checks("cudnn") if on_gpu else ()), *speed.checks(on_gpu)]
    return {check.label: check for check in found}


def blank_outcomes() -> dict[str, Outcome]:
    """By label."""
    return {label: Outcome(c.section, c.row, c.column) for label, c in _checks().items()}


def run_check(label: str, outcome: Outcome) -> Outcome:
    try:
        _checks()[label].run(outcome)
    except WrongResult as error:
        outcome.verdict = "WRONG"
        outcome.notes.append(str(error))
    except Exception as error:
        outcome.verdict = "FAILED"
        outcome.notes.append(first_line(error))
    return outcome


def is_device_alive() -> bool:
    """After some errors, CUDA refuses all work for the rest of the process."""
    try:
        return bool(jax.numpy.ones(()) + 1 == 2)
    except Exception:
        return False


def _watched(function: Callable[..., Any], *arguments: Any) -> Any:
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """The process. This one never opens the device, so it holds none of its memory."""

    def __init__(self) -> None:
        self._pool: concurrent.futures.Executor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        spawn = multiprocessing.get_context("spawn")
        self._pool = self._pool or concurrent.futures.ProcessPoolExecutor(1, spawn)
        try:
            return self._pool.submit(_watched, function, *arguments).result()
        except BrokenProcessPool:
            self.stop()
            raise ChildProcessError(f"its process ended, or hung for {PATIENCE} s") from None

    def stop(self) -> None:
        """The next call starts a new process."""
        if self._pool:
            self._pool.shutdown()
        self._pool = None
