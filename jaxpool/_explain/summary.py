"""The tables: one row for each distinct pool."""

import collections
import pathlib
import re
import sysconfig
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from jaxpool._api.reduce_window import LEFT_TO_LAX
from jaxpool._backends.site import Site
from jaxpool._core.route import Kernel, Route, Xla
from jaxpool._explain.details import shapes
from jaxpool._geometry import Geometry
from jaxpool._jax import mlir, program, tracing

_HERE = pathlib.Path(__file__).parent
_OURS = tuple(f"{folder}/" for folder in (_HERE.parent, *jax.__path__))
_NOT_PATCHED = "it does not go through jaxpool, as patch() was off when it was traced"


class Summary:
    """Gathers the routes of a program's primitives into the calls that the user wrote.

    All that one call gives rise to, rewrites included, has the same traceback object. A derivative
    may have another, with the same lines of the user's in it.
    """

    def __init__(self, jaxpr: Any) -> None:
        self._equations = list(tracing.equations(jaxpr))
        self._calls: dict[int, list[tuple[Any, Site, Route]]] = {}
        self._titles: dict[int, tuple[str, ...]] = {}

    def hear(self, primitive: Any, site: Site, route: Route) -> None:
        traceback = tracing.traceback()
        self._calls.setdefault(id(traceback), []).append((primitive, site, route))
        if id(traceback) not in self._titles:
            is_filled = program.is_filled(site.values[0]) and len(site.values) == 1
            title = _name(site), _place(traceback), _shapes(site)
            self._titles[id(traceback)] = () if is_filled else title

    def sections(self) -> list[str]:
        uses = collections.Counter(
            (id(equation.source_info.traceback), equation.primitive) for equation in self._equations
        )
        counts: dict[Any, collections.Counter[Any]] = collections.defaultdict(collections.Counter)
        routes: dict[Any, list[Route]] = collections.defaultdict(list)
        for call, steps in self._calls.items():
            title = self._titles[call]
            counts[title].update({p: uses[call, p] for p, *_ in steps if uses[call, p]})
            routes[title] += [route for *_, route in steps]
        filled = sum(counts.pop((), {}).values())
        rows = [  # A call may have a primitive twice, but has one of them only once.
            (min(n.values(), default=1), *title, *_choice(routes[title]))
            for title, n in counts.items()
        ]
        sections = []
        if rows:
            header = "Count", "Pool", "Called at", "Shapes", "Backend", "Why"
            sections.append(_table(header, rows))
        if filled:
            sections.append(f"Not listed: {filled} on a constant, such as a mean's divisors.")
        if left := self._left_to_lax():
            sections.append(_table(("Count", "Left to lax", "Called at", "Input", "Why"), left))
        return sections

    def _left_to_lax(self) -> list[tuple[Any, ...]]:
        rows: collections.Counter[tuple[str, ...]] = collections.Counter()
        for equation in self._equations:
            name, source = equation.primitive.name, equation.source_info
            if name.startswith("reduce_window"):
                reason = re.search(f"{LEFT_TO_LAX}([^/()]*)", str(source.name_stack))
                operand = shapes([equation.invars[0].aval])
                why = reason[1] if reason else _NOT_PATCHED
                rows[name, _place(source.traceback), operand, why] += 1
        return [(count, *row) for row, count in rows.items()]


def _name(site: Site) -> str:
    """The innermost scope is the public function's name."""
    name = ["pool", *re.findall(r"\w+", mlir.scope(site.ctx))][-1]
    return f"{name} {_windows(site.geometry)}".strip()


def _windows(geometry: Geometry | None) -> str:
    if not geometry or geometry.is_global or any(axis.adaptive for axis in geometry.axes):
        return ""
    strides = [str(axis.stride) for axis in geometry.axes]
    window = "x".join(str(axis.window) for axis in geometry.axes)
    return f"{window}/{strides[0] if len(set(strides)) == 1 else 'x'.join(strides)}"


def _shapes(site: Site) -> str:
    """Those of the pool, also where this primitive is its gradient."""
    x, y = site.operands[0], site.results[0].shape
    if site.geometry:
        x, y = x.update(shape=site.geometry.in_shape(x.shape)), site.geometry.out_shape(x.shape)
    return f"{shapes([x])} -> [{','.join(map(str, y))}]"


def _place(traceback: Any) -> str:
    """The innermost line of the user's own code, or failing that, of the library that pools."""
    own, installed = [], []
    for frame in traceback.frames if traceback else ():
        *outer, file = re.split(r"/(?:site|dist)-packages/", frame.file_name)
        if frame.file_name.startswith(str(_HERE)):
            break
        if frame.file_name.startswith(_OURS):
            continue
        if outer:
            installed.append(f"{file}:{frame.line_num}")
        elif not file.startswith(sysconfig.get_path("stdlib")):
            own.append(f"{pathlib.Path(file).name}:{frame.line_num}")
    return [*own, *installed, "-"][0]


def _choice(routes: Sequence[Route]) -> tuple[str, str]:
    """What runs in the end, and every reason on the way there."""
    ends = (route for route in routes if isinstance(route, Kernel | Xla))
    runners = (route.runner.value if isinstance(route, Kernel) else "xla" for route in ends)
    return _each_once(runners, ", "), _each_once((route.reason for route in routes), "; ")


def _each_once(words: Iterable[str], separator: str) -> str:
    return separator.join(dict.fromkeys(words))


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [list(map(str, line)) for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
