"""The outcomes as Markdown, for a bug report, and as JSON."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence

from jaxpool._check.check import Outcome

_TIMED = "jaxpool", "lax", "cuDNN"
_SPEED_CAPTION = (
    "A cell has jaxpool's time, then the share of a copy's bandwidth that each reaches: {}."
)


def _table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *body = (map(str.ljust, line, widths) for line in lines)
    rule = ("-" * width for width in widths)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body))


def cell(outcome: Outcome, timed: Sequence[str] = _TIMED) -> str:
    times = outcome.microseconds
    if outcome.verdict != "ok" or not times:
        return outcome.verdict
    shares = (f"{times['copy'] / times[name]:.0%}" if name in times else "-" for name in timed)
    return f"{times['jaxpool']:.0f} us: {' / '.join(shares)}"


def _section(name: str, outcomes: Sequence[Outcome]) -> Iterator[str]:
    timed = [name for name in _TIMED if any(name in o.microseconds for o in outcomes)]
    cells = {(o.row, o.column): cell(o, timed) for o in outcomes}
    rows, columns = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    if timed:
        yield _SPEED_CAPTION.format(" / ".join(timed))
    body = ([row, *(cells.get((row, column), "") for column in columns)] for row in rows)
    yield _table([[name, *columns], *body])


def markdown(facts: Mapping[str, str], outcomes: Mapping[str, Outcome]) -> str:
    paragraphs = [_table([["python -m jaxpool check", ""], *facts.items()])]
    for name, group in itertools.groupby(outcomes.values(), lambda outcome: outcome.section):
        paragraphs += _section(name, list(group))
    notes = [f"- {label}: {note}" for label, o in outcomes.items() for note in o.notes]
    verdicts = [outcome.verdict for outcome in outcomes.values()]
    summary = "{} passed, {} gave a wrong result, and {} failed to run."
    paragraphs += [
        "\n".join(notes),
        summary.format(*map(verdicts.count, ("ok", "WRONG", "FAILED"))),
    ]
    return "\n\n".join(filter(None, paragraphs))


def as_json(facts: Mapping[str, str], outcomes: Mapping[str, Outcome]) -> str:
    checks = list(map(dataclasses.asdict, outcomes.values()))
    return json.dumps({"environment": facts, "checks": checks}, indent=1)
