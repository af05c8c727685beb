"""Reads the program around a primitive that is being lowered."""

import collections
import inspect
import math
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from jax.extend.core import Literal
from jax.extend.mlir import ir

from jaxpool._jax.mlir import Context

_FILLING = tuple(f"stablehlo.{name}" for name in ("constant", "broadcast_in_dim", "convert"))


class Operation(NamedTuple):
    """An operation of the module that is being lowered."""

    name: str  # such as "stablehlo.add"
    operand_shapes: list[tuple[int, ...]]
    element_type: str  # of its result, such as "f32"


class Place(NamedTuple):
    """Where JAX is in the program that it lowers."""

    jaxpr: Any
    equation: Any
    values: dict[Any, Any]  # in the module, of the variables so far


def place_of(operand: Any) -> Place | None:
    """That of the primitive whose first operand this is.

    A rule is not told its place, and the module shows nothing of what comes after. So it is read
    from JAX's own loop. If a release changes that loop, none is found, which costs only time.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "jaxpr_subcomp":
        frame = frame.f_back
    jaxpr, equation, values = map((frame.f_locals if frame else {}).get, ("jaxpr", "eqn", "env"))
    if jaxpr is None or equation is None or not isinstance(values, dict):
        return None
    first = equation.invars[0]
    is_own = not isinstance(first, Literal) and values.get(first) == operand
    return Place(jaxpr, equation, values) if is_own else None


def consumers(operand: Any) -> list[Any]:
    """The equations that are known to take the result of the primitive with that first operand."""
    if not (place := place_of(operand)):
        return []
    result = place.equation.outvars[0]
    return [later for later in place.jaxpr.eqns if any(x is result for x in later.invars)]


def upstream(ctx: Context, value: Any, ends: Container[str]) -> Iterator[Operation]:
    """What made `value`, nearest first, through calls and back to the operations in `ends`.

    It follows no operand that is smaller than `value`, such as a bias before its broadcast.
    """
    size = math.prod(_shape(value))
    queue, seen = collections.deque([value]), set()
    while queue:
        value = queue.popleft()
        if value in seen or isinstance(value.owner, ir.Block) or math.prod(_shape(value)) < size:
            continue
        seen.add(value)
        op = value.owner.operation
        if op.name == "func.call":
            callee = ctx.module_context.symbol_table[op.attributes["callee"].value]
            body = callee.regions[0].blocks[0].operations
            queue.append(body[len(body) - 1].operands[ir.OpResult(value).result_number])
        else:
            yield Operation(op.name, list(map(_shape, op.operands)), str(value.type.element_type))
        if op.name not in ends:
            queue.extend(op.operands)


def is_filled(value: Any) -> bool:
    """Whether `value` is one constant throughout."""
    while not isinstance(value.owner, ir.Block) and value.owner.operation.name in _FILLING:
        if value.owner.operation.name == "stablehlo.constant":
            return not _shape(value)
        value = value.owner.operation.operands[0]
    return False


def is_nested() -> bool:
    """Whether what is being lowered lies in a loop, a branch or an inner `jit`."""
    parent = ir.InsertionPoint.current.block.owner.operation
    return parent.name != "func.func" or parent.attributes["sym_name"].value != "main"


def _shape(value: ir.Value) -> tuple[int, ...]:
    return tuple(getattr(value.type, "shape", ()))
