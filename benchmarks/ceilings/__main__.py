"""For each row, the most that its kernels could reach of an H100's memory bandwidth.

This is a bound from instruction counts, not a measurement: it assumes that every unit is kept busy.
A column for each unit has the share that it allows. KB is the kilobytes that a multiprocessor has
in flight. Under loads and stores is the share of the sectors touched that they use.
"""

import argparse
import collections
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cuda_launches

from benchmarks.calls import Call, size_in_bytes
from benchmarks.ceilings import listing, rows
from benchmarks.ceilings.walk import WARP, Memory, Walk

BYTES_PER_SECOND = 3e12  # what a copy reaches
MULTIPROCESSORS, CLOCK = 132, 1.98e9
WORK_PER_CYCLE = {"issue": 4, "alu": 2, "imad": 2, "l1": 1}  # of one multiprocessor
BYTES_IN_FLIGHT = 20e3  # what each multiprocessor needs for that, by Little's law
LATENCY = BYTES_IN_FLIGHT * MULTIPROCESSORS / BYTES_PER_SECOND
WAYS = "loads", "stores"
TARGET = 0.8


class Multiprocessor(NamedTuple):
    threads: int
    blocks: int
    shared_bytes: int
    reserved_bytes: int = 1024  # of shared memory, for each block
    registers: int = 65536


CARDS = {
    90: Multiprocessor(2048, 32, 228 << 10),
    89: Multiprocessor(1536, 24, 100 << 10),
    75: Multiprocessor(1024, 16, 64 << 10, 0),
}


def resident_blocks(card: Multiprocessor, threads: int, shared_bytes: int, registers: int) -> int:
    warps = -(-threads // WARP)
    return min(
        card.blocks,
        card.threads // (warps * WARP),
        card.shared_bytes // max(1, shared_bytes + card.reserved_bytes),
        card.registers // (-(-registers // 8) * 8 * WARP) // 4 * 4 // warps,
    )


class Report:
    def __init__(self, modules: list[Path]) -> None:
        self.kernels = {k: v for module in modules for k, v in listing.read_kernels(module).items()}

    @functools.cache  # noqa: B019 (there is one report)
    def counts(
        self, name: str, blocks: int, threads: int, parameters: bytes, memory: Memory
    ) -> dict[str, float]:
        code = self.kernels[listing.short(name)].instructions()
        return Walk(code, parameters, blocks, threads, memory).run()

    def resident(self, name: str, threads: int, shared_bytes: int, capability: int) -> int:
        """The blocks on a multiprocessor of that card, but with the registers of sm_90."""
        registers = self.kernels[listing.short(name)].registers
        return resident_blocks(CARDS[capability], threads, shared_bytes, registers)

    def least_occupancy(self, calls: list[Call], capability: int) -> float:
        warps = min(
            self.resident(name, threads, shared, capability) * -(-threads // WARP)
            for call in calls
            for name, _, threads, shared, _ in cuda_launches.launches(*call.plain, capability)[1]
        )
        return warps * WARP / CARDS[capability].threads

    def row(self, calls: list[Call], boxes: Sequence[Sequence[bytes]] = ()) -> tuple[float, str]:
        """`boxes` has, for each call on regions, its last two operands."""
        ideal = sum(size_in_bytes(c.operands + c.results) for c in calls) / BYTES_PER_SECOND
        total, plans = 0.0, []
        busy, counted = collections.Counter[str](), collections.Counter[str]()
        for call, data in itertools.zip_longest(calls, boxes, fillvalue=()):
            memory = tuple(zip(cuda_launches.BOX_ADDRESSES, data, strict=False))
            plan, launches = cuda_launches.launches(*call.plain, 90)
            plans.append(plan)
            for name, blocks, threads, shared, parameters in launches:
                counts = self.counts(name, blocks, threads, parameters, memory)
                seconds = seconds_of(counts, blocks, self.resident(name, threads, shared, 90))
                total += max(seconds.values())  # launches run in turn, each at its own limit
                busy.update(seconds)
                counted.update(counts)
        ceiling = min(1, ideal / total)
        limit = busy.most_common(1)[0][0] if ceiling < 1 else "memory"
        columns = [
            *(f"{min(ideal / busy[unit], 9.99):.2f}" for unit in WORK_PER_CYCLE),
            f"{BYTES_IN_FLIGHT * ideal / busy['latency'] / 1000:.0f}",
            *(f"{counted[f'{way} use'] / counted[f'{way} touch']:.0%}" for way in WAYS),
            *(f"{self.least_occupancy(calls, card):.0%}" for card in CARDS),
        ]
        plan = "; ".join(dict.fromkeys(plans))
        return ceiling, f"{ceiling:7.2f} {limit:7}{aligned(columns)}  {plan}"


def seconds_of(counts: dict[str, float], blocks: int, resident: int) -> dict[str, float]:
    """How long each unit is busy, and how long blocks wait, of which `resident` wait side by side.

    Multiprocessors that get no block cannot help.
    """
    cycles = CLOCK * min(blocks, MULTIPROCESSORS)
    seconds = {unit: counts.get(unit, 0) / rate / cycles for unit, rate in WORK_PER_CYCLE.items()}
    waiting = counts["trips"] * LATENCY / min(blocks, resident * MULTIPROCESSORS)
    return seconds | {"latency": waiting}


def aligned(columns: list[str]) -> str:
    return "".join(f"{column:>7}" for column in columns)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ceilings", description=__doc__)
    parser.add_argument(
        "--module", type=Path, action="append", required=True, help="with sm_90 code"
    )
    parser.add_argument("filter", nargs="*", help="regular expressions that a label must all match")
    options = parser.parse_args()
    report = Report(options.module)
    columns = [*WORK_PER_CYCLE, "KB", *WAYS, *(f"sm_{card}" for card in CARDS)]
    print(f"{'':51}ceiling limit  {aligned(columns)}  kernels")
    ceilings = collections.defaultdict(list)
    for group, label, *work in itertools.chain(rows.rows(), rows.region_rows()):
        if all(re.search(pattern, label) for pattern in options.filter):
            ceiling, text = report.row(*work)
            ceilings[group].append(ceiling)
            print(f"{label:51}{text}", flush=True)
    for group, values in ceilings.items():
        reached = sum(value >= TARGET for value in values)
        print(f"{group}: {reached} of {len(values)} rows reach {TARGET}; lowest {min(values):.2f}")


if __name__ == "__main__":
    main()
