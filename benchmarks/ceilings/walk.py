"""Steps a few blocks of a launch through its machine code, and counts what they ask of each unit.

Global memory reads as 0, so accesses whose addresses depend on the data are counted at their best.
Only the boxes of regions, on which all the work depends, are really there.
"""

import collections
import functools
import re
from typing import Any

import numpy as np

from benchmarks.ceilings import arithmetic
from benchmarks.ceilings.arithmetic import MASK
from benchmarks.ceilings.listing import Instruction
from benchmarks.ceilings.trips import WARP, Trips

Memory = tuple[tuple[int, bytes], ...]  # addresses, and what lies there

SAMPLED_BLOCKS = 6
SAMPLED_UNEVEN_BLOCKS = 48
SECTOR_BYTES = 32
_FINISHED = 2**30
_FIRST_PARAMETER = 0x210  # in constant bank 0
_SHARED_WORDS = 2**16

# The two pipes that take a warp every other cycle.
_PIPES = dict.fromkeys(("IMAD", "VIADD"), "imad") | dict.fromkeys(
    (
        *(
            "IADD3",
            "LEA",
            "SHF",
            "LOP3",
            "PLOP3",
            "PRMT",
            "MOV",
            "IABS",
            "SEL",
            "FSEL",
            "P2R",
            "R2P",
        ),
        *("ISETP", "FSETP", "VIMNMX", "VIMNMX3", "VIADDMNMX", "FMNMX", "F2FP", "I2FP"),
    ),
    "alu",
)
# A call leads to the slow path of a division, which ordinary numbers never take.
_NO_EFFECT = {"NOP", "BAR", "BSSY", "BSYNC", "BREAK", "WARPSYNC", "LDGDEPBAR", "DEPBAR", "CALL"}
_is_predicate = functools.cache(re.compile(r"!?U?P[\dT]").fullmatch)


def _next_register(name: str, step: int = 1) -> str:
    prefix = name.rstrip("0123456789")
    return name if prefix == name else f"{prefix}{int(name[len(prefix) :]) + step}"


def _width(flags: tuple[str, ...]) -> int:
    return next((int(f.lstrip("US")) // 8 for f in flags if f.lstrip("US").isdigit()), 4)


def _distinct(groups: Any) -> Any:
    """Each row with all but one of equal numbers, and all negative ones, replaced by -1."""
    groups = np.sort(groups)
    return np.where(np.diff(groups, prepend=-1) > 0, groups, -1)


def _global_cycles(addresses: Any) -> int:
    """A cycle for each 128-byte line that a warp touches."""
    return np.count_nonzero(_distinct(addresses.reshape(-1, WARP) >> 7) >= 0)


def _shared_cycles(addresses: Any, width: int) -> int:
    """A cycle for each word in the busiest bank, for each 128 bytes that a warp asks for."""
    words = _distinct(addresses.reshape(-1, min(WARP, 128 // width)) >> 2)
    group, lane = np.nonzero(words >= 0)
    per_bank = np.bincount(group * 32 + words[group, lane] % 32, minlength=32 * len(words))
    return int(per_bank.reshape(-1, 32).max(1).sum())


class Walk:
    def __init__(
        self,
        code: list[Instruction],
        parameters: bytes,
        blocks: int,
        threads: int,
        memory: Memory = (),
    ) -> None:
        self.code, self.blocks, self.memory = code, blocks, memory
        self.samples = SAMPLED_UNEVEN_BLOCKS if memory else SAMPLED_BLOCKS
        padded = -(-threads // WARP) * WARP
        self.sample, thread = np.divmod(np.arange(self.samples * padded), padded)
        chosen = np.random.default_rng(0).integers(blocks, size=self.samples)
        self.zero = np.zeros_like(thread)
        self.registers = {"SR_TID.X": thread, "SR_CTAID.X": chosen[self.sample]}
        self.counters = np.where(thread < threads, 0, _FINISHED)
        self.active = thread < threads
        grid = np.array([threads, 1, 1, blocks, 1, 1], np.uint32).tobytes()
        self.constants = (grid.ljust(_FIRST_PARAMETER, b"\0") + parameters).ljust(4096, b"\0")
        self.shared = np.zeros((self.samples, _SHARED_WORDS), np.uint32)
        self.counts: collections.Counter[str] = collections.Counter()
        self.trips = Trips(self.samples, padded // WARP)

    def run(self) -> dict[str, float]:
        """For the whole grid: the work of each unit, its blocks' `trips` to memory, and the bytes
        that its loads and stores use and touch.
        """
        # The threads that are furthest behind go first, which brings warps back together.
        while (counter := self.counters.min()) != _FINISHED:
            instruction, here = self.code[counter], self.counters == counter
            issuing = here.reshape(-1, WARP).any(1)
            self.trips.issue(instruction, issuing)
            warps = np.count_nonzero(issuing)
            self.counts["issue"] += warps
            if pipe := _PIPES.get(instruction.opcode):
                is_double = pipe == "imad" and not {"WIDE", "HI"}.isdisjoint(instruction.flags)
                self.counts[pipe] += warps * (1 + is_double)
            self.counters += here
            self.active = (
                here if instruction.guard == "PT" else here & self.truth(instruction.guard)
            )
            with np.errstate(all="ignore"):
                self._execute(instruction.opcode.removeprefix("U"), *instruction[2:4])
        self.counts["trips"] = self.trips.total()
        return {unit: count * self.blocks / self.samples for unit, count in self.counts.items()}

    def word(self, operand: str) -> Any:
        match operand[0]:
            case "R" | "U" | "S":
                return self.registers.get(operand, self.zero)
            case "-":
                return -self.word(operand[1:]) & MASK
            case "~":
                return self.word(operand[1:]) ^ MASK
            case "c":
                return self._constant(operand, 4)
        return self.zero + int(operand, 0)

    def pair(self, operand: str) -> Any:
        return self.word(_next_register(operand)) << 32 | self.word(operand)

    def real(self, operand: str) -> Any:
        if operand[0] in "-|":
            value = self.real(operand[1:].rstrip("|"))
            return -value if operand[0] == "-" else abs(value)
        if operand[0] in "RUc":
            return self.word(operand).astype(np.uint32).view(np.float32)
        return np.full(self.zero.shape, operand.replace("QNAN", "nan").strip(), np.float32)

    def truth(self, operand: str) -> Any:
        name = operand.lstrip("!")
        value = self.zero == 0 if name.endswith("PT") else self.registers.get(name, self.zero) != 0
        return value if name == operand else ~value

    def _set(self, register: str, value: Any, words: int = 1) -> None:
        for i in range(0 if register.endswith(("RZ", "PT")) else words):
            name = _next_register(register, i)
            old = self.registers.get(name, self.zero)
            self.registers[name] = np.where(self.active, np.int64(value) >> 32 * i & MASK, old)

    def _address(self, operand: str) -> Any:
        terms = operand[operand.rindex("[") + 1 : -1].replace(".64", "").split("+")
        return sum(map(self.word, terms)) & MASK

    def _constant(self, operand: str, width: int) -> Any:
        addresses, values = self._address(operand), self.zero
        for first in np.unique(addresses[self.active]) if operand.startswith("c[0x0]") else ():
            value = int.from_bytes(
                self.constants[first : first + width], "little", signed=width == 8
            )
            values = np.where(addresses == first, value, values)
        return values

    def _global_words(self, addresses: Any) -> Any:
        values = self.zero
        for first, data in self.memory:
            words = np.frombuffer(data, np.uint32).take((addresses - first) // 4, mode="clip")
            values = np.where((addresses >= first) & (addresses < first + len(data)), words, values)
        return values

    def _execute(self, opcode: str, flags: tuple[str, ...], operands: tuple[str, ...]) -> None:
        target, *sources = operands
        if opcode in _NO_EFFECT:
            return
        if opcode in ("BRA", "EXIT"):
            taken = self.active & self.truth(target) if _is_predicate(target) else self.active
            self.counters[taken] = int(operands[-1], 16) // 16 if opcode == "BRA" else _FINISHED
        elif opcode in ("LDG", "LDS"):
            self._access(opcode, _width(flags), sources[0], target)
        elif opcode in ("STG", "STS", "REDG"):
            self._access(opcode, _width(flags), target, sources[0])
        elif opcode == "LDGSTS":  # an asynchronous copy
            self._access("LDG", _width(flags), sources[0], "RZ")
            self._access("STS", _width(flags), target, "RZ")
        elif opcode == "LDC":
            self._set(target, self._constant(sources[0], _width(flags)), -(-_width(flags) // 4))
        elif opcode in ("ISETP", "FSETP"):
            self._set(target, arithmetic.compare(self, opcode, flags, operands[2:]))
        elif opcode == "PLOP3":
            self._set(target, arithmetic.lookup(operands[5], *map(self.truth, operands[2:5])))
        elif opcode == "P2R":
            saved = sum(self.truth(f"P{i}") << i for i in range(7))
            mask, shift = self.word(operands[3]), 8 * int(flags[0][1]) if flags else 0
            self._set(target, self.word(operands[2]) & ~(mask << shift) | (saved & mask) << shift)
        elif opcode == "R2P":
            name, _, byte = sources[0].partition(".B")
            for i in (i for i in range(7) if int(sources[1], 0) >> i & 1):
                self._set(f"P{i}", self.word(name) >> 8 * int(byte or 0) + i & 1)
        else:
            self._compute(opcode, flags, target, sources)

    def _compute(
        self, opcode: str, flags: tuple[str, ...], target: str, sources: list[str]
    ) -> None:
        tested = None
        if opcode == "LOP3" and _is_predicate(target):  # it also says whether its result is not 0
            tested, target, *sources = target, *sources
        values = [source for source in sources if not _is_predicate(source)]
        tests = [source for source in sources if _is_predicate(source)]
        result = arithmetic.compute(self, opcode, flags, values, tests)
        self._set(target, result, 1 + (opcode == "CS2R" or "WIDE" in flags))
        if tested:
            self._set(tested, result & MASK != 0)

    def _access(self, opcode: str, width: int, place: str, register: str) -> None:
        addresses = np.where(self.active, self._address(place), -1)
        is_shared = opcode in ("LDS", "STS")
        self.counts["l1"] += (
            _shared_cycles(addresses, width) if is_shared else _global_cycles(addresses)
        )
        if not is_shared:
            kind, by_warp = "loads" if opcode == "LDG" else "stores", addresses.reshape(-1, WARP)
            sectors = _distinct(by_warp // SECTOR_BYTES)
            self.counts[f"{kind} use"] += width * np.count_nonzero(_distinct(by_warp) >= 0)
            self.counts[f"{kind} touch"] += SECTOR_BYTES * np.count_nonzero(sectors >= 0)
            if opcode == "LDG":
                self.trips.load(sectors)
        for i in range(max(1, width // 4)):
            name, words = _next_register(register, i), (addresses // 4 + i) % _SHARED_WORDS
            if opcode == "STS" and width >= 4:  # anything narrower is an element
                self.shared[self.sample[self.active], words[self.active]] = self.word(name)[
                    self.active
                ]
            elif opcode == "LDS":
                self._set(name, self.shared[self.sample, words] if width >= 4 else 0)
            elif opcode == "LDG":
                self._set(name, self._global_words(addresses + 4 * i))
