"""Arguments as people type them, and the errors for the rest. Tracing alone shows both."""

import functools
import inspect
import re
from fractions import Fraction

import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool

X = np.zeros((2, 8, 9, 3), np.float32)
REQUIRED = {
    "max_pool": {"window_shape": (2, 2)},
    "min_pool": {"window_shape": (2, 2)},
    "avg_pool": {"window_shape": (2, 2)},
    "sum_pool": {"window_shape": (2, 2)},
    "lp_pool": {"window_shape": (2, 2)},
    "adaptive_max_pool": {"output_shape": (3, 3)},
    "adaptive_avg_pool": {"output_shape": (3, 3)},
    "global_max_pool": {},
    "global_avg_pool": {},
    "fractional_max_pool": {"window_shape": 2, "output_shape": (3, 3), "key": jax.random.key(0)},
    "max_unpool": {"indices": np.zeros(X.shape, np.int32), "output_shape": (3, 3)},
}


def bound(name, **options):
    return functools.partial(getattr(jaxpool, name), **REQUIRED[name] | options)


def taking(argument):
    return [n for n in REQUIRED if argument in inspect.signature(getattr(jaxpool, n)).parameters]


def on_shape(function, shape, dtype=np.float32):
    return jax.eval_shape(function, jax.ShapeDtypeStruct(shape, dtype))


def spellings(value):
    """Other ways to write a pair of equal sizes."""
    pair = [value, value]
    return [value, np.int8(value), np.array(value), pair, np.uint16(pair), jnp.array(pair)]


@pytest.mark.parametrize(
    ("argument", "clean", "forms"),
    [
        ("window_shape", (3, 3), spellings(3)),
        ("strides", (2, 2), spellings(2)),
        ("strides", (1, 1), [None]),
        ("dilation", (2, 2), spellings(2)),
        ("output_shape", (4, 4), spellings(4)),
        ("padding", ((1, 1), (1, 1)), [*spellings(1), [1, [1, 1]], np.ones((2, 2), int)]),
        ("padding", ((0, 0), (0, 0)), ["VALID", "valid", 0]),
        ("padding", ((0, 1), (0, 1)), ["SAME", "same", np.str_("Same")]),
        ("padding", ((1, 0), (1, 0)), ["SAME_LOWER", "same_lower"]),
        ("axes", (1, 2), [None, [2, 1], (-3, -2), np.array([1, 2]), jnp.arange(1, 3), range(1, 3)]),
        ("ceil_mode", True, [1, np.True_, jnp.array(True)]),
        ("divisor_override", 3.0, [3, np.uint8(3), jnp.bfloat16(3), np.array(3.0), Fraction(3)]),
        ("p", 2.0, [2, np.int64(2), np.float32(2)]),
    ],
)
def test_spellings_give_the_same_program(argument, clean, forms):
    for name in taking(argument):
        expected = str(jax.make_jaxpr(bound(name, **{argument: clean}))(X))
        for form in forms:
            assert str(jax.make_jaxpr(bound(name, **{argument: form}))(X)) == expected, (name, form)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_flax_calls_work_unchanged(name):
    ours, theirs = getattr(jaxpool, name), getattr(flax.linen, name)
    signatures = [
        [(p.name, p.default) for p in parameters.values() if p.kind != p.KEYWORD_ONLY]
        for parameters in (inspect.signature(f).parameters for f in (ours, theirs))
    ]
    # Left out, `count_include_pad` has Flax's value in every call that Flax takes.
    unset = {("count_include_pad", None): ("count_include_pad", True)}
    assert [unset.get(parameter, parameter) for parameter in signatures[0]] == signatures[1]
    for shape in [(7, 6, 3), (2, 2, 7, 6, 3)]:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        arguments = (3, 2), (2, 1), "SAME"
        np.testing.assert_allclose(ours(x, *arguments), theirs(x, *arguments), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("max_pool", {"window_shape": (2,)}, (2, 8, 8, 3)),
        ("max_pool", {"window_shape": (2, 2, 2)}, (1, 7, 8, 3)),
        ("max_pool", {"window_shape": 2, "axes": -1}, (2, 8, 9, 2)),
        ("max_pool", {"window_shape": (3, 2), "axes": (3, 0)}, (1, 8, 9, 1)),
        ("avg_pool", {"window_shape": 2, "axes": (0, 1, 2, 3)}, (1, 7, 8, 2)),
        ("avg_pool", {"padding": (5, (-2, 0))}, (2, 17, 6, 3)),
        ("avg_pool", {"window_shape": 10, "strides": 3, "ceil_mode": True}, (2, 1, 1, 3)),
        ("adaptive_avg_pool", {"output_shape": (None, 20)}, (2, 8, 20, 3)),
        ("adaptive_max_pool", {"output_shape": (None, 2), "axes": (3, 1)}, (2, 2, 9, 3)),
        ("global_max_pool", {}, (2, 3)),
        ("global_avg_pool", {"axes": (-1, 1), "keepdims": True}, (2, 1, 9, 1)),
        ("fractional_max_pool", {"output_shape": (4,)}, (2, 8, 4, 3)),
        ("max_unpool", {"output_shape": (5, 20), "axes": (3, 1)}, (2, 20, 9, 5)),
    ],
)
def test_output_shapes(name, options, expected):
    assert on_shape(bound(name, **options), X.shape).shape == expected


def test_lists_are_arrays():
    y = jaxpool.max_pool([[1], [3], [2]], [2])
    np.testing.assert_array_equal(y, [[3], [3]])
    np.testing.assert_array_equal(jaxpool.max_unpool([5.0], [1], 2, axes=0), [0, 5])


@pytest.mark.parametrize("shape", [(0, 8, 9, 3), (2, 8, 9, 0)])
def test_an_empty_batch_or_channel_axis(shape, backend):
    def result_and_gradient(name, x):
        options = {"indices": np.zeros(shape, int)} if name == "max_unpool" else {}
        y, pullback = jax.vjp(bound(name, backend=backend, **options), x)
        return y, *pullback(y)

    results = jax.jit(lambda x: [result_and_gradient(name, x) for name in REQUIRED])
    for y, gradient in results(np.zeros(shape, np.float32)):
        assert (y.shape[0], y.shape[-1], gradient.shape) == (shape[0], shape[-1], shape)


@pytest.mark.parametrize("window", [2, 5, 40])
def test_a_padded_empty_axis_has_only_empty_windows(window, backend):
    x = np.zeros((3, 0, 80, 3), np.float32)
    options = {"strides": (1, window), "padding": ((1, 1), (0, 0)), "backend": backend}
    empty = np.zeros((3, 2, 80 // window, 3), np.float32)
    np.testing.assert_array_equal(jaxpool.max_pool(x, (1, window), **options), empty - np.inf)
    np.testing.assert_array_equal(jaxpool.avg_pool(x, (1, window), **options), empty)


BAD_SIZES = [0, -1, (2, 0), 2**31, 2**70, (2, 2, 2, 2)]
NOT_SIZES = [2.0, "2", True, (2, 1.5), ((2, 2), (2, 2)), np.ones(2)]


@pytest.mark.parametrize(
    ("argument", "error", "values"),
    [
        ("window_shape", ValueError, [*BAD_SIZES, (2, 10)]),
        ("window_shape", TypeError, [*NOT_SIZES, None]),
        ("strides", ValueError, [*BAD_SIZES, (2,), ()]),
        ("strides", TypeError, NOT_SIZES),
        ("dilation", ValueError, [*BAD_SIZES, (2,)]),
        ("dilation", TypeError, [*NOT_SIZES, None]),
        ("output_shape", ValueError, [*BAD_SIZES, 2**30]),
        ("output_shape", TypeError, NOT_SIZES),
        ("padding", ValueError, ["full", "", (1,), ((1, 1, 1), 1), 2**31, -(2**31), 2**30, 2**29]),
        ("padding", TypeError, [0.5, None, ("SAME", "SAME"), ((1, 1), (1, 0.5))]),
        ("axes", ValueError, [(1, 1), (1, -3), (1, 4), (-5, 1)]),
        ("axes", TypeError, ["hw", (1.0, 2.0), {1, 2}]),
        ("activation", ValueError, ["gelu", "", jax.nn.relu]),
        ("backend", ValueError, ["gpu", None]),
        ("ceil_mode", TypeError, ["yes", None, 2, (True, True)]),
        ("return_indices", TypeError, ["yes", 2]),
        ("count_include_pad", TypeError, ["yes", 2]),
        ("keepdims", TypeError, ["yes", 2]),
        ("divisor_override", ValueError, [0, -0.0, np.nan, 10**400]),
        ("divisor_override", TypeError, ["4", 1j, (1, 2), True]),
        ("p", ValueError, [0, -1, -np.inf, np.nan]),
        ("p", TypeError, ["2", None, 2j]),
        ("key", TypeError, [None, 0, np.zeros(2), jax.random.split(jax.random.key(0))]),
    ],
)
def test_errors_name_the_function_the_argument_and_the_value(argument, error, values):
    for name in taking(argument):
        for value in values:
            message = f"(?sm)^{name}: {argument} must be .+, got {re.escape(repr(value))}$"
            with pytest.raises(error, match=message):
                on_shape(bound(name, **{argument: value}), X.shape)


@pytest.mark.parametrize(
    "argument",
    ["window_shape", "strides", "padding", "dilation", "output_shape", "axes", "ceil_mode", "p"],
)
def test_traced_arguments(argument):
    for name in taking(argument):
        with pytest.raises(TypeError, match=f"{name}: {argument} must be static"):
            jax.eval_shape(lambda n, name=name: bound(name, **{argument: (n, n)})(X), 1)


@pytest.mark.parametrize("name", REQUIRED)
def test_inputs_that_are_not_numbers(name):
    for inputs in ("text", None, [[1], [2, 3]], [2**80], jax.random.split(jax.random.key(0))):
        with pytest.raises(TypeError, match=f"{name}: (inputs|values) must be an array of numbers"):
            bound(name)(inputs)


@pytest.mark.parametrize(
    ("name", "options", "shape", "message"),
    [
        ("max_pool", {"window_shape": (2, 10)}, X.shape, "along axis 2, of size 9"),
        ("max_pool", {"padding": -4}, X.shape, "along axis 1, of size 8"),
        ("max_pool", {"dilation": 2**31 - 1}, X.shape, "window_shape .* extent below 2.31"),
        ("max_pool", {"window_shape": 2}, (8, 3), "axes must be given"),
        ("global_avg_pool", {}, (8, 3), "axes must be given"),
        ("avg_pool", {}, (1, 2**31, 2, 1), "inputs must be of a size below 2.31"),
        ("min_pool", {"return_indices": True}, (1, 2**16, 2**16, 1), "indices fit int32"),
        ("adaptive_max_pool", {"return_indices": True}, (1, 2**16, 2**16, 1), "indices fit int32"),
        ("max_unpool", {"output_shape": 2**16}, X.shape, "indices fit int32"),
        ("max_unpool", {}, (2, 8, 9, 4), "indices must be of the shape of values"),
        ("adaptive_avg_pool", {}, (2, 0, 9, 3), "non-empty along the pooled axis 1"),
        ("fractional_max_pool", {"output_shape": 8}, X.shape, "at most 7 along axis 1, of size 8"),
        ("lp_pool", {"backend": "cudnn"}, X.shape, "cuDNN has no such pool"),
        ("fractional_max_pool", {"backend": "cudnn"}, X.shape, "cuDNN has no such pool"),
        ("max_unpool", {"backend": "cudnn"}, X.shape, "cuDNN has no such pool"),
    ],
)
def test_errors_that_depend_on_the_input(name, options, shape, message):
    with pytest.raises(ValueError, match=f"^{name}: .*{message}"):
        on_shape(bound(name, **options), shape)


def test_unpooling_indices_must_be_integers():
    with pytest.raises(TypeError, match="max_unpool: indices must be of an integer dtype"):
        bound("max_unpool", indices=X)(X)


@pytest.mark.parametrize("convert", [list, np.array])
def test_an_index_beyond_int32_does_not_wrap_around(convert, backend):
    indices = convert([2**32 + 1, 1 - 2**32, 2])
    y = jaxpool.max_unpool(np.float32([7, 8, 9]), indices, 3, axes=0, backend=backend)
    np.testing.assert_array_equal(y, [0, 0, 9])


def test_the_environment_replaces_only_auto(monkeypatch):
    monkeypatch.setenv("JAXPOOL_BACKEND", "fastest")
    assert on_shape(bound("max_pool", backend="xla"), X.shape).shape == (2, 7, 8, 3)
    with pytest.raises(ValueError, match=r"max_pool: JAXPOOL_BACKEND must be one of .*'fastest'"):
        on_shape(bound("max_pool"), X.shape)
