"""The CPU planner's choices for a given vector width, whatever this processor has."""

import jax
import numpy as np

from jaxpool._backends import extension


def equations(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith("jaxpool_"):
            yield equation
        for inner in equation.params.values():
            if hasattr(inner, "jaxpr"):
                yield from equations(inner.jaxpr)


def plans(pool, shape, dtype, backward, vector_bytes):
    """The text and the scratch of each kernel call that a pool makes."""

    def step(x):
        if not backward:
            return pool(x)
        y, pull_back = jax.vjp(pool, x)
        return pull_back(y)

    for call in equations(jax.make_jaxpr(step)(jax.ShapeDtypeStruct(shape, dtype)).jaxpr):
        params = {name: value for name, value in call.params.items() if name != "backend"}
        attributes = call.primitive.call(**params).attributes
        sides = call.invars, call.outvars
        yield extension.cpu.plan(
            call.primitive.name,
            *([(x.aval.dtype.name, x.aval.shape) for x in side] for side in sides),
            {name: np.asarray(value).tolist() for name, value in attributes.items()},
            vector_bytes,
        )
