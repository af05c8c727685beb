"""What the instructions compute, as far as addresses and branches depend on them.

Every value is an int64 array with an element for each thread, and holds 32 bits.
"""

import operator
from typing import Any, Protocol

import numpy as np

MASK = 0xFFFFFFFF

# These only ever compute on the elements of an array, or on nothing that matters here.
ON_DATA = {
    *("FCHK", "F2F", "F2FP", "DADD", "DSETP"),
    *("HADD2", "HMUL2", "HSET2", "HSETP2", "HMNMX2"),
}


class Operands(Protocol):
    def word(self, operand: str) -> Any: ...
    def pair(self, operand: str) -> Any: ...
    def real(self, operand: str) -> Any: ...
    def truth(self, operand: str) -> Any: ...


def _signed(words: Any) -> Any:
    return words.astype(np.int32).astype(np.int64)


def _bits(reals: Any) -> Any:
    return reals.astype(np.float32).view(np.uint32).astype(np.int64)


def lookup(table: str, *inputs: Any) -> Any:
    """Any function of three bits: bit 4a + 2b + c of `table` is its value."""
    rows = [row for row in range(8) if int(table, 0) >> row & 1]
    result = np.zeros_like(inputs[0])
    for row in rows:
        a, b, c = (x if row >> 2 - i & 1 else ~x for i, x in enumerate(inputs))
        result = result | a & b & c
    return result


def compare(read: Operands, opcode: str, flags: tuple[str, ...], sources: tuple[str, ...]) -> Any:
    a, b, joined, *low_half = sources
    if opcode == "FSETP":
        x, y = read.real(a), read.real(b)
    else:
        x, y = (read.word(v) if "U32" in flags else _signed(read.word(v)) for v in (a, b))
    if flags[0] in ("NUM", "NAN"):
        result = np.isnan(x + y) == (flags[0] == "NAN")
    else:
        result = getattr(operator, flags[0][:2].lower())(x, y)
    if low_half:
        result = np.where(x == y, read.truth(low_half[0]), result)
    join = operator.or_ if "OR" in flags else operator.xor if "XOR" in flags else operator.and_
    return join(result, read.truth(joined))


def _shift(flags: tuple[str, ...], low: Any, count: Any, high: Any) -> Any:
    count = (
        count & 31 if "W" in flags else np.minimum(count, 63 if {"U64", "S64"} & {*flags} else 32)
    )
    both = high << 32 | low
    if flags[0] == "L":
        both = both << count
    elif {"S32", "S64"} & {*flags}:
        both = both >> count
    else:
        both = (both.astype(np.uint64) >> count.astype(np.uint64)).astype(np.int64)
    return both >> 32 if "HI" in flags else both


def compute(
    read: Operands, opcode: str, flags: tuple[str, ...], values: list[str], tests: list[str]
) -> Any:
    """The result, of up to 64 bits. Carries are left out: only the low words of addresses count."""

    def number(operand: str) -> Any:
        return read.word(operand) if "U32" in flags else _signed(read.word(operand))

    word, real = read.word, read.real
    match opcode, values:
        case "MOV" | "R2UR" | "S2R" | "S2UR" | "CS2R", [a, *_]:
            return word(a)
        case "IADD3" | "VIADD", _:
            return sum(map(word, values))
        case "IMAD", [a, b, c] if {"WIDE", "HI"} & {*flags}:
            return number(a) * number(b) + read.pair(c) >> 32 * ("HI" in flags)
        case "IMAD", [a, b, c]:
            return word(a) * word(b) + word(c)
        case "LEA", [a, b, *high, count]:
            both = word(high[0]) << 32 | word(a) if high else _signed(word(a))
            return word(b) + (
                both >> 32 - int(count, 0) if "HI" in flags else both << int(count, 0)
            )
        case "SHF", _:
            return _shift(flags, *map(word, values))
        case "LOP3", [*inputs, table]:
            return lookup(table, *map(word, inputs))
        case "PRMT", [a, selector, b]:
            both, picks = word(b) << 32 | word(a), word(selector)
            return sum((both >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i for i in range(4))
        case "SEL", [a, b]:
            return np.where(read.truth(tests[0]), word(a), word(b))
        case "FSEL", [a, b]:
            return _bits(np.where(read.truth(tests[0]), real(a), real(b)))
        case "VIMNMX" | "VIMNMX3" | "VIADDMNMX", [a, b, *rest]:
            terms = [number(value) for value in values]
            if opcode == "VIADDMNMX":
                total = word(a) + word(b)
                terms = [total & MASK if "U32" in flags else _signed(total), number(rest[0])]
            return np.where(read.truth(tests[-1]), np.min(terms, 0), np.max(terms, 0))
        case "IABS", [a]:
            return abs(number(a))
        case "I2F" | "I2FP", [a]:
            return _bits(number(a))
        case "F2I", [a]:
            return np.nan_to_num(real(a)).astype(np.int64)
        case "MUFU", [a]:
            return _bits(1 / real(a))
        case "FMUL", [a, b]:
            return _bits(real(a) * real(b))
        case "FADD", [a, b]:
            return _bits(real(a) + real(b))
        case "FFMA", [a, b, c]:
            return _bits(real(a).astype(np.float64) * real(b) + real(c))
        case "FMNMX", [a, b]:
            least, most = np.fmin(real(a), real(b)), np.fmax(real(a), real(b))
            return _bits(np.where(read.truth(tests[0]), least, most))
        case "FRND", [a]:
            rules = {"CEIL": np.ceil, "FLOOR": np.floor, "TRUNC": np.trunc}
            return _bits(rules.get(flags[0] if flags else "", np.rint)(real(a)))
        case "BREV", [a]:
            return sum((word(a) >> bit & 1) << 31 - bit for bit in range(32))
        case "FLO", [a]:
            highest = np.frexp(word(a))[1] - 1
            return np.where(("SH" in flags) & (highest >= 0), 31 - highest, highest)
        case "HFMA2", ["-RZ", "RZ", high, low]:  # how the compiler loads some constants
            halves = np.array([low, high], np.float16)
            return word("RZ") + int(halves.view(np.uint32)[0])
        case _ if opcode in ON_DATA or opcode == "HFMA2":
            return word("RZ")
    raise NotImplementedError(f"{opcode} {', '.join(values)}")
