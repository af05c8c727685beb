"""What users stored with a release opens in this one, and gives the same results."""

import pathlib

import jax
import numpy as np
import pytest
from programs import assert_same, targets

RELEASE = pathlib.Path(__file__).with_name("release_1")


@pytest.mark.cpu
@pytest.mark.parametrize(("release", "target_count"), [("release_1", 9), ("release_2", 23)])
def test_an_exported_module_that_calls_every_target(release, target_count):
    folder = RELEASE.with_name(release)
    module = jax.export.deserialize(bytearray((folder / "module.bin").read_bytes()))
    assert len(targets(module.mlir_module())) == target_count
    arrays, count = list(np.load(folder / "module_arrays.npz").values()), len(module.in_avals)
    assert_same(list(module.call(*arrays[:count])), arrays[count:])
