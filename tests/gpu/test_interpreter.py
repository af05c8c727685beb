"""The interpreter can fail: faults that are planted in the kernels' PTX come to light."""

import os
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import tied

import jaxpool

pytestmark = pytest.mark.gpu

STRIP, SEPARABLE = ((2, 2), 2), ((7, 7), 1, "SAME")
ADDRESS_OF_LOAD = r"(ld\.global\.nc\.v4\.u32\s+\{.*\},\s*\[%\w+)\]"

# What is replaced, with what, the windows of a call that meets it, and the complaint.
FAULTS = {
    "no barrier": (r"bar\.sync\s+0;", "", SEPARABLE, "a race|uninitialised"),
    "no wait for a copy": (r"cp\.async\.wait_group 0;", "", SEPARABLE, "before cp.async is waited"),
    "no store": (r"st\.global\.v4\.u32.*;", "", STRIP, "an output that nothing wrote"),
    "every thread the first": (r"%tid\.x", "0", STRIP, "an output that nothing wrote"),
    "no thread index": (r"mov\.u32.*%tid\.x;", "", STRIP, "an undefined register"),
    "a misaligned load": (ADDRESS_OF_LOAD, r"\1+4]", STRIP, "a misaligned access of 16 bytes"),
    "a stray load": (ADDRESS_OF_LOAD, r"\1+1099511627776]", STRIP, "out of bounds"),
    "a new instruction": (r"mul\.wide", "mul.wider", STRIP, "unknown opcode"),
    "a swapped packed compare": (r"set\.gtu", "set.ltu", STRIP, "Mismatched elements"),
}


def compare_with_the_xla_path(windows):
    x = tied(2, 16, 16, 8, dtype=jnp.bfloat16)
    ours, theirs = (jaxpool.max_pool(x, *windows, backend=name) for name in ("native", "xla"))
    np.testing.assert_array_equal(np.float32(ours), np.float32(theirs))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault(fault, tmp_path):
    import interpreter  # here, so that the other runs can collect this file

    pattern, replacement, windows, complaint = FAULTS[fault]
    sound = pathlib.Path(os.environ["JAXPOOL_TEST_PTX"].split(":")[0])
    for file in sound.glob("*.ptx"):
        (tmp_path / file.name).write_text(re.sub(pattern, replacement, file.read_text()))
    compare_with_the_xla_path(windows)
    interpreter.load_folder(tmp_path)
    try:
        with pytest.raises(
            (jax.errors.JaxRuntimeError, ValueError, AssertionError), match=complaint
        ):
            compare_with_the_xla_path(windows)
    finally:
        interpreter.load_folder(sound)
