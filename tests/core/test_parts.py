"""The plan of a split axis, for any number of devices, in NumPy."""

import random

import numpy as np
import pytest

from jaxpool._core.sharding.halos import Exchange, Split
from jaxpool._geometry import PADDING_MODES, Axis

PADDING, OVERHANG = -1, -2


def taps(axis):
    """For each window, the element that each of its taps holds."""
    if axis.adaptive:
        edges = [(i * axis.size, (i + 1) * axis.size) for i in range(axis.out)]
        return [list(range(low // axis.out, -(-high // axis.out))) for low, high in edges]
    low, high = max(axis.pad_low, 0), max(axis.pad_high, 0)
    fill = {} if axis.has_mode else {"constant_values": PADDING}
    line = np.pad(np.arange(axis.size), (low, high), axis.mode, **fill).tolist()
    line = line[: low + axis.size + axis.pad_high] if low + axis.size + axis.pad_high > 0 else []
    starts = (i * axis.stride + low - axis.pad_low for i in range(axis.out))
    return [
        [
            line[at] if at < len(line) else OVERHANG
            for at in range(i, i + axis.extent, axis.dilation)
        ]
        for i in starts
    ]


def random_axes(mode, count):
    draw = random.Random(0).randint
    while count:
        size, padding = draw(2, 60), (draw(-3, 7), draw(-3, 7)) if draw(0, 2) else "SAME"
        if mode == "bins":
            axis = Axis.bins(size, draw(2, 30))
        else:
            axis = Axis.sliding(size, draw(1, 6), draw(1, 4), draw(1, 3), padding, draw(0, 1), mode)
        if axis.out > 1:
            count -= 1
            yield axis, draw(2, 9)


def listed(runs, size):
    return [at % size for run in runs for at in run]


@pytest.mark.parametrize("is_backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("mode", [*PADDING_MODES, "bins"])
def test_a_part_has_the_windows_of_the_whole_axis(mode, is_backward):
    for axis, shards in random_axes(mode, 500):
        whole, split = taps(axis), Split(0, axis, shards, is_backward)
        for shard, (part, result) in enumerate(zip(split.parts, split.results, strict=True)):
            inputs, outputs = listed(part.inputs, axis.size), listed(part.outputs, axis.out)
            own = [shard * split.block + i for i in range(len(result))]
            local, case = taps(part.axis), (axis, shards, shard)
            assert part.axis.radix == axis.radix, case
            assert [(inputs if is_backward else outputs)[i] for i in result] == own, case
            if is_backward:
                holders = [
                    (outputs[i], tap, inputs[at])
                    for i, window in enumerate(local)
                    for tap, at in enumerate(window)
                    if at in result
                ]
                expected = [
                    (i, tap, at)
                    for i, w in enumerate(whole)
                    for tap, at in enumerate(w)
                    if at in own
                ]
                assert sorted(holders) == expected, case
            for i, window in enumerate(local):
                if set(window) & set(result) if is_backward else i in result:
                    assert [at if at < 0 else inputs[at] for at in window] == whole[outputs[i]], (
                        case
                    )


def test_halos_and_code_do_not_grow_with_the_devices():
    for shards in (8, 512):
        for is_backward in (False, True):
            split = Split(0, Axis.sliding(8 * shards, 5, padding="SAME"), shards, is_backward)
            assert split.exchanges["y" if is_backward else "x"].borrowed == 4
            assert len(split.cases("xy")) == 3
            ring = Split(0, Axis.sliding(8 * shards, 5, 1, 1, "SAME", mode="wrap"), shards, True)
            assert len(ring.cases("xy")) == 1
    drifting = Split(0, Axis.sliding(64 * 64, 65), 64, is_backward=False)
    assert len(drifting.cases("x")) == 1


def test_a_device_that_wants_everything_gathers():
    assert Exchange(64, 8, [(range(64),)] * 8).gathers
