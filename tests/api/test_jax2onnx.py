"""Models reach ONNX Runtime through jax2onnx, with pools as ONNX's own operators."""

import collections

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import assert_same

import jaxpool

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

X = np.random.default_rng(0).normal(size=(2, 13, 12, 3)).astype(np.float32)


def converted(function, shape=X.shape):
    """The function's results in ONNX Runtime, and how often each pooling operator occurs."""
    import onnxruntime  # both are slow to import, and only in the `test-slow` extra
    from jax2onnx import to_onnx

    model = to_onnx(function, [shape])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    operators = (node.op_type for node in model.graph.node if node.op_type.endswith("Pool"))
    return session.run(None, {session.get_inputs()[0].name: X}), collections.Counter(operators)


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = jaxpool.max_pool(nn.Conv(8, (3, 3))(x), 3, 2, "SAME", activation="relu")
        x = jaxpool.avg_pool(nn.relu(nn.Conv(8, (3, 3))(x)), 2, 2, backend="xla")
        return nn.Dense(4)(jaxpool.global_avg_pool(x) + jaxpool.global_max_pool(x))


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_cnn(batch):
    variables = Cnn().init(jax.random.key(0), X)
    results, operators = converted(lambda x: Cnn().apply(variables, x), (batch, *X.shape[1:]))
    assert_same(results, [Cnn().apply(variables, X)], 1e-5)
    assert operators == dict.fromkeys(
        ["MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"], 1
    )


def test_other_calls_and_that_they_still_run_in_jax_afterwards():
    def program(x):
        return [
            jaxpool.min_pool(x, 2, dilation=2, axes=(2, 3), activation="relu6"),
            jaxpool.max_pool(x, 2, 2, ceil_mode=True, axes=(1, 3)),
            jaxpool.avg_pool(x, 3, 2, 1, False, ceil_mode=True),
            jaxpool.avg_pool(x, 3, 2, 1, ceil_mode=True),
            jaxpool.sum_pool(x[0], (3,), padding=[(2, 0)]),
            jaxpool.avg_pool(x, 3, 1, "REFLECT"),
            jaxpool.max_pool(x, 2, padding=-1),
            jaxpool.adaptive_avg_pool(x, (5, 7)),
            jaxpool.adaptive_max_pool(x, (5, 7)),
            jaxpool.global_avg_pool(x, where=x[..., :1] > 0),
            *jaxpool.max_pool(x, 2, 2, return_indices=True),
        ]

    assert_same(converted(program)[0], jax.jit(program)(X), 1e-5)


def test_a_patched_model():
    def program(x):
        return jnp.tanh(jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 2, 2, 1), (1,) * 4, "VALID"))

    halving = {"window_shape": (2, 2), "strides": (2, 2)}
    with jaxpool.patch():
        results, operators = converted(lambda x: nn.max_pool(program(x), **halving))
    assert_same(results, [nn.max_pool(program(X), **halving)], 1e-5)
    assert operators == {"AveragePool": 1, "MaxPool": 1}
