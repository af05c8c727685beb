"""Finds a pool's *prologue*: the scales, biases, casts and clamps that lead to its input."""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxpool._jax import program

_FLOATS = "float32", "bfloat16", "float16"
_BYTES = "bool", "int8", "uint8"
_SOURCES = _FLOATS + _BYTES
_CALLS = "jit", "custom_jvp_call"
_MARKS = ("pvary",)  # which only tell `shard_map` that a value may differ among devices
_COMPARISONS = "gt", "ge", "lt", "le"


class Step(NamedTuple):
    """One operation on the elements."""

    name: str  # "add", "sub", "mul", "max", "min" or "cast"
    dtype: np.dtype  # of its result
    term: Any = None  # its other operand: a `Literal`, or a variable of the program


class Prologue(NamedTuple):
    """Steps, and the arrays that they take: their source, and each term that is no `Literal`."""

    steps: tuple[Step, ...]
    types: list[Any]
    values: list[Any]  # in the module that is being lowered


def find(operand: Any, accepts: Callable[[list[Step]], bool]) -> Prologue | None:
    """The longest one that `accepts` allows, for the pool that is being lowered.

    There is none if the program also uses the pooled values elsewhere. XLA would compute its own
    copy of them, perhaps with other rounding, and then `max_pool(x) == x` could miss a peak.
    """
    if not (place := program.place_of(operand)):
        return None
    jaxpr, pool, values = place
    makers = {var: equation for equation in jaxpr.eqns for var in equation.outvars}
    source, steps, pooled_values = pool.invars[0], list[Step](), []
    outside = functools.partial(_before, _MARKS, makers)
    while source in makers and (found := _undo(makers[source], outside)):
        if not accepts(found[1] + steps):
            break
        if all(step.name in ("max", "min", "cast") for step in steps):
            pooled_values.append(source)
        source, steps = found[0], found[1] + steps
    only_casts = all(step.name == "cast" for step in steps)
    if not steps or (not only_casts and _is_used_elsewhere(jaxpr, pooled_values)):
        return None
    arrays = [source, *(step.term for step in steps if is_traced(step))]
    if not all(var in values for var in arrays):
        return None
    return Prologue(tuple(steps), [var.aval for var in arrays], [values[var] for var in arrays])


def is_traced(step: Step) -> bool:
    return step.term is not None and not isinstance(step.term, Literal)


def _before(names: tuple[str, ...], makers: dict[Any, Any], atom: Any) -> Any:
    """The operand of the equation that made `atom`, if that has one of these names."""
    is_made = not isinstance(atom, Literal) and atom in makers
    return makers[atom].invars[0] if is_made and makers[atom].primitive.name in names else atom


def _undo(equation: Any, outside: Callable[[Any], Any]) -> tuple[Any, list[Step]] | None:
    """The operand that holds the elements, and the steps from it to the equation's result.

    `outside` finds an operand in the pool's own program, or gives None.
    """
    if len(equation.outvars) != 1 or equation.effects:
        return None
    name, result = equation.primitive.name, equation.outvars[0].aval
    whole = [x for x in equation.invars if getattr(x.aval, "shape", None) == result.shape]
    if len(whole) != 1 or isinstance(whole[0], Literal):
        return None
    source, given, dtype = whole[0], whole[0].aval.dtype.name, result.dtype.name
    if name in _CALLS:
        steps = _undo_call(equation, source, outside)
        return None if steps is None else (source, steps)
    if name == "convert_element_type":
        fits = given in _BYTES if dtype == "int32" else dtype in _FLOATS and given in _SOURCES
        return (source, [Step("cast", result.dtype)]) if fits else None
    if name not in ("add", "sub", "mul", "max", "min") or given != dtype or dtype not in _FLOATS:
        return None
    is_first = source is equation.invars[0]
    term = outside(equation.invars[is_first])
    if name in ("max", "min"):
        fits = isinstance(term, Literal) and _is_plain_bound(term.val)
    else:  # how XLA rounds in float16 depends on the processor
        fits = term is not None and dtype != "float16" and (is_first or name != "sub")
    return (source, [Step(name, result.dtype, term)]) if fits else None


def _undo_call(call: Any, source: Any, outside: Callable[[Any], Any]) -> list[Step] | None:
    body = next(jaxprs_in_params(call.params))
    arguments = dict(zip(body.invars, call.invars, strict=True))
    makers = {var: equation for equation in body.eqns for var in equation.outvars}

    def inside(atom: Any) -> Any:
        """It sees through the cast of an argument, since a step casts its own term."""
        for names in (_MARKS, ("convert_element_type",), _MARKS):
            atom = _before(names, makers, atom)
        if isinstance(atom, Literal):
            return atom
        return outside(arguments[atom]) if atom in list(arguments) else None

    var, steps = body.outvars[0], list[Step]()
    while not isinstance(var, Literal) and var in makers and (found := _undo(makers[var], inside)):
        var, steps = found[0], found[1] + steps
    return steps if not isinstance(var, Literal) and arguments.get(var) is source else None


def _is_plain_bound(bound: Any) -> bool:
    """The kernels take one number. They would not keep a bound of NaN, nor order one of -0."""
    number = np.asarray(bound).astype(np.float64)
    return number.size == 1 and not (np.isnan(number) or (number == 0 and np.signbit(number)))


def _is_used_elsewhere(jaxpr: Any, variables: list[Any]) -> bool:
    """Each has one use on the way to the pool. A ReLU's derivative also compares with a number."""
    uses = collections.Counter(map(id, jaxpr.outvars))
    for equation in jaxpr.eqns:
        has_literal = any(isinstance(x, Literal) for x in equation.invars)
        if not (has_literal and equation.primitive.name in _COMPARISONS):
            uses.update(map(id, equation.invars))
    return any(uses[id(var)] > 1 for var in variables)
