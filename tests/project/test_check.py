"""`python -m jaxpool check`, on the CPU. tests/gpu has its checks that are for GPUs."""

import functools
import json
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool
from jaxpool._check import families, programs, report, speed
from jaxpool._check.check import LAYOUTS, Outcome, WrongResult, require_same

pytestmark = pytest.mark.cpu

# The worker imports this script too, so it is sabotaged there: in float16 by a wrong result, in
# bfloat16 NCHW by an exception, in float32 NHWC by a crash, and in bfloat16 NHWC by a hang.
SABOTAGED = """
import os, sys, time
import jaxpool
from jaxpool.__main__ import main
from jaxpool._check import families, worker

def pool(x, axes, backend):
    variant = backend, x.dtype.name, axes[0]
    if variant == ("native", "bfloat16", 2):
        raise RuntimeError("no such kernel")
    if variant == ("native", "float32", 1):
        os._exit(1)
    if variant == ("native", "bfloat16", 1):
        worker.PATIENCE = 0.1
        worker._watched(time.sleep, 600)
    return jaxpool.max_pool(x, 2, axes=axes, backend=backend) + (x.dtype == "float16")

families.NATIVE["sabotaged"] = families.Case((1, 4, 4, 2), pool)
if __name__ == "__main__":
    sys.exit(main())
"""


def run_check(folder, program, *filters):
    command = [sys.executable, *program, "check", *filters, "--json", "results.json"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    return ended, json.loads((folder / "results.json").read_text())


def test_a_sound_build_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    wanted = "^programs|^kernels unpool NCHW bfloat16|^speed global.*NHWC float32 batch 32"
    ended, saved = run_check(tmp_path, ["-m", "jaxpool"], wanted)
    assert ended.returncode == 0, ended.stderr
    assert "[1/8] programs first step on 2 devices: ok" in ended.stderr
    assert ended.stdout.endswith("8 passed, 0 gave a wrong result, and 0 failed to run.\n")
    assert re.search(r"\| unpool +\| ok +\|", ended.stdout)
    assert re.search(r"\| global avg of .* \| \d+ us: \d+% / \d+% ", ended.stdout)
    assert saved["environment"]["backend native"] == "works"
    assert set(saved["checks"][-1]["microseconds"]) == {"jaxpool", "lax", "copy"}


def test_it_carries_on_past_every_kind_of_failure(tmp_path):
    (tmp_path / "sabotaged.py").write_text(SABOTAGED)
    ended, saved = run_check(tmp_path, ["sabotaged.py"], "sabotaged")
    assert ended.returncode == 1, ended.stderr
    verdicts = [check["verdict"] for check in saved["checks"]]
    assert verdicts == ["FAILED", "FAILED", "WRONG", "ok", "FAILED", "WRONG"]
    assert "NCHW bfloat16: RuntimeError: no such kernel" in ended.stdout
    assert "NHWC float32: its process ended" in ended.stdout


def test_a_wrong_result_alone_is_a_failure(tmp_path):
    (tmp_path / "sabotaged.py").write_text(SABOTAGED)
    ended, _ = run_check(tmp_path, ["sabotaged.py"], "sabotaged", "NHWC float16")
    assert ended.returncode == 1
    assert "result: 18 of 18 differ" in ended.stdout


def test_one_rounding_passes_and_a_second_does_not():
    exact = {"y": np.float32([1 + 2**-8])}
    require_same({"y": jnp.bfloat16([1])}, exact)
    for wrong in 1 + 2**-6, np.nan:
        with pytest.raises(WrongResult, match="1 of 1 differ"):
            require_same({"y": jnp.bfloat16([wrong])}, exact)


def test_our_time_is_kept_when_a_peer_fails(monkeypatch):
    sound = speed.pools
    monkeypatch.setattr(speed, "pools", lambda *call: sound(*call) | {"lax": lambda x: 1 / 0})
    check = next(speed.checks(is_on_gpu=False))
    check.run(outcome := Outcome(*check[:3]))
    assert outcome.notes == ["lax failed: ZeroDivisionError: division by zero"]
    assert re.fullmatch(r"\d+ us: \d+% / - / -", report.cell(outcome))


def plans_on_a_gpu(function, *shapes):
    arrays = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    return jaxpool.explain(function, *arrays, platform="cuda", details=True)


def test_the_cases_reach_every_family_of_cuda_kernels():
    plans = ""
    for case in families.NATIVE.values():
        for layout, axes in LAYOUTS.items():
            shape = case.shape if layout == "NHWC" else tuple(np.take(case.shape, (0, 3, 1, 2)))
            pool = functools.partial(case.pool, axes=axes, backend="native")
            plans += plans_on_a_gpu(lambda x, pool=pool: families.passes(pool, x, pool(x)), shape)
    kernels = "\n".join(re.findall(r"kernel: +(.*)", plans))
    names = "strip", "separable,", "separable in", "separable scatter", "scan", "block reduce"
    names += r"block reduce.* in \d+ blocks", "whole images", "two by two", "disjoint", "global"
    names += "direct", "indexing", ".*64-bit indices"
    assert [name for name in names if not re.search(f"^{name}", kernels, re.MULTILINE)] == []


@pytest.mark.parametrize("name", ["scratch on two streams", "in a CUDA graph"])
def test_the_programs_about_scratch_have_some(name):
    program = programs.programs(is_on_gpu=True, devices=1)[name]
    plans = plans_on_a_gpu(lambda x: program.function(x, "native"), program.shape)
    assert re.search("scratch: [1-9]", plans)
