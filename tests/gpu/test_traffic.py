"""What XLA's GPU compiler makes of jaxpool, with no GPU. `make traffic` has every row."""

import json
import pathlib

import pytest
from programs import KERNELS, output_of, start_python

pytestmark = pytest.mark.cuda

ROOT = pathlib.Path(__file__).parents[2]


def with_the_cuda_plugin(source):
    """In a process of its own, since a plugin cannot be unloaded."""
    path = ":".join(map(str, (ROOT / "build/xla-cuda", ROOT, ROOT / "tests")))
    return output_of(start_python(source, PYTHONPATH=path, JAX_PLATFORMS="cpu"))


def test_a_network_moves_no_more_bytes_than_with_lax():
    source = """
        import json
        from benchmarks.traffic import compare
        rows = ("H100", "NCHW", "bfloat16"), ("A100", "NHWC", "float32")
        print(json.dumps([(trains, *compare(*row, trains)) for row in rows for trains in (0, 1)]))
    """
    rows = json.loads(with_the_cuda_plugin(source))
    assert len(rows) == 4
    for trains, (their_bytes, their_transposes), (our_bytes, our_transposes) in rows:
        assert 0 < our_bytes <= their_bytes * (0.8 if trains else 1.001)
        assert our_transposes <= their_transposes


def test_every_primitive_compiles_for_an_h100():
    source = """
        import re
        from benchmarks.traffic import compile_for
        from programs import every_kernel
        for backend in ("native", "xla"):
            text = compile_for("H100", every_kernel(backend), "float32", (2, 8, 6, 3))
            print(*re.findall(r'target="(jaxpool_\\w+)"', text))
    """
    native, xla = with_the_cuda_plugin(source).splitlines()
    assert (set(native.split()), xla) == (KERNELS, "")
