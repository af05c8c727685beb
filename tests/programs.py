"""What the tests of transformations, sharding and export share: calls to make, and HLO to read."""

import collections
import os
import re
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import compute_on

import jaxpool
from jaxpool._backends.choose import choose
from jaxpool._core.primitive import Pool

KERNELS = {p.name for p in Pool.all if p.xla and p.choose is choose}


def _pool_and_unpool(x, **options):
    values, indices = jaxpool.max_pool(x, (3, 2), 2, "SAME", return_indices=True, **options)
    return jaxpool.max_unpool(values, indices, x.shape[-3:-1], **options), indices


# A call down each road to the primitives, for `[..., height, width, channels]`.
CALLS = {
    "max": lambda x, **k: jaxpool.max_pool(x, (3, 3), 2, 1, activation="relu", **k),
    "min": lambda x, **k: jaxpool.min_pool(x, (2, 2), 1, "SAME", dilation=2, **k),
    "avg": lambda x, **k: jaxpool.avg_pool(x, (3, 2), 2, "SAME", False, activation="relu6", **k),
    "unpool": _pool_and_unpool,
    "adaptive_max": lambda x, **k: jaxpool.adaptive_max_pool(x, (12, 4), return_indices=True, **k),
    "adaptive_avg": lambda x, **k: jaxpool.adaptive_avg_pool(x, (12, 4), **k),
    "global_max": lambda x, **k: jaxpool.global_max_pool(x, axes=(-3, -2), **k),
    "global_avg": lambda x, **k: jaxpool.global_avg_pool(x, axes=(-3, -2), **k),
}


def tied(*shape, dtype=np.float32, seed=0):
    """Small whole numbers: ties abound, and sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 5, shape).astype(dtype)


def with_derivatives(function):
    """`x -> (results, tangent, gradient)`, with a tangent and a cotangent that differ by place."""

    def values(x):
        results = function(x)
        return jax.tree.leaves(results)[0], results

    def differentiate(x):
        y, pull_back, results = jax.vjp(values, x, has_aux=True)
        _, tangent, _ = jax.jvp(values, (x,), (_ramp(x),), has_aux=True)
        return results, tangent, *pull_back(_ramp(y))

    return differentiate


def _ramp(like):
    steps = (jnp.arange(like.shape[dim]) % (3 + dim) for dim in range(like.ndim))
    ones = jnp.ones_like(like)  # sharded as `like` is
    ramp = sum((step.astype(like.dtype) for step in jnp.ix_(*steps)), ones)
    return ramp * jnp.where(like > 0, ones, -1)


def every_call(backend, calls=CALLS):
    """One function that makes all the `calls`, with their derivatives."""
    return lambda x: {
        name: with_derivatives(lambda x, call=call: call(x, backend=backend))(x)
        for name, call in calls.items()
    }


def every_kernel(backend):
    """One function that reaches each of `KERNELS`."""

    def on_regions(pool):
        boxes = np.float32([[0, 0, 4, 5], [1, 2, 3, 3]])
        return lambda x, **k: pool(x, np.broadcast_to(boxes, (len(x), 2, 4)), 2, **k)

    regions = {f.__name__: on_regions(f) for f in (jaxpool.roi_align, jaxpool.roi_max_pool)}
    values = CALLS["max"], regions["roi_max_pool"]
    differentiated = every_call(backend, CALLS | regions)
    return lambda x: (differentiated(x), [pool(x, backend=backend) for pool in values])


def assert_same(actual, expected, tolerance=1e-6):
    def compare(path, a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), path
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=str(path))

    jax.tree.map_with_path(compare, actual, expected)


def compiled(function, *args):
    """Optimised as HLO, but not as machine code, which would take most of the tests' time."""
    return jax.jit(function).lower(*args).compile({"xla_backend_optimization_level": 0})


def run(function, *args):
    return jax.device_get(compiled(function, *args)(*args))


def operations(executable):
    """How often each HLO operation occurs. A custom call counts under its target."""
    text = executable.as_text()
    names = re.findall(r"^.* = (?:\(.*?\)|\S+) ([a-z-]+?)(?:-start)?\(", text, re.MULTILINE)
    return collections.Counter(names + re.findall(r'custom_call_target="(\w+)"', text))


def kernels(executable):
    counts = operations(executable).items()
    return {name.removeprefix("jaxpool_"): n for name, n in counts if name.startswith("jaxpool_")}


def collectives(executable):
    return {name for name in operations(executable) if re.match("all-|collective-|reduce-sc", name)}


def start_python(source, *args, **environment):
    """Starts `source` in a new interpreter, which does not import from the current directory."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", textwrap.dedent(source), *map(str, args)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=600)  # only a deadlock takes this long
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def lowered_for(platform, function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def placed(function, compute_type):
    """`compute_on`, whose signature changed with JAX 0.11."""
    decorate = getattr(compute_on, "compute_on2", compute_on.compute_on)
    return decorate(function, compute_type=compute_type, out_memory_spaces=jax.memory.Space.Device)


def on_the_host(function):
    return placed(function, "device_host")


def targets(text):
    return set(re.findall(r"custom_call @(jaxpool_\w+)", text))
