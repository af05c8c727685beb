"""Every context that a pool may find itself in. A new one is one line.

A context is a measure and a way to run it. A measure makes a program of `(x, dx)` from a pool.
A way runs that program, and must get what plain, eager calls do.
"""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import checkify
from jax.sharding import AxisType
from programs import compiled, run

import jaxpool
from jaxpool._backends import extension


def value(pool):
    return lambda x, dx: pool(x)


def tangent(pool):
    return lambda x, dx: jax.jvp(pool, (x,), (dx,))


def gradient(pool):
    def program(x, dx):
        y, pull_back = jax.vjp(pool, x)
        return y, *pull_back(_weights(y))

    return program


def rematerialised(pool):
    return gradient(jax.checkpoint(pool))


def _weights(y):
    """They differ by place, and are split as `y` is."""
    return jnp.ones_like(y) * (np.arange(y.size) % 5 - 1).reshape(y.shape).astype(y.dtype)


def second_derivatives(pool):
    """Forward and reverse over reverse. `0 * inf` has no right value, so the values are finite."""
    slope = jax.grad(lambda x: (pool(x) ** 2).sum() / 64)

    def program(x, dx):
        x = jnp.where(jnp.isfinite(x), x, 2)
        return jax.jvp(slope, (x,), (dx,)), jax.vjp(slope, x)[1](dx)

    return program


def among_neighbours(pool):
    return lambda x, dx: jax.nn.relu(pool(jax.nn.relu(2 * x + dx)) - 1)


def _flags(*flags, way=run):
    def within(program, *args):
        with contextlib.ExitStack() as stack:
            for flag, *setting in flags:
                stack.enter_context(flag(*setting))
            return way(program, *args)

    return within


def eagerly(program, *args):
    return program(*map(jnp.asarray, args))


def _in_float64(program, *args):
    with jax.enable_x64():
        results = run(program, *(x.astype(np.float64) for x in args))
    assert all(y.dtype == np.float64 for y in jax.tree.leaves(results))
    return jax.tree.map(np.float32, results)


def _stops_if(is_flagged):
    return pytest.raises(FloatingPointError) if is_flagged else contextlib.nullcontext()


def _with_debug_flags(program, x, dx):
    """They stop just where the results have a NaN, or the infinity of a window that is empty."""
    finite = np.nan_to_num(x, posinf=0, neginf=0)
    executable = compiled(program, x, dx)
    results, has_infinity = executable(x, dx), not np.isfinite(executable(finite, dx)).all()
    with jax.debug_nans(), jax.debug_infs(), _stops_if(has_infinity):
        eagerly(program, finite, dx)
    with jax.debug_nans(), _stops_if(np.isnan(results).any()):
        jax.jit(program)(x, dx)
    return results


def _checkified(program, *args):
    return run(lambda *args: checkify.checkify(program, checkify.float_checks)(*args)[1], *args)


def _last(results):
    return jax.tree.map(lambda y: y[-1], results)


def _stacked(args, axis=0):
    """Each array after another one, whose results are dropped."""
    return [np.stack([-x[::-1], x], axis) for x in args]


def _mapped(axis):
    return lambda program, *args: _last(run(jax.vmap(program, axis), *_stacked(args, axis)))


def _scanned(program, *args):
    return _last(run(lambda *args: lax.map(lambda pair: program(*pair), args), *_stacked(args)))


def _in_a_loop_and_a_branch(program, *args):
    def whole(count, *args):
        def step(i, results):
            return lax.cond(i == count - 1, lambda: program(*args), lambda: results)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(program, *args))
        return lax.fori_loop(0, count, step, zeros)

    return run(whole, 2, *args)


def _donated(program, *args):
    """The gradient has the shape of the arguments, so XLA puts it where one of them was."""
    donating = jax.jit(program, donate_argnums=0).lower(*args)
    return donating.compile({"xla_backend_optimization_level": 0})(*map(jnp.array, args))


def _written_back(program, x, dx):
    """The operand is a slice at an odd address, and the last result goes back in its place."""

    def whole(buffer):
        *results, last = program(buffer[1:-2].reshape(x.shape), dx)
        return *results, buffer.at[1:-2].set(last.ravel())

    *results, buffer = _donated(whole, np.pad(x.ravel(), (1, 2)))
    return *results, buffer[1:-2].reshape(x.shape)


def _exported(program, *args):
    allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, extension.cpu.handlers()))
    module = jax.export.export(jax.jit(program), disabled_checks=allowed)(*args)
    return run(jax.export.deserialize(module.serialize()).call, *args)


def _mesh(*kinds):
    return jax.make_mesh((2, 2), ("a", "b"), kinds, devices=jax.devices("cpu"))


def _on_a_mesh(kind, *specs):
    def on_mesh(program, *args):
        with jax.set_mesh(_mesh(kind, kind)):
            return run(program, *map(jax.device_put, args, specs * 2))

    return on_mesh


def _in_shard_map(spec):
    """Devices along "a" get an array each. Within them, "b" is an `Explicit` axis."""

    def in_shard_map(program, *args):
        def shard(*args):
            return jax.tree.map(lambda y: y[None], program(*(x[0] for x in args)))

        with jax.set_mesh(_mesh(AxisType.Explicit, AxisType.Explicit)):
            args = [jax.device_put(x, P("a", *spec)) for x in _stacked(args)]
            mapped = jax.shard_map(shard, out_specs=P("a"), axis_names={"a"})
            return _last(jax.device_get(compiled(mapped, *args)(*args)))

    return in_shard_map


_STRICT = (
    (jax.numpy_dtype_promotion, "strict"),
    (jax.numpy_rank_promotion, "raise"),
    (jax.enable_checks, True),
    (jax.checking_leaks,),
)
_BATCH_AND_CHANNELS, _PIXELS = P("a", None, None, "b"), P(None, "a", "b")

CONTEXTS = {
    "eager": (gradient, eagerly),
    "disable_jit": (value, _flags((jax.disable_jit,), way=eagerly)),
    "fusible neighbours": (among_neighbours, run),
    "vmap": (gradient, _mapped(0)),
    "vmap over an inner axis": (tangent, _mapped(2)),
    "second derivatives": (second_derivatives, run),
    "checkpoint": (rematerialised, run),
    "scan": (tangent, _scanned),
    "a loop and a branch": (gradient, _in_a_loop_and_a_branch),
    "donation": (gradient, _donated),
    "a slice written back": (gradient, _written_back),
    "debug flags": (value, _with_debug_flags),
    "strict flags": (gradient, _flags(*_STRICT)),
    "checkify": (value, _checkified),
    "x64": (gradient, _flags((jax.enable_x64,))),
    "float64": (tangent, _in_float64),
    "export": (gradient, _exported),
    "patch": (gradient, _flags((jaxpool.patch,))),
    "Auto mesh, batch and channels": (gradient, _on_a_mesh(AxisType.Auto, _BATCH_AND_CHANNELS)),
    "Auto mesh, pixels": (gradient, _on_a_mesh(AxisType.Auto, _PIXELS)),
    "Explicit mesh, pixels": (gradient, _on_a_mesh(AxisType.Explicit, _PIXELS)),
    "Explicit mesh, split tangent": (tangent, _on_a_mesh(AxisType.Explicit, P(), P("a", "b"))),
    "shard_map, channels Explicit": (gradient, _in_shard_map((None, None, None, "b"))),
}
