"""What each technique of the CPU's planner is worth, and where its cost model chooses badly.

It times the sweep's calls as planned, and again with each technique wanted and avoided.
"""

import argparse
import collections
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchmarks import allocator, report, sweep, timing
from benchmarks.contenders import Contender
from jaxpool._backends import kernels
from jaxpool._backends.extension import cpu
from jaxpool._core import lowering
from jaxpool._core.route import Kernel

_UNPRINTED = "screening", "joining", "prefetching", "bypassing"  # by a plan's words
_NOTABLE = 1.25  # smaller ratios may be noise


def _plan(calls: list[Any], **forcing: list[str]) -> str:
    cpu.force(**forcing)
    words = "; ".join(cpu.plan(*call)[0] for call in calls)
    cpu.force()
    return words


def _forced(contender: Contender, **forcing: list[str]) -> Contender:
    def start() -> None:
        cpu.force(**forcing)
        contender.wait(contender.start())
        cpu.force()

    return Contender(start)


class Other(NamedTuple):
    """A plan that the planner did not choose."""

    technique: str
    way: str  # "wanted" or "avoided"
    words: str
    slowdown: float


def _slowdowns(contender: Contender, ways: Iterable[tuple[str, str]], rounds: int) -> list[float]:
    forced = {f"{way} {name}": _forced(contender, **{way: [name]}) for name, way in ways}
    times = timing.race(forced | {"planned": _forced(contender)}, rounds, turn=0.004)
    return [times[label] / times["planned"] for label in forced]


def measure(case: sweep.Case) -> list[Other]:
    """The fastest comes first. It is timed again, since the least of noisy times is too low."""
    contender, calls = sweep.contender(case), []

    def hear(_: Any, site: Any, route: Any) -> None:
        if isinstance(route, Kernel):
            calls.append(kernels.for_planner(site, route.target, route.call))

    token = lowering.listener.set(hear)
    step: Any = contender.start
    step.func.lower(*step.args)
    lowering.listener.reset(token)

    planned, others = _plan(calls), {}
    for technique in cpu.techniques():
        for way in ("wanted", "avoided"):
            words = _plan(calls, **{way: [technique]})
            if words != planned or (technique in _UNPRINTED and way == "avoided"):
                others[technique, way] = words
    found = [
        Other(*key, f"{planned} -> {others[key]}", slowdown)
        for key, slowdown in zip(others, _slowdowns(contender, others, 2), strict=True)
    ]
    best, *rest = sorted(found, key=lambda other: other.slowdown)
    return [best._replace(slowdown=_slowdowns(contender, [best[:2]], 7)[0]), *rest]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.techniques", description=__doc__)
    parser.add_argument("first", type=int, nargs="?", default=0, help="seed")
    parser.add_argument("count", type=int, nargs="?", default=300)
    options = parser.parse_args()

    worth: dict[str, list[float]] = collections.defaultdict(list)
    regrets = []
    for case in map(sweep.random_case, range(options.first, options.first + options.count)):
        others = measure(case)
        for name, way, _, slowdown in others:
            if way == "avoided":
                worth[name].append(slowdown)
        name, way, plans, least = others[0]
        regrets.append(max(1, 1 / least))
        if regrets[-1] > _NOTABLE:
            print(f"{regrets[-1]:.2f}x faster if {name} is {way}: {case}: {plans}", flush=True)

    mean = statistics.geometric_mean
    lines = (
        [name, str(len(v)), f"{mean(v):.2f}x", f"{max(v):.2f}x", str(sum(r > _NOTABLE for r in v))]
        for name, v in worth.items()
    )
    print(report.table(["Without", "Calls", "Mean time", "Worst", f"Above {_NOTABLE}x"], lines))
    print(f"The planned call takes {mean(regrets):.2f}x the time of the best forced one.")


if __name__ == "__main__":
    allocator.keep_freed_memory()
    main()
