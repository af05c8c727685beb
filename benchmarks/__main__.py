"""Measures jaxpool beside its peers, on JAX's default device."""

import argparse
import importlib.util
import json
import os
import pathlib
import re

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

import jax

from benchmarks import contenders, report, scaling, workloads
from benchmarks.measure import measure
from jaxpool._backends import extension


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "filter",
        nargs="*",
        help="regular expressions that a label such as 'resnet_stem NHWC float32 backward' or "
        f"'tiny_call bfloat16' must all match; the suites are {', '.join(scaling.SUITES)}",
    )
    parser.add_argument("--alone", action="store_true", help="only jaxpool and the memory floor")
    parser.add_argument("--out", type=pathlib.Path, default="build/bench", help="%(default)s")
    options = parser.parse_args()
    try:
        patterns = list(map(re.compile, options.filter))
    except re.error as error:
        parser.error(f"bad filter {error.pattern!r}: {error}")

    def is_wanted(label: str) -> bool:
        return all(pattern.search(label) for pattern in patterns)

    rows = [row for row in workloads.rows() if is_wanted(row.label)]
    suites = [
        (suite, dtype)
        for suite in scaling.SUITES
        for dtype in ("float32", "bfloat16")
        if is_wanted(f"{suite} {dtype}")
    ]
    if not rows and not suites:
        parser.error(f"nothing matches {options.filter}")
    builders = contenders.installed()
    if options.alone:
        builders = {"jaxpool": builders["jaxpool"]}

    results, total = {}, len(rows) + len(suites)
    for done, row in enumerate(rows, 1):
        results[row] = measure(row, builders)
        times = "  ".join(f"{name} {ms:.2f}" for name, ms in results[row].items())
        print(f"[{done}/{total}] {row.label:42}{times}", flush=True)
    ratios: dict[str, dict[str, float]] = {}
    for done, (suite, dtype) in enumerate(suites, len(rows) + 1):
        for name, ratio in scaling.SUITES[suite](dtype):
            ratios.setdefault(name, {})[dtype] = ratio
            print(f"[{done}/{total}] {name}, {dtype}: {ratio:.2f}", flush=True)

    machine = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        machine = f"{contenders.THREADS} CPU threads, {extension.cpu.instruction_set()}"
    machine += f", JAX {jax.__version__}"
    options.out.mkdir(parents=True, exist_ok=True)
    milliseconds = {row.label: times for row, times in results.items()}
    record = {"machine": machine, "milliseconds": milliseconds, "ratios": ratios}
    (options.out / "results.json").write_text(json.dumps(record, indent=1))
    summary = report.summary(results, ratios)
    (options.out / "results.md").write_text(f"{summary}\n{report.details(results)}")
    if rows and not options.alone and importlib.util.find_spec("matplotlib"):
        report.plot(results, machine, options.out / "speedup.png")
    print(f"\n{machine}; all results are in {options.out}\n\n{summary}")


if __name__ == "__main__":
    main()
