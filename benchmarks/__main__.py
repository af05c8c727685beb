"""Measures jaxpool beside its peers, on JAX's default device."""

import argparse
import dataclasses
import functools
import importlib
import importlib.util
import json
import os
import pathlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

import jax

from benchmarks import allocator, contenders, report, scaling, workloads
from benchmarks.measure import measure
from jaxpool._backends import extension

# Each has SUITES: from a name to a function that takes a dtype and yields named ratios.
_SUITE_MODULES = (
    "scaling",
    "against_lax",
    "fused",
    "masks_and_modes",
    "norms",
    "regions",
    "sweep",
    "specialists",
    "window_statistics",
)
# Every pool alone and fused. The other suites in float32, but for the statistics, which take long.
_USUAL = "NHWC|NCHW|^(?!window_statistics).* float32"
# These run first, in case the run is cut short.
_COMMONEST = "training_step", "resnet_stem", "resnet_head", "vgg_block2"


@dataclasses.dataclass
class _Record:
    """The results so far. They are written out after each, so that a failure loses none."""

    folder: pathlib.Path
    machine: str
    times: dict[workloads.Row, dict[str, float]] = dataclasses.field(default_factory=dict)
    ratios: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_row(self, row: workloads.Row, builders: dict[str, contenders.Builder]) -> Iterator[str]:
        times, failures = measure(row, builders)
        self.times[row] = times
        self.failures |= {f"{row.label}, {peer}": cause for peer, cause in failures.items()}
        yield f"{row.label:42}" + "  ".join(f"{name} {ms:.2f}" for name, ms in times.items())

    def add_suite(self, suite: Callable[[str], scaling.Ratios], dtype: str) -> Iterator[str]:
        for name, ratio in suite(dtype):
            self.ratios.setdefault(name, {})[dtype] = ratio
            yield f"{name}, {dtype}: {ratio:.2f}"

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        record = {
            "machine": self.machine,
            "milliseconds": {row.label: times for row, times in self.times.items()},
            "ratios": self.ratios,
            "failures": self.failures,
        }
        (self.folder / "results.json").write_text(json.dumps(record, indent=1))
        (self.folder / "results.csv").write_text(report.every_figure(self.times, self.ratios))
        tables = report.summary(self.times, self.ratios), report.details(self.times)
        (self.folder / "results.md").write_text("\n".join(tables))


def _machine() -> str:
    name = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        name = f"{contenders.THREADS} CPU threads, {extension.cpu.instruction_set()}"
    return f"{name}, JAX {jax.__version__}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "filter",
        nargs="*",
        default=[_USUAL],
        help="regular expressions that a label such as 'resnet_stem NHWC float32 backward' or "
        "'tiny_call bfloat16' must all match (default: '%(default)s'; '.' matches everything)",
    )
    parser.add_argument("--list", action="store_true", help="print the labels, and measure nothing")
    parser.add_argument("--alone", action="store_true", help="only jaxpool and the memory floor")
    parser.add_argument("--out", type=pathlib.Path, default="build/bench", help="%(default)s")
    options = parser.parse_args(arguments)
    try:
        patterns = list(map(re.compile, options.filter))
    except re.error as error:
        parser.error(f"bad filter {error.pattern!r}: {error}")

    builders = contenders.installed()
    if options.alone:
        builders = {"jaxpool": builders["jaxpool"]}
    record = _Record(options.out, _machine())
    jobs = {row.label: functools.partial(record.add_row, row, builders) for row in workloads.rows()}
    for module in _SUITE_MODULES:
        for name, suite in importlib.import_module(f"benchmarks.{module}").SUITES.items():
            for dtype in ("float32", "bfloat16"):
                jobs[f"{name} {dtype}"] = functools.partial(record.add_suite, suite, dtype)
    wanted = [label for label in jobs if all(pattern.search(label) for pattern in patterns)]
    first = [label for name in _COMMONEST for label in wanted if label.startswith(f"{name} ")]
    wanted = list(dict.fromkeys(first + wanted))
    if not wanted:
        parser.error(f"nothing matches {options.filter}")
    if options.list:
        print(*wanted, sep="\n")
        return 0

    for done, label in enumerate(wanted, 1):
        try:
            for line in jobs[label]():
                print(f"[{done}/{len(wanted)}] {line}", flush=True)
                record.write()
        except Exception as error:
            traceback.print_exc()
            record.failures[label] = repr(error)
            record.write()

    if record.times and not options.alone and importlib.util.find_spec("matplotlib"):
        report.plot(record.times, record.machine, options.out / "speedup.png")
    print(f"\n{record.machine}; all results are in {options.out}\n")
    print(report.summary(record.times, record.ratios))
    for label, error_text in record.failures.items():
        print(f"FAILED: {label}: {error_text}")
    return int(bool(record.failures))


if __name__ == "__main__":
    allocator.keep_freed_memory()
    sys.exit(main())
