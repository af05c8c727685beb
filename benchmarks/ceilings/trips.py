"""How many trips to memory a block waits for, one after another."""

from typing import Any

import numpy as np

from benchmarks.ceilings.listing import Instruction

WARP = 32
_COPIES = 8  # stands in for the scoreboard of asynchronous copies


class Trips:
    """A clock for each warp, on which a load takes 1 and everything else no time.

    A warp's loads arrive in order. Sectors that it has asked for before are in the cache.
    """

    def __init__(self, blocks: int, warps: int) -> None:
        self.blocks = blocks
        self.clocks = np.zeros(blocks * warps, int)
        self.scoreboards = np.zeros((_COPIES + 1, blocks * warps), int)  # when each is released
        self.arrivals = np.zeros_like(self.clocks)  # of each warp's latest load
        self.cached: list[set[int]] = [{-1} for _ in self.clocks]
        self.held = 0  # by the latest instruction

    def issue(self, instruction: Instruction, warps: Any) -> None:
        """`warps` says which of them issue it."""
        self.held = _COPIES if instruction.opcode == "LDGSTS" else instruction.holds
        for awaited in instruction.waits_for + [_COPIES] * (instruction.opcode == "DEPBAR"):
            np.maximum(self.clocks, self.scoreboards[awaited], out=self.clocks, where=warps)
        if instruction.opcode == "BAR":
            by_block = self.clocks.reshape(self.blocks, -1)
            by_block[:] = by_block.max(1, keepdims=True)

    def load(self, sectors: Any) -> None:
        """The latest instruction loads these: a row for each warp, with -1 for none."""
        for warp, (asked, cached) in enumerate(zip(sectors.tolist(), self.cached, strict=True)):
            if not cached.issuperset(asked):
                cached.update(asked)
                self.arrivals[warp] = self.clocks[warp] + 1
        np.copyto(self.scoreboards[self.held], self.arrivals, where=sectors.max(1) >= 0)

    def total(self) -> int:
        """Over the blocks. Each keeps its place on a multiprocessor until its last warp ends."""
        return int(self.clocks.reshape(self.blocks, -1).max(1).sum())
