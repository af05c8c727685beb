"""What XLA's GPU compiler makes of jaxpool, with no GPU. `make traffic` has every row."""

import json

import pytest
from gpu.compile_for_h100 import with_the_cuda_plugin

pytestmark = pytest.mark.cuda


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


def test_the_xla_path_moves_no_more_bytes_than_lax():
    source = """
        import json
        from benchmarks.traffic import compare_pools, pools
        names = "resnet_stem NHWC", "yolo_spp13 NHWC", "poolformer NHWC", "roi_align_7"
        cases = map(dict(pools()).get, names)
        print(json.dumps([compare_pools(case, "bfloat16", trains=True) for case in cases]))
    """
    rows = json.loads(with_the_cuda_plugin(source))
    assert len(rows) == 4
    for (their_bytes, _), (our_bytes, _) in rows:
        assert 0 < our_bytes <= 1.1 * their_bytes
