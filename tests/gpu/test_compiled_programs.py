"""What XLA's H100 compiler puts around our calls. It needs no device, and no CUDA module."""

import json
import re

import pytest
from gpu.compile_for_h100 import SAME_SHAPED, with_the_cuda_plugin
from programs import KERNELS

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def programs():
    """The optimised HLO of each, by name."""
    return json.loads(with_the_cuda_plugin("from gpu.compile_for_h100 import main; main()"))


def targets(text):
    return set(re.findall(r'target="(jaxpool_\w+)"', text))


def fused_with_our_calls(text):
    """The operations in fusions that hold one. XLA runs them by moving the call's pointers."""
    assert targets(text)
    names = re.findall(r" fusion\(.*calls=(%[\w.-]+)", text)
    bodies = (re.search(rf"^{re.escape(name)} .*?^}}", text, re.M | re.S)[0] for name in names)
    return {name for body in bodies if targets(body) for name in re.findall(r" ([a-z-]+)\(", body)}


def scratch_of(text):
    """The size of the last result, for each target that takes scratch so."""
    calls = re.findall(r'u8\[1,(\d+)\]\S* custom-call.*"jaxpool_(\w+)_with_scratch_result"', text)
    return {name: int(size) for size, name in calls}


@pytest.mark.parametrize("place", ["in place", "in a loop"])
@pytest.mark.parametrize("pool", SAME_SHAPED)
def test_no_call_writes_into_the_array_that_it_reads(programs, pool, place):
    assert "dynamic-update-slice" not in fused_with_our_calls(programs[f"{pool} {place}"])


def test_only_our_own_kernels_read_slices_in_place(programs):
    """`check_cuda` runs each family of them at odd addresses."""
    assert targets(programs["regions at byte 4"]) == {"jaxpool_roi_align"}
    for name in "cudnn at byte 4", "cudnn in a loop", "cudnn_gradient in a loop":
        assert not fused_with_our_calls(programs[name])


def test_a_pool_that_is_offloaded_to_the_host_takes_the_xla_path(programs):
    assert not targets(programs["on the host"])
    assert targets(programs["beside the host"]) == {"jaxpool_extremum"}


@pytest.mark.parametrize("name", ["scratch", "scratch on a stream"])
def test_scratch_is_a_result(programs, name):
    elements = 8 * 64 * 64 * 8
    assert scratch_of(programs[name]) == {"unpool": 4 * elements, "sum": 2 * 4 * elements}


def test_each_card_of_a_mesh_has_its_share_of_the_scratch_and_sends_none(programs):
    text = programs["scratch on a mesh"]
    assert scratch_of(text) == {
        name: size // 4 for name, size in scratch_of(programs["scratch"]).items()
    }
    assert "f32[2,64,64,8]" in text
    assert not re.search(r" (all-|collective-)[a-z-]+\(", text)


def test_split_steps_on_four_cards_cost_no_more_than_with_flax():
    source = """
        import json
        from benchmarks import meshes, traffic
        from gpu.compile_for_h100 import register_stand_ins
        register_stand_ins()
        words = "CNN", "2, by channels", "by tiles", "by tokens", "globe"
        cases = [case for name, case in meshes.CASES.items() if any(w in name for w in words)]
        print(json.dumps([meshes.compare(case, traffic.devices("H100", 4)) for case in cases]))
    """
    rows = json.loads(with_the_cuda_plugin(source))
    assert len(rows) == 6
    for (their_moved, their_held), *ours in rows:
        assert all(moved <= 1.1 * their_moved and held <= 1.1 * their_held for moved, held in ours)


def test_every_primitive_compiles(programs):
    native = targets(programs["every kernel on native"])
    assert {target.removesuffix("_with_scratch_result") for target in native} == KERNELS
    assert not native & {"jaxpool_unpool", "jaxpool_pick"}  # which no CUDA graph can hold
    assert not targets(programs["every kernel on xla"])
