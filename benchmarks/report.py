"""Tables and a plot from the results."""

import csv
import io
import itertools
import pathlib
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.contenders import BLOCKED
from benchmarks.workloads import CORE, Row

Times = Mapping[str, float]
Results = Mapping[Row, Times]


def speedup(times: Times) -> float | None:
    """Over the fastest peer."""
    peers = [ms for name, ms in times.items() if name not in ("jaxpool", "floor", BLOCKED)]
    return min(peers) / times["jaxpool"] if peers else None


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines))


def _number(value: float | None, unit: str = "") -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):g}{unit}"


def details(results: Results) -> str:
    names = list(dict.fromkeys(itertools.chain(*results.values())))
    names.sort(key="floor".__eq__)
    lines = (
        [row.label, *(_number(times.get(name)) for name in names), _number(speedup(times), "x")]
        for row, times in results.items()
    )
    return table(["ms", *names, "best peer / jaxpool"], lines)


def every_figure(results: Results, ratios: Mapping[str, Mapping[str, float]]) -> str:
    """As CSV: a line for each time in milliseconds, and for each ratio."""
    text = io.StringIO()
    lines = csv.writer(text, lineterminator="\n")
    lines.writerow(["row", "dtype", "figure", "value"])
    for row, times in results.items():
        label = f"{row.workload.name} {row.layout} {row.mode}"
        lines.writerows([label, row.dtype, f"{name} ms", _number(ms)] for name, ms in times.items())
    for name, values in ratios.items():
        lines.writerows([name, dtype, "ratio", _number(value)] for dtype, value in values.items())
    return text.getvalue()


def summary(results: Results, ratios: Mapping[str, Mapping[str, float]]) -> str:
    lines: dict[str, dict[str, float]] = {}
    mean = statistics.geometric_mean
    for dtype in ("float32", "bfloat16"):
        own = {row: times for row, times in results.items() if row.dtype == dtype}
        core = {row: times for row, times in own.items() if row.workload in CORE}
        raced = {row: ratio for row, times in own.items() if (ratio := speedup(times))}
        for name, combine, values in (
            (
                "Forward, over the best peer",
                mean,
                [raced.get(r) for r in core if r.mode == "forward"],
            ),
            (
                "With backward, over the best peer",
                mean,
                [raced.get(r) for r in core if r.mode == "backward"],
            ),
            *(
                (
                    f"{words}, over `torch.compile`",
                    mean,
                    [
                        t.get("torch.compile", 0) / t["jaxpool"]
                        for r, t in core.items()
                        if r.mode == mode
                    ],
                )
                for mode, words in (("forward", "Forward"), ("backward", "With backward"))
            ),
            ("Worst row, over the best peer", min, [raced.get(r) for r in core]),
            (
                "Worst adaptive, global or unpooling row",
                min,
                [raced[r] for r in raced if r not in core],
            ),
            (
                "Max with backward, over `lax`",
                mean,
                [
                    t.get("lax", 0) / t["jaxpool"]
                    for r, t in core.items()
                    if (r.workload.op, r.mode) == ("max", "backward")
                ],
            ),
            (
                "Time over the memory floor",
                mean,
                [t["jaxpool"] / t["floor"] for t in core.values()],
            ),
        ):
            if values and all(values):
                lines.setdefault(name, {})[dtype] = combine(values)
    for mode in ("inference", "training"):
        is_program = re.compile(f"Program .*, {mode}").fullmatch
        if values := [ratio["float32"] for name, ratio in ratios.items() if is_program(name)]:
            lines[f"Whole programs, {mode}, over Flax"] = {"float32": mean(values)}
    cells = (
        [name, *(_number(values.get(dtype), "x") for dtype in ("float32", "bfloat16"))]
        for name, values in {**lines, **ratios}.items()
    )
    return table(["Measure", "float32", "bfloat16"], cells)


def plot(results: Results, title: str, path: pathlib.Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(row.workload.name for row in results))[::-1]
    figure = Figure(figsize=(9, 1.5 + 0.27 * len(names)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, mode in zip(panels, ("forward", "backward"), strict=True):
        variants = itertools.product(
            (("NHWC", "o"), ("NCHW", "s")), (("float32", "C0"), ("bfloat16", "C1"))
        )
        for (layout, marker), (dtype, color) in variants:
            rows = [row for row in results if row[1:] == (layout, dtype, mode)]
            heights = [names.index(row.workload.name) for row in rows]
            ratios = [speedup(results[row]) for row in rows]
            panel.plot(ratios, heights, marker, color=color, alpha=0.7, label=f"{layout} {dtype}")
        panel.axvline(1, color="black", linewidth=1)
        panel.set(xscale="log", xlabel="best peer's time / jaxpool's")
        panel.set_title("forward" if mode == "forward" else "forward + backward")
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(names)), names)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)
