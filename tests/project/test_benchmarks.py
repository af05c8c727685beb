"""The benchmark's contenders compute the same thing. Nothing here depends on a time."""

import dataclasses
import json

import jax
import pytest

from benchmarks import __main__ as command
from benchmarks import (
    against_lax,
    contenders,
    fused,
    measure,
    programs,
    report,
    sweep,
    techniques,
    workloads,
)

pytestmark = pytest.mark.torch


def quick_builders():
    """`torch.compile` takes seconds for each row, and has a test of its own."""
    return {name: b for name, b in contenders.installed().items() if name != "torch.compile"}


def shrunk(row):
    _, *sizes, _ = row.workload.shape
    shape = (2, *(min(size, 30) for size in sizes), 16)
    return row._replace(workload=dataclasses.replace(row.workload, shape=shape))


@pytest.mark.parametrize("name", ["temporal_max", "unet3d", "poolformer", "segnet_unpool"])
def test_rows_are_checked_measured_and_reported(name, tmp_path):
    builders = quick_builders()
    rows = [shrunk(row) for row in workloads.rows() if row.workload.name == name]
    measured = {row: measure.measure(row, builders) for row in rows if row.dtype == "float32"}
    assert not any(failures for _, failures in measured.values())
    results = {row: times for row, (times, _) in measured.items()}
    assert all({"jaxpool", "PyTorch", "floor"} <= set(times) for times in results.values())
    assert report.details(results).count(name) == 4
    report.plot(results, "a title", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_a_peer_that_fails_or_disagrees_loses_only_its_own_time():
    row = shrunk(next(workloads.rows()))
    pool = contenders.jaxpool_pool(row)
    peers = {
        "wrong": lambda *arguments: contenders.in_jax(lambda x: 1.001 * pool(x), *arguments),
        "broken": lambda *arguments: contenders.in_jax(lambda x: 1 / 0, *arguments),
    }
    times, failures = measure.measure(row, quick_builders() | peers)
    assert {"jaxpool", "lax", "floor"} <= set(times) and not set(peers) & set(times)
    assert "differs from jaxpool by 0.001" in failures["wrong"]
    assert "ZeroDivisionError" in failures["broken"]


def test_torch_compile_agrees():
    row = shrunk(workloads.Row(workloads.CORE[1], "NHWC", "float32", "backward"))
    times, failures = measure.measure(row, contenders.installed())
    assert "torch.compile" in times, failures
    assert set(fused.measure(row._replace(mode="forward"))) > {"jaxpool", "torch.compile"}


def test_other_plans_are_forced_and_timed():
    case = sweep.Case("max_pool", (2, 40, 40, 16), (5, 1))
    ratios = {(name, way): ratio for name, way, _, ratio in techniques.measure(case)}
    assert ratios["sliding", "avoided"] > 0 and ("sliding", "wanted") not in ratios


def test_the_training_step_and_the_commonest_rows_come_first(capsys):
    assert command.main(["--list", "float32"]) == 0
    labels = [line for line in capsys.readouterr().out.splitlines() if "float32" in line]
    assert [label.split()[0] for label in labels[:2]] == ["training_step", "resnet_stem"]


def test_a_failure_is_reported_and_loses_no_other_result(tmp_path, monkeypatch):
    def fails(dtype):
        yield "before", 1.5
        raise RuntimeError("out of memory")

    suites = {"own_failing": fails, "own_sound": lambda dtype: [("after", 2.0)]}
    monkeypatch.setattr(against_lax, "SUITES", suites)
    assert command.main(["own_.* float32", "--out", str(tmp_path)]) == 1
    record = json.loads((tmp_path / "results.json").read_text())
    assert record["ratios"] == {"before": {"float32": 1.5}, "after": {"float32": 2.0}}
    assert list(record["failures"]) == ["own_failing float32"]


def test_every_program_has_the_shapes_that_flax_gives_it():
    assert len(programs.PROGRAMS) >= 20
    for name in programs.PROGRAMS:
        steps = (programs.step(name, p, "inference") for p in (programs.FLAX, programs.JAXPOOL))
        theirs, ours = (jax.eval_shape(step, *arguments) for step, arguments in steps)
        assert ours == theirs
