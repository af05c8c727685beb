"""Small inputs of the kinds on which other pooling libraries have failed."""

import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool

CASES = json.loads(pathlib.Path(__file__).with_name("cases.json").read_text())["cases"]
# None marks the pooled axis. Channel counts lie below, at and above the vector widths.
LAYOUTS = [(None,), (2, None, 3), (None, 16), (1, None, 67), (3, 5, None)]


def cases(*, failing):
    chosen = [case for case in CASES if ("error_names" in case) == failing]
    return pytest.mark.parametrize("case", chosen, ids=[case["kind"] for case in chosen])


def laid_out(values, layout, dtype):
    line = np.array([float(value) for value in values]).astype(dtype)
    line = line.reshape([-1 if size is None else 1 for size in layout])
    return np.broadcast_to(line, [size or len(values) for size in layout])


def call(case, x, layout, backend):
    kwargs = dict(case["kwargs"])
    if "indices" in kwargs:
        kwargs["indices"] = laid_out(kwargs["indices"], layout, np.int32)
    return getattr(jaxpool, case["fn"])(x, axes=layout.index(None), backend=backend, **kwargs)


@cases(failing=False)
def test_result(case, backend):
    def results(x, layout):
        def pool(x):
            result = call(case, x, layout, backend)
            return result if "indices" in case else (result, None)

        y, indices = pool(x)
        found = {"want": y, "indices": indices}
        if "grad" in case:
            _, pullback, _ = jax.vjp(pool, x, has_aux=True)
            (found["grad"],) = pullback(jnp.ones_like(y))
        return {name: value for name, value in found.items() if name in case}

    inputs = [laid_out(case["inputs"], layout, case["dtype"]) for layout in LAYOUTS]
    everything = jax.jit(lambda inputs: list(map(results, inputs, LAYOUTS)))(inputs)
    for layout, found in zip(LAYOUTS, everything, strict=True):
        for name, value in found.items():
            expected = laid_out(case[name], layout, np.float64)
            message = f"{name} in layout {layout}"
            np.testing.assert_allclose(
                np.float64(value), expected, rtol=1e-6, err_msg=message, strict=True
            )


@cases(failing=True)
def test_error(case, backend):
    for layout in LAYOUTS:
        with pytest.raises(ValueError, match=f"{case['fn']}: {case['error_names']} "):
            call(case, laid_out(case["inputs"], layout, case["dtype"]), layout, backend)
