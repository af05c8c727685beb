"""The benchmark's contenders compute the same thing. Nothing here depends on a time."""

import dataclasses

import pytest

from benchmarks import contenders, measure, report, workloads

pytestmark = pytest.mark.torch


def shrunk(row):
    _, *sizes, _ = row.workload.shape
    shape = (2, *(min(size, 30) for size in sizes), 16)
    return row._replace(workload=dataclasses.replace(row.workload, shape=shape))


@pytest.mark.parametrize("name", ["temporal_max", "unet3d", "poolformer", "segnet_unpool"])
def test_rows_are_checked_measured_and_reported(name, tmp_path):
    builders = contenders.installed()
    rows = [shrunk(row) for row in workloads.rows() if row.workload.name == name]
    results = {row: measure.measure(row, builders) for row in rows if row.dtype == "float32"}
    assert all({"jaxpool", "PyTorch", "floor"} <= set(times) for times in results.values())
    assert report.details(results).count(name) == 4
    report.plot(results, "a title", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_a_wrong_result_stops_the_benchmark():
    row = shrunk(next(workloads.rows()))
    pool = contenders.jaxpool_pool(row)
    wrong = {"wrong": lambda *arguments: contenders.in_jax(lambda x: 1.001 * pool(x), *arguments)}
    with pytest.raises(RuntimeError, match="wrong and jaxpool differ"):
        measure.measure(row, contenders.installed() | wrong)
