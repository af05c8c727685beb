"""Reads the sm_90 machine code of a module, with `cuobjdump`."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple


class Instruction(NamedTuple):
    """`@!P0 IMAD.WIDE R2, R0, 0x4, R2` has the guard !P0, the opcode IMAD and the flag WIDE.

    A warp has six scoreboards. A load holds one until its data arrive, and the compiler makes the
    first instruction that needs the data wait for it.
    """

    guard: str
    opcode: str
    flags: tuple[str, ...]
    operands: tuple[str, ...]
    holds: int  # 7 for none
    waits_for: list[int]


# The text of an instruction, and the high half of its encoding, which is on the next line.
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;.*\n\s+/\* (\w+) \*/", re.MULTILINE)


class Kernel(NamedTuple):
    listing: str
    registers: int

    def instructions(self) -> list[Instruction]:
        """They are 16 bytes apart."""
        found = []
        for text, encoding in _INSTRUCTION.findall(self.listing):
            guard, _, text = text[1:].partition(" ") if text[0] == "@" else ("PT", "", text)
            name, _, operands = text.replace(".reuse", "").partition(" ")
            opcode, *flags = name.split(".")
            bits = int(encoding, 16)
            scoreboards = bits >> 46 & 7, [i for i in range(6) if bits >> 52 + i & 1]
            found.append(
                Instruction(guard, opcode, tuple(flags), tuple(operands.split(", ")), *scoreboards)
            )
        return found


def _dump(module: Path, option: str) -> str:
    text = subprocess.check_output(["cuobjdump", option, "-arch", "sm_90", module])
    return subprocess.check_output(["c++filt"], input=text).decode()


def short(name: str) -> str:
    return re.sub(r"jaxpool::(gpu::)?| ", "", name)


def read_kernels(module: Path) -> dict[str, Kernel]:
    """By the `short` name of the type that a kernel has in the source."""
    registers = dict(re.findall(r"Function (.*):\n\s*REG:(\d+)", _dump(module, "-res-usage")))
    kernels = {}
    for text in _dump(module, "-sass").split("Function : ")[1:]:
        signature, _, listing = text.partition("\n")
        if match := re.match(r"voidrun_(?:items|blocks)<(.*?)(?:,int|,long)?>\(", short(signature)):
            kernels[match[1]] = Kernel(listing, int(registers[signature]))
    return kernels
