"""The training example, through the CUDA kernels."""

import inspect
import json
import os
import pathlib

import numpy as np
import pytest
from programs import output_of, start_python

pytestmark = pytest.mark.gpu

EXAMPLES = str(pathlib.Path(__file__).parents[2] / "examples")


def first_losses():
    import digits
    import jax
    import train_cnn

    import jaxpool

    batches = list(digits.batches(digits.load(32)[0], train_cnn.BATCH, 1))[:12]
    with jax.default_matmul_precision("highest"):
        _, state, step = train_cnn.prepare(jaxpool, batches[0])
    assert all(f"jaxpool_{op}" in step.as_text() for op in ("extremum", "scatter", "sum", "spread"))
    losses = []
    for batch in batches:
        state, loss = step(state, batch)
        losses.append(float(loss))
    return losses


def test_the_first_steps_have_the_losses_of_the_cpu_kernels(monkeypatch):
    monkeypatch.setenv("JAXPOOL_BACKEND", "native")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("PYTHONPATH", EXAMPLES, prepend=os.pathsep)
    source = f"{inspect.getsource(first_losses)}print(first_losses())"
    on_cpu = start_python(source, JAX_PLATFORMS="cpu")
    losses = first_losses()
    np.testing.assert_allclose(losses, json.loads(output_of(on_cpu)), rtol=1e-3)
    assert losses[-1] < 0.9 * losses[0]
