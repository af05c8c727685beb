"""The CUDA module, as far as it goes with no GPU."""

import collections
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import KERNELS, every_kernel, lowered_for, targets

import jaxpool
from jaxpool._backends import extension

pytestmark = pytest.mark.cuda

X = jax.ShapeDtypeStruct((2, 8, 6, 3), np.float32)
WITH_SCRATCH = {"jaxpool_unpool", "jaxpool_pick"}
LOWERED = {f"{name}_with_scratch_result" if name in WITH_SCRATCH else name for name in KERNELS}
CUDNN = {"jaxpool_cudnn_forward", "jaxpool_cudnn_backward"}


def every_cudnn_call(backend):
    def total(x):
        pools = jaxpool.max_pool, jaxpool.min_pool, jaxpool.avg_pool, jaxpool.sum_pool
        return sum(pool(x, (3, 3), 2, 1, backend=backend).sum() for pool in pools)

    return jax.vmap(jax.grad(total))


@pytest.fixture
def calls(monkeypatch):
    """Each custom call that is lowered from here on: its target, types and attributes."""
    recorded, lowering = [], jax.ffi.ffi_lowering

    def recording(target, **options):
        def rule(ctx, *operands, **attributes):
            recorded.append((target, ctx.avals_in, ctx.avals_out, attributes))
            return lowering(target, **options)(ctx, *operands, **attributes)

        return rule

    monkeypatch.setattr(jax.ffi, "ffi_lowering", recording)
    return recorded


@pytest.mark.parametrize("backend", ["auto", "native"])
def test_every_primitive_lowers_to_a_kernel(backend):
    assert targets(lowered_for("cuda", every_kernel(backend), X)) == LOWERED


@pytest.mark.parametrize(("backend", "max_mode"), [("cudnn", 3), ("cudnn_nondeterministic", 0)])
def test_cudnn_modes_and_scales(backend, max_mode, calls):
    def total(x):
        options = {"window_shape": (3, 2), "padding": 1, "backend": backend}
        return sum(
            pool.sum()
            for pool in (
                jaxpool.max_pool(x, **options),
                jaxpool.avg_pool(x, **options),
                jaxpool.avg_pool(x, count_include_pad=False, **options),
                jaxpool.avg_pool(x, divisor_override=4, **options),
            )
        )

    assert targets(lowered_for("cuda", jax.grad(total), X.update(dtype=jnp.bfloat16))) == CUDNN
    found = {(target, a["mode"], a["scale"], ins[0].dtype.name) for target, ins, _, a in calls}
    modes = (max_mode, 1), (1, 1), (2, 1), (1, 1.5)
    assert found == {(target, *mode, "float32") for target in CUDNN for mode in modes}


def test_the_handlers_bind_what_is_lowered(calls):
    """Replays each call into its CUDA handler on the CPU, where only the stream is missing."""
    lowered_for("cuda", every_kernel("native"), X)
    lowered_for("cuda", every_cudnn_call("cudnn"), X)
    handlers = extension.cuda.handlers()
    distinct = {target: rest for target, *rest in calls}
    assert set(distinct) == LOWERED | CUDNN
    assert {target.partition("_with_scratch")[0] for target in handlers} == KERNELS | CUDNN

    for target, (operands, results, attributes) in distinct.items():
        jax.ffi.register_ffi_target(
            f"replayed_{target}", handlers[target]["execute"], platform="cpu"
        )
        call = jax.ffi.ffi_call(f"replayed_{target}", results)
        arrays = [np.zeros(operand.shape, operand.dtype) for operand in operands]
        with jax.default_device(jax.devices("cpu")[0]):
            with pytest.raises(jax.errors.JaxRuntimeError, match="Failed to get platform stream"):
                jax.block_until_ready(call(*arrays, **attributes))
            with pytest.raises(jax.errors.JaxRuntimeError, match="first_axis must be from"):
                jax.block_until_ready(call(*arrays, **attributes | {"first_axis": np.int64(9)}))


def test_every_target_loads_its_kernels_before_the_program_runs():
    assert {(*stages,) for stages in extension.cuda.handlers().values()} == {
        ("initialize", "execute")
    }


def test_exported_modules_keep_their_targets():
    twins = "extremum", "extremum_offsets", "gather", "scatter", "sum", "spread", "locate"
    released = KERNELS | {f"jaxpool_{name}_with_scratch" for name in twins}
    assert released <= set(extension.cuda.handlers())

    allowed = [jax.export.DisabledSafetyCheck.custom_call(target) for target in released]
    export = functools.partial(jax.export.export, platforms=["cuda"], disabled_checks=allowed)
    assert targets(export(jax.jit(every_kernel("native")))(X).mlir_module()) == KERNELS
    mean = jax.jit(functools.partial(jaxpool.global_avg_pool, backend="native"))
    giant = X.update(shape=(1, 4096, 4096, 3))
    assert targets(export(mean)(giant).mlir_module()) == {"jaxpool_sum_with_scratch"}


def test_a_module_for_both_platforms_has_barriers_and_no_scratch():
    traced = jax.jit(every_kernel("native")).trace(X)
    text = traced.lower(lowering_platforms=("cpu", "cuda")).as_text()
    assert targets(text) == KERNELS
    assert text.count("optimization_barrier") >= text.count("custom_call @jaxpool")


def test_a_card_that_cannot_be_opened_is_an_obstacle():
    card = collections.namedtuple("Card", "local_hardware_id")(10_000)
    assert re.search("no NVIDIA driver|opening the GPU failed", extension.cuda_obstacle(card))
    assert extension.cuda_obstacle(None) is None
