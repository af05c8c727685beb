"""`python -m jaxpool check`: runs the checks one by one, and reports on them."""

import contextlib
import pathlib
import re
import sys
import time
from collections.abc import Sequence

from jaxpool._check import environment, report, worker
from jaxpool._check.check import Outcome


def _outcome_of(process: worker.Worker, label: str, outcome: Outcome) -> Outcome:
    try:
        outcome = process.call(worker.run_check, label, outcome)
        if outcome.notes and not process.call(worker.is_device_alive):
            process.stop()
    except ChildProcessError as error:
        outcome.verdict = "FAILED"
        outcome.notes.append(str(error))
    return outcome


def check(patterns: Sequence[re.Pattern[str]], json_file: pathlib.Path | None) -> int:
    """Runs those whose labels match all the patterns. Returns the exit status."""
    began = time.perf_counter()
    outcomes: dict[str, Outcome] = {}

    def save() -> None:
        if json_file:
            json_file.write_text(report.as_json(facts, outcomes))

    with worker.Worker() as process:
        facts = process.call(environment.versions)
        blanks = process.call(worker.blank_outcomes)
        labels = [label for label in blanks if all(pattern.search(label) for pattern in patterns)]
        if not labels:
            sys.exit("no check matches that filter")
        save()
        for done, label in enumerate(labels, 1):
            print(f"[{done}/{len(labels)}] {label}: ", end="", file=sys.stderr, flush=True)
            outcome = outcomes[label] = _outcome_of(process, label, blanks[label])
            print(report.cell(outcome), *outcome.notes, sep="; ", file=sys.stderr)
            save()
        # Last, because it loads the kernels. A crash here has been one in a check already.
        with contextlib.suppress(ChildProcessError):
            facts |= process.call(environment.backends)
    facts["time taken"] = f"{time.perf_counter() - began:.0f} s"
    save()
    print(f"\n{report.markdown(facts, outcomes)}")
    return int(any(outcome.verdict != "ok" for outcome in outcomes.values()))
