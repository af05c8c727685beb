"""The programs of `test_compiled_programs.py`, and their compilation by XLA with no device."""

import functools
import json
import os
import pathlib
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from programs import every_kernel, on_the_host, output_of, placed, start_python

import jaxpool
from jaxpool._backends import extension

ROOT = pathlib.Path(__file__).parents[2]
STACK, BOXES = (4, 2, 64, 64, 8), np.float32([[[0, 0, 7, 7]], [[1, 2, 5, 6]]])


def with_the_cuda_plugin(source):
    """In a process of its own, since a plugin cannot be unloaded."""
    plugin = os.getenv("JAXPOOL_TEST_XLA_CUDA", ROOT / "build/xla-cuda")
    path = ":".join(map(str, (plugin, ROOT / "tests")))
    # The checkout comes last, so that an installed wheel is the jaxpool that is tested.
    start = f"import sys; sys.path.append({str(ROOT)!r}); exec(sys.argv[1])"
    source = textwrap.dedent(source)
    return output_of(start_python(start, source, PYTHONPATH=path, JAX_PLATFORMS="cpu"))


def maximum(x, backend="native"):
    return jaxpool.max_pool(x, (3, 3), 1, "SAME", backend=backend)


def unpooled(x):
    values, indices = jaxpool.max_pool(x, (2, 2), 2, return_indices=True, backend="native")
    return jaxpool.max_unpool(values, indices, x.shape[1:3], backend="native")


def gradient(pool):
    return lambda x: jax.vjp(pool, x)[1](x)[0]


# Each has a result like its operand, so XLA could give it one buffer for both.
SAME_SHAPED = {
    "maximum": maximum,
    "auto": functools.partial(maximum, backend="auto"),
    "gradient": gradient(maximum),
    "scratch": lambda x: jaxpool.avg_pool(x, (21, 21), 1, "SAME", dilation=2, backend="native"),
    "regions": lambda x: jaxpool.roi_align(x, BOXES, 64, backend="native").reshape(x.shape),
    "cudnn": functools.partial(maximum, backend="cudnn"),
    "cudnn_gradient": gradient(functools.partial(maximum, backend="cudnn")),
}


def compiled_programs():
    for name, pool in SAME_SHAPED.items():

        def update(i, a, pool=pool):
            # XLA writes in place only if it can see the index, which wrapping would hide.
            plain = {"axis": 0, "allow_negative_indices": False}
            y = pool(lax.dynamic_index_in_dim(a, i, keepdims=False, **plain))
            return lax.dynamic_update_index_in_dim(a, y, i, **plain)

        yield f"{name} in place", _compiled(lambda a, pool=pool: a.at[1].set(pool(a[1])), STACK)
        loop = functools.partial(lax.fori_loop, 0, STACK[0], update)
        yield f"{name} in a loop", _compiled(loop, STACK)

    def at_byte_4(pool):
        return _compiled(lambda v: pool(v[1:1025].reshape(2, 8, 8, 8)), (2048,))

    yield "regions at byte 4", at_byte_4(lambda x: jaxpool.roi_align(x, BOXES, 2))
    yield "cudnn at byte 4", at_byte_4(SAME_SHAPED["cudnn"])

    offloaded = on_the_host(lambda x: jax.value_and_grad(lambda x: jnp.sum(maximum(x, "auto")))(x))
    yield "on the host", _compiled(offloaded, STACK[1:])
    yield "beside the host", _compiled(lambda x: maximum(offloaded(x)[1]), STACK[1:])

    def with_scratch(x):
        return unpooled(x), SAME_SHAPED["scratch"](x)

    yield "scratch", _compiled(with_scratch, (8, *STACK[2:]))
    yield "scratch on a stream", _compiled(placed(with_scratch, "gpu_stream:1"), (8, *STACK[2:]))
    yield "scratch on a mesh", _compiled(with_scratch, (8, *STACK[2:]), count=4)
    for backend in "native", "xla":
        yield f"every kernel on {backend}", _compiled(every_kernel(backend), (2, 8, 6, 3))


def _compiled(function, shape, count=1):
    from benchmarks.traffic import compile_for  # which only that other process is sure to find

    return compile_for("H100", function, "float32", shape, count=count)


def register_stand_ins():
    if not extension.cuda:
        # The compiler only looks its targets up, so any handler can stand for those of CUDA.
        handlers = extension.cpu.handlers()
        others = [f"{target}_with_scratch_result" for target in handlers]
        targets = [*handlers, *others, "jaxpool_cudnn_forward", "jaxpool_cudnn_backward"]
        extension._register(dict.fromkeys(targets, handlers["jaxpool_sum"]), "CUDA")
        extension.cuda_obstacle = lambda device: None


def main():
    register_stand_ins()
    print(json.dumps(dict(compiled_programs())))
