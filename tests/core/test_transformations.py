"""Every JAX transformation, and the programs that they compile to."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, jet
from programs import (
    CALLS,
    assert_same,
    compiled,
    every_call,
    kernels,
    operations,
    run,
    tied,
    with_derivatives,
)

import jaxpool

X = np.random.default_rng(0).normal(size=(2, 5, 4, 2)).astype(np.float32)


def pools(x, backend):
    y = jaxpool.max_pool(x, (3, 2), (2, 1), "SAME", backend=backend)
    return jaxpool.avg_pool(jnp.sin(y), (2, 2), 1, "SAME", backend=backend)


def by_slicing(x):
    """`pools`, in operations whose every derivative JAX knows."""
    x = jnp.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)], constant_values=-jnp.inf)
    y = jnp.stack([x[:, i : i + 5 : 2, j : j + 4] for i in range(3) for j in range(2)]).max(0)
    y = jnp.pad(jnp.sin(y), [(0, 0), (0, 1), (0, 1), (0, 0)])
    return sum(y[:, i : i + 3, j : j + 4] for i in range(2) for j in range(2)) / 4


def loss_of(f):
    return lambda x: (f(x) ** 3).sum()


def along_x(derivative):
    return lambda x: (derivative(x) * X).sum()


def scanned(f):
    def step(x, _):
        return x * loss_of(f)(x), f(x)

    return lambda x: lax.scan(step, x, length=2)[1]


def branched(f):
    return lambda x: lax.cond(x[0, 0, 0, 0] > 0, f, lambda x: -f(-x), x)


TRANSFORMATIONS = {
    "grad and jvp": with_derivatives,
    "linearize": lambda f: lambda x: jax.linearize(f, x)[1](x),
    "hessian": lambda f: jax.hessian(loss_of(f)),
    "reverse over forward": lambda f: jax.jacrev(jax.jacfwd(loss_of(f))),
    "third derivative": lambda f: jax.grad(along_x(jax.grad(along_x(jax.grad(loss_of(f)))))),
    "checkpoint": lambda f: jax.grad(loss_of(jax.checkpoint(f))),
    "scan": lambda f: with_derivatives(scanned(f)),
    "vmap of cond": lambda f: lambda x: jax.vmap(with_derivatives(branched(f)))(jnp.stack([x, -x])),
    "cond": lambda f: with_derivatives(branched(f)),
}


@functools.cache
def expected(name):
    return run(TRANSFORMATIONS[name](by_slicing), X)


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformation(backend, name):
    transformed = TRANSFORMATIONS[name](functools.partial(pools, backend=backend))
    assert_same(run(transformed, X), expected(name), 1e-4)


def test_second_derivative_of_unpooling(backend):
    indices = np.array([3, 0, 3, -1, 9]).reshape(1, 5, 1)

    def loss(values):
        return (
            jaxpool.max_unpool(values.reshape(1, 5, 1), indices, (4,), backend=backend) ** 3
        ).sum()

    hessian = run(jax.hessian(loss), np.arange(5, dtype=np.float32))
    np.testing.assert_array_equal(hessian, np.diag([0, 6, 12, 0, 0]))


def test_linear_transpose_of_an_average(backend):
    pool = functools.partial(jaxpool.avg_pool, window_shape=(2,), strides=2, backend=backend)
    x = np.zeros((1, 4, 1), np.float32)
    (dx,) = jax.linear_transpose(pool, x)(np.array([[[2], [6]]], np.float32))
    np.testing.assert_array_equal(dx.ravel(), [1, 1, 3, 3])


@pytest.mark.parametrize("name", CALLS)
def test_jet_gives_the_derivatives_along_a_line(name):
    def function(x):
        return jnp.sin(jax.tree.leaves(CALLS[name](jnp.exp(x / 4)))[0])

    def both(x, v):
        def slope(x):
            return jax.jvp(function, (x,), (v,))[1]

        return jet.jet(function, (x,), ([v, 0 * v],))[1], list(jax.jvp(slope, (x,), (v,)))

    assert_same(*run(both, X, X[::-1]), 1e-4)


@pytest.mark.parametrize("pool", [jaxpool.avg_pool, jaxpool.sum_pool])
def test_checkify_reports_a_nan_that_a_pool_makes(pool):
    checked = checkify.checkify(lambda x: pool(x, 2, axes=0), checkify.float_checks)
    assert checked(np.float32([np.inf, 1]))[0].get() is None
    assert "nan generated" in checked(np.float32([np.inf, -np.inf]))[0].get()


def test_eager_calls_compile_once(backend, caplog):
    def compilations(*args, **options):
        caplog.clear()
        with jax.log_compiles():
            jaxpool.max_pool(*args, **options, backend=backend)
        return caplog.text.count("Finished XLA compilation")

    x = jax.device_put(tied(1, 7, 11, 3))
    assert compilations(x, (3, 3), (2, 2), "SAME") == 1
    assert compilations(x, (3, 3), (2, 2), "SAME") == 0
    assert compilations(x, [np.int64(3), 3], 2, "same", axes=(2, 1)) == 0
    with pytest.raises(TypeError, match="window_shape"):  # though it equals what was remembered
        compilations(x, (3.0, 3.0), (2, 2), "SAME")


@pytest.mark.parametrize(("outer", "inner"), [(0, 0), (1, 3), (4, 1), (2, 2), (3, 3)])
def test_nested_vmap_on_any_axis_is_one_call(backend, outer, inner):
    calls = every_call(backend, {name: CALLS[name] for name in ("avg", "unpool")})
    x = tied(2, 3, 6, 4, 5)
    moved = np.moveaxis(np.moveaxis(x, 1, 1 + inner), 0, outer)
    mapped = compiled(jax.vmap(jax.vmap(calls, inner), outer), moved)
    single, results = one_by_one(backend)
    assert_same(mapped(moved), results)
    assert kernels(mapped) == kernels(single)
    assert operations(mapped)["while"] == operations(single)["while"]


@functools.cache
def one_by_one(backend):
    x = tied(2, 3, 6, 4, 5)
    single = compiled(every_call(backend, {n: CALLS[n] for n in ("avg", "unpool")}), x[0, 0])
    results = [single(image) for image in x.reshape(6, 6, 4, 5)]
    return single, jax.tree.map(lambda *y: np.stack(y).reshape(2, 3, *y[0].shape), *results)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 2), (1, 3)], ids=str)
def test_vmap_over_either_operand_of_unpooling(backend, in_axes):
    unpool = functools.partial(jaxpool.max_unpool, output_shape=(4, 3), backend=backend)
    stacks = tied(3, 2, 2, 5), tied(3, 2, 2, 5, dtype=np.int32, seed=1) * 2
    pairs = list(zip(stacks, in_axes, strict=True))
    mapped = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs]
    batched = [x[[0, 0, 0]] if axis is None else x for x, axis in pairs]
    assert_same(run(jax.vmap(unpool, in_axes), *mapped), unpool(*batched))


def test_strict_promotion_and_jaxs_own_checks(backend):
    x = jax.ShapeDtypeStruct((2, 8, 6, 3), jnp.bfloat16)
    for x64 in (False, True):
        with (
            jax.numpy_dtype_promotion("strict"),
            jax.numpy_rank_promotion("raise"),
            jax.enable_checks(True),
            jax.enable_x64(x64),
        ):
            lowered = jax.jit(every_call(backend)).lower(x)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(lowered.out_info)} == {
            "bfloat16",
            "int32",
        }
        assert "f64>" not in lowered.as_text()


@pytest.mark.parametrize("layout", [(1, 2), (2, 3)], ids=["channels last", "channels first"])
@pytest.mark.parametrize(
    ("pool", "calls"),
    [
        (jaxpool.max_pool, {"extremum_offsets": 1, "scatter": 1}),
        (jaxpool.avg_pool, {"sum": 1, "spread": 1}),
    ],
    ids=["max", "avg"],
)
def test_the_gradient_is_two_kernel_calls(pool, calls, layout):
    def loss(x):
        return (pool(x, 3, 2, "SAME", axes=layout, backend="native") ** 2).sum()

    executable = compiled(jax.grad(loss), tied(2, 16, 16, 16))
    assert kernels(executable) == calls
    slow = {"scatter", "select-and-scatter", "reduce-window", "while", "transpose", "copy"}
    assert not slow & set(operations(executable))


def test_a_forward_pass_computes_no_offsets():
    executable = compiled(lambda x: jaxpool.max_pool(x, 2, backend="native"), X)
    assert kernels(executable) == {"extremum": 1}


@pytest.mark.parametrize("where", [None, np.ones(X.shape, bool)], ids=["plain", "masked"])
def test_a_checkpoint_finds_offsets_only_when_it_recomputes(where):
    @jax.checkpoint
    def loss(x):
        return (jaxpool.max_pool(x, 3, where=where, backend="native") ** 2).sum()

    calls = kernels(compiled(jax.value_and_grad(loss), X))
    first_valid = where is not None  # one more call, on the mask
    assert calls == {"extremum": 1, "extremum_offsets": 1 + first_valid, "scatter": 1}


@pytest.mark.parametrize(
    ("pool", "window", "options", "saved"),
    [
        (jaxpool.max_pool, 3, {}, ["uint8"]),
        (jaxpool.min_pool, (15, 17), {"activation": "relu"}, ["uint8"]),
        (jaxpool.max_pool, 16, {}, ["uint16"]),
        (jaxpool.avg_pool, 3, {}, []),
        (jaxpool.avg_pool, 3, {"activation": "relu"}, ["bool"]),
    ],
)
def test_the_gradient_saves_at_most_an_offset_per_output(backend, pool, window, options, saved):
    def forward(x):
        return jax.vjp(lambda x: pool(x, window, 2, **options, backend=backend), x)

    y, pull_back = jax.eval_shape(forward, jax.ShapeDtypeStruct((2, 32, 32, 8), np.float32))
    residuals = [(leaf.shape, leaf.dtype.name) for leaf in jax.tree.leaves(pull_back)]
    assert residuals == [(y.shape, dtype) for dtype in saved]
