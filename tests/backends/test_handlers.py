"""Calls straight into the FFI handlers, with nothing checked in Python."""

import random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxpool._backends import extension

X, Y = (2, 7, 6, 3), (2, 4, 3, 3)
ATTRIBUTES = {
    "first_axis": np.int64(1),
    "axes": np.array([7, 4, 3, 2, 1, 1, 1, 0, 6, 3, 2, 2, 1, 0, 0, 0], np.int64),
    "minimum": False,
    "activation": np.int32(0),
    "divisor_rule": np.int32(0),
    "divisor": np.float64(1),
}
x, y, offsets, indices = (X, "float32"), (Y, "float32"), (Y, "uint8"), (Y, "int32")


class Call(NamedTuple):
    target: str
    operands: list
    results: list
    attributes: dict = ATTRIBUTES

    def changed(self, **attributes):
        return self._replace(attributes=self.attributes | attributes)

    def with_field(self, index, value):
        axes = self.attributes["axes"].copy()
        axes[index % len(axes)] = value
        return self.changed(axes=axes)

    def __call__(self):
        """On random bits, which as offsets and indices point anywhere."""
        source = np.random.default_rng(0)
        arrays = [
            source.choice(np.uint8([0, 0, 0, 1, 5, 127, 255]), (*shape, jnp.dtype(dtype).itemsize))
            .view(jnp.dtype(dtype))
            .reshape(shape)
            for shape, dtype in self.operands
        ]
        results = [jax.ShapeDtypeStruct(*result) for result in self.results]
        call = jax.ffi.ffi_call(f"jaxpool_{self.target}", results)
        return [np.asarray(result).tobytes() for result in call(*arrays, **self.attributes)]


CALLS = [
    MAX := Call("extremum", [x], [y]),
    Call("extremum_offsets", [x], [y, offsets]),
    Call("gather", [x, offsets], [y]),
    SCATTER := Call("scatter", [y, offsets], [x]),
    Call("sum", [x], [y]),
    Call("spread", [y], [x]),
    Call("locate", [offsets], [indices]),
    Call("unpool", [y, indices], [x]),
    Call("pick", [x, indices], [y]),
]
NORM = Call("sum", [x], [y]).changed(p=2.0)
NORM_GRADIENT = NORM._replace(target="spread", operands=[y, x, y], results=[x])
mask, divisors = ((*X[:-1], 1), "uint8"), ((*Y[:-1], 1), "float32")
MEAN = Call("sum", [(X, "uint8"), mask, divisors], [y]).changed(modes=np.int64([1, 2]))
terms = (2, 1, 1, 1, X[-1]), "float32"
SCALED = Call("sum", [x, terms], [y]).changed(steps=np.int64([1, 2]))
TRANSFORMED_CALLS = [
    SCALED,
    MEAN,
    MEAN._replace(target="spread", operands=[y, mask, divisors], results=[x]),
    MEAN._replace(target="scatter", operands=[y, offsets], results=[x]),
    NORM_GRADIENT._replace(operands=[y, x, y, mask]).changed(modes=np.int64([3, 4])),
]


def test_the_target_names_never_change():
    former = "extremum", "extremum_offsets", "scatter", "sum", "spread", "byte_sum"
    former += "norm", "norm_gradient"
    regions = "align", "spread", "maximum", "maximum_indices", "gather", "scatter"
    statistics = "weighted_sum", "weighted_spread", "mean", "variance", "comoment"
    statistics += "deviations", "select", "take", "put"
    assert set(extension.cpu.handlers()) == {
        *(f"jaxpool_{name}" for name in statistics),
        *(f"jaxpool_{call.target}" for call in CALLS),
        *(f"jaxpool_staged_{name}" for name in former),
        *(f"jaxpool_roi_{name}" for name in regions),
    }


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (MAX._replace(operands=[x] * 4), "number of operands must be from 1 to [13], got 4"),
        (MAX.changed(maximum=True), "it has no attribute maximum"),
        (MAX._replace(attributes={"axes": ATTRIBUTES["axes"]}), "an attribute is missing"),
        (MAX._replace(results=[x]), "axis 1 of a buffer must have size 4, got 7"),
        (MAX._replace(operands=[(X[1:], "float32")]), "same rank"),
        (MAX._replace(operands=[(X, "int32")]), "same dtype"),
        (Call("sum", [(X, "int16")], [(Y, "int16")]), "values must be"),
        (SCATTER._replace(operands=[y, indices]), "offsets must be the narrowest"),
        (MAX.changed(first_axis=np.int64(3)), "first_axis must be from 0 to 2, got 3"),
        (MAX.changed(axes=np.int64([7, 4, 3])), "eight numbers per axis"),
        (MAX.changed(activation=np.int32(3)), "activation must be"),
        (MAX.changed(divisor=np.float64(0)), "divisor must be"),
        (MAX.changed(divisor=np.float32(2.5)), "divisor: Wrong scalar data type"),
        (MAX.with_field(3, 0), "stride must be from 1"),
        (MAX.with_field(2, 2**31), "window must be from 1 to 2147483647"),
        (MAX.with_field(5, 40), "out must be from"),
    ],
)
def test_a_malformed_call_is_an_error(call, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call()


def test_one_buffer_as_operand_and_result_is_an_error():
    image = jnp.zeros(X)
    axes = np.int64([7, 7, 3, 1, 1, 1, 1, 0, 6, 6, 3, 1, 1, 1, 1, 0])
    call = jax.ffi.ffi_call("jaxpool_extremum", image, input_output_aliases={0: 0})
    with pytest.raises(jax.errors.JaxRuntimeError, match="a result must not overlap"):
        jax.block_until_ready(call(image, **ATTRIBUTES | {"axes": axes}))


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (NORM.changed(p=6.5), "p must be above 0 and at most 6"),
        (NORM.changed(p=np.nan), "p must be above 0"),
        (NORM._replace(target="extremum"), "p is for a sum"),
        (NORM._replace(operands=[(X, "int32")]), "values must be"),
        (NORM._replace(operands=[x, mask, divisors]), "after the mask must be from 0 to 0, got 1"),
        (MEAN.changed(modes=np.int64([1])), "a mode for each pooled axis"),
        (MEAN.changed(modes=np.int64([1, 5])), "a padding mode must be from 0 to 4"),
        (MEAN._replace(target="gather"), "takes no padding modes"),
        (MEAN._replace(results=[(Y, "float16")]), "same dtype"),
        (SCALED.changed(steps=np.int64([1, 6])), "a step must be from 0 to 5"),
        (SCALED.changed(steps=np.int64([1])), "a float32 term of the source's rank"),
        (SCALED._replace(operands=[x, ((2, *Y), "float32")]), "whole or not at all"),
        (SCALED._replace(operands=[(X, "int32"), terms]), "steps take bytes or floats"),
        (SCALED.changed(p=2.0), "steps are for a forward pool with no p"),
        (MEAN._replace(operands=[x, x]), "the mask must be uint8"),
        (MEAN._replace(operands=[x, offsets]), "the mask may broadcast only"),
        (MEAN._replace(operands=[x, mask, y]), "the shape of the pooled mask"),
        (NORM._replace(operands=[(X, "float16")], results=[(Y, "float16")]), "must be float32"),
        (NORM_GRADIENT._replace(operands=[(Y, "float16"), x, y]), "must be float32"),
        (NORM_GRADIENT._replace(operands=[y, y, y]), "the shape of its value"),
        (NORM_GRADIENT._replace(operands=[y, x, x]), "the shape of its value"),
    ],
)
def test_a_malformed_load_or_store_is_an_error(call, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        call()


def mutated(call, draw):
    numbers = [-(2**63), -(2**31), -3, -1, 0, 1, 2, 3, 5, 1000, 2**30, 2**31 - 1, 2**31, 2**63 - 1]
    dtypes = ["bfloat16", "float8_e5m2", "int8", "uint8", "uint16", "int32", "uint32", "complex64"]
    buffers = [*call.operands, *call.results]
    where = draw.randrange(len(buffers))
    shape, dtype = buffers[where]
    most = 1000 if "modes" in call.attributes else 2**30  # a mode's padding is real work
    match draw.randrange(9):
        case 0:
            buffers[where] = tuple(draw.choice([size, size, 0, 1, 9]) for size in shape), dtype
        case 1:
            buffers[where] = draw.choice([(shape[1:], dtype), (shape, draw.choice(dtypes))])
        case 2:
            other = draw.choice(dtypes)
            buffers = [(shape, other if old == "float32" else old) for shape, old in buffers]
        case 3:
            ends = draw.choice([0, 1, 40]), draw.choice([0, 1, 40])
            buffers = [((ends[0], *shape[1:-1], ends[1]), dtype) for shape, dtype in buffers]
        case 4:
            name = draw.choice(["first_axis", "activation", "divisor_rule", "divisor"])
            return call.changed(**{name: type(ATTRIBUTES[name])(draw.choice(numbers[1:-2]))})
        case 5:
            return call.with_field(draw.randrange(16), draw.choice(numbers))
        case 6:  # a huge window, with the padding that keeps the output's size
            more = min(most, draw.choice([2, 10**5, 2**30]))
            return call.with_field(2, 3 + more).with_field(draw.choice([5, 6]), 1 + more)
        case 7:  # the same for the dilation and for the stride
            far = min(most, draw.choice([3, 10**5, 2**29]))
            field, padding = draw.choice([(4, 2 * far - 1), (3, 3 * far - 5)])
            return call.with_field(field, far).with_field(draw.choice([5, 6]), padding)
        case 8:
            return call._replace(target=draw.choice(CALLS).target)
    count = len(call.operands)
    return call._replace(operands=buffers[:count], results=buffers[count:])


@pytest.mark.parametrize(
    "sound",
    [*CALLS, *(pytest.param(call, marks=pytest.mark.cpu) for call in TRANSFORMED_CALLS)],
    ids=lambda call: call.target,
)
def test_hostile_calls_get_an_error_or_a_defined_result(sound):
    draw, outcomes = random.Random(sound.target), set()
    for _ in range(60):
        call = mutated(sound, draw)
        call = mutated(call, draw) if draw.random() < 0.3 else call
        try:
            assert call() == call(), call
            outcomes.add("result")
        except jax.errors.JaxRuntimeError as error:
            assert f"INVALID_ARGUMENT: jaxpool_{call.target}: " in str(error), call
            outcomes.add("error")
    assert outcomes == {"result", "error"}
