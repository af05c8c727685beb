import re

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import jaxpool

pytestmark = pytest.mark.cpu
X = jax.ShapeDtypeStruct((8, 32, 32, 32), np.float32)


def rows(table):
    return [re.split(r"  +", line) for line in table.splitlines()[1:]]


def place(function, line=1):
    return f"test_explain.py:{function.__code__.co_firstlineno + line}"


def slope(function):
    return jax.grad(lambda x: (function(x) ** 2).sum())


def smooth(x):
    return jaxpool.avg_pool(x, 3, 1, "SAME")


def pyramid(x):
    return sum(jaxpool.max_pool(x, (size, 5), 1, "SAME") for size in (5, 9, 9))


@pytest.mark.parametrize("transform", [lambda f: f, slope, lambda f: slope(jax.checkpoint(f))])
def test_a_row_for_each_distinct_pool(transform):
    inner = jax.jit(smooth)
    text = jaxpool.explain(transform(lambda x: pyramid(inner(inner(smooth(x))))), X)
    shapes = "float32[8,32,32,32] -> [8,32,32,32]"
    assert sorted(row[:5] for row in rows(text)) == [
        ["1", "max_pool 5x5/1", place(pyramid), shapes, "native"],
        ["2", "max_pool 9x5/1", place(pyramid), shapes, "native"],
        ["3", "avg_pool 3x3/1", place(smooth), shapes, "native"],
    ]


def test_it_takes_what_the_function_takes():
    def model(x, train, *, window):
        return (jaxpool.max_pool(x, window) if train else x), "a label"

    assert rows(jaxpool.explain(model, X, True, window=2))[0][1] == "max_pool 2x2/1"
    assert jaxpool.explain(model, X, train=False, window=2) == "No pool is reached."

    network = eqx.nn.Sequential([eqx.nn.Lambda(jax.nn.relu), eqx.nn.Lambda(smooth)])
    assert rows(jaxpool.explain(lambda m, x: (m, m(x)), network, X))[0][2] == place(smooth)

    network = nnx.Sequential(nnx.BatchNorm(32, rngs=nnx.Rngs(0)), smooth)
    assert rows(jaxpool.explain(lambda m, x: m(x), network, x=X))[0][2] == place(smooth)


def test_under_the_patch_it_names_the_users_line_and_what_lax_kept():
    def model(x):
        x = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
        x = lax.reduce_window(x, 1.0, lax.mul, (1, 2, 2, 1))
        x = lax.reduce_window(x, 0.0, lax.max, (1, 2, 2, 1))
        return lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), base_dilation=(1, 2, 1, 1))

    with jaxpool.patch():
        jitted = jax.jit(model)
        jitted.trace(X)
    pools, constants, left = jaxpool.explain(jitted, X).split("\n\n")
    assert [row[:3] for row in rows(pools)] == [["1", "reduce_window_add 3x3/1", place(model)]]
    assert constants.startswith("Not listed: 1 ")
    assert [(row[2], row[4]) for row in rows(left)] == [
        (place(model, 2), "the computation is no maximum, minimum or sum"),
        (place(model, 3), "it starts from 0.0, which is not the identity of max"),
        (place(model, 4), "it has a base dilation"),
    ]
    (row,) = rows(jaxpool.explain(nn.max_pool, X, (2, 2)))
    assert row[2].startswith("flax/linen/pooling.py:") and "patch() was off" in row[4]


def test_the_details_name_the_kernel_and_its_scratch():
    step = slope(lambda x: jaxpool.max_pool(x, 9, 1, "SAME"))
    for platform in ("cpu", "cuda"):
        _, *passes = jaxpool.explain(step, X, platform=platform, details=True).split("\n\n")
        assert passes[0].startswith("jvp(max_pool): extremum_offsets\n")
        assert "float32[8,32,32,32], uint8[8,32,32,32] -> float32[8,32,32,32]" in passes[1]
        assert all(" bytes" in text and "XLA to compile" not in text for text in passes)


def test_a_rewrite_has_a_reason():
    text = jaxpool.explain(jaxpool.max_pool, X, 3, 1, "REFLECT", platform="gpu", details=True)
    table, rewritten, plain = text.split("\n\n")
    assert rows(table)[0][5].startswith("nothing here applies padding modes")
    assert "becomes: other primitives, as nothing here applies padding modes" in rewritten
    assert "float32[8,34,34,32] -> float32[8,32,32,32]" in plain


def test_it_runs_nothing_and_leaves_no_trace():
    pool, huge = jax.jit(smooth), X.update(shape=(2**20, 1024, 1024, 3))
    assert jaxpool.explain(pool, huge) == jaxpool.explain(pool, huge) != ""
    assert "no kernels for tpu" in jaxpool.explain(pool, X, platform="tpu")
    assert jaxpool.explain(jnp.sin, X).startswith("No pool")
    with pytest.raises(ValueError, match="explain: platform must be one of"):
        jaxpool.explain(pool, X, platform="metal")
