"""When pip is asked to fetch nvcc."""

import pathlib
import runpy
import sys

import pytest

BACKEND = pathlib.Path(__file__).parents[2] / "ffi" / "build_backend.py"


@pytest.mark.parametrize(
    ("platform", "setting", "programs", "is_fetched"),
    [
        ("linux", "", [], False),
        ("linux", "", ["nvidia-smi"], True),
        ("linux", "", ["nvidia-smi", "nvcc"], False),
        ("linux", "OFF", ["nvidia-smi"], False),
        ("linux", "ON", [], True),
        ("linux", "on", ["nvcc"], False),
        ("darwin", "ON", [], False),
    ],
)
def test_nvcc_is_fetched_only_where_it_is_wanted(
    platform, setting, programs, is_fetched, monkeypatch
):
    requirements = runpy.run_path(str(BACKEND))["cuda_requirements"]
    monkeypatch.delenv("CUDACXX", raising=False)
    monkeypatch.setenv("JAXPOOL_CUDA", setting)
    with monkeypatch.context() as machine:
        machine.setattr(sys, "platform", platform)
        machine.setattr("shutil.which", programs.__contains__)
        machine.setattr("os.path.exists", lambda _: False)
        found = requirements()
    assert bool(found) == is_fetched
