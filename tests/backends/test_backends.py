"""Which code a backend lowers to on each platform, and what it says when it cannot."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import (
    KERNELS,
    every_kernel,
    lowered_for,
    on_the_host,
    output_of,
    start_python,
    targets,
)

import jaxpool
from jaxpool._backends import choose, extension
from jaxpool._backends.site import Site

X = jax.ShapeDtypeStruct((2, 8, 6, 3), np.float32)


def pool(backend, function=jaxpool.max_pool, window=2, **options):
    return functools.partial(function, window_shape=window, backend=backend, **options)


@pytest.mark.parametrize(
    ("backend", "platform", "expected"),
    [
        ("auto", "cpu", KERNELS),
        ("native", "cpu", KERNELS),
        ("xla", "cpu", set()),
        ("xla", "cuda", set()),
        ("auto", "tpu", set()),
    ],
)
def test_what_runs_where(backend, platform, expected):
    assert targets(lowered_for(platform, every_kernel(backend), X)) == expected


@pytest.mark.parametrize(
    ("function", "x", "platform", "message"),
    [
        (pool("native"), X, "tpu", "runs on cpu and cuda, not on tpu"),
        (pool("native"), X.update(dtype=np.uint32), "cpu", "has no kernels for uint32"),
        (pool("native", axes=range(4)), X, "cpu", "at most 3 axes, got 4"),
        (pool("cudnn"), X, "cpu", "run on NVIDIA GPUs, not on cpu"),
        (pool("cudnn", return_indices=True), X, "cuda", "cuDNN has no indices"),
        (pool("cudnn", dilation=2), X, "cuda", "has no dilation, got 2"),
        (pool("cudnn", padding=-1), X, "cuda", "cannot crop"),
        (pool("cudnn", padding=2), X, "cuda", "a real element in every window"),
        (pool("cudnn", padding="SAME"), X, "cuda", r"both ends alike.*padding \(0, 1\)"),
        (pool("cudnn", window=3, strides=2, ceil_mode=True), X, "cuda", "no ceil_mode"),
        (pool("cudnn", axes=range(4)), X, "cuda", "at most 3 axes"),
        (pool("cudnn"), X.update(dtype=np.int8), "cuda", "takes float64.*got int8"),
        (pool("cudnn"), X.update(shape=(1, 2**15, 2**15, 2)), "cuda", r"fewer than 2\^31"),
        (lambda x: jaxpool.adaptive_avg_pool(x, 5, backend="cudnn"), X, "cuda", "8 to 5 lacks"),
    ],
)
def test_a_named_backend_says_why_not(function, x, platform, message):
    with pytest.raises(ValueError, match=message):
        lowered_for(platform, function, x)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_pool_on_the_host_of_an_accelerator(platform):
    assert not targets(lowered_for(platform, on_the_host(every_kernel("auto")), X))
    with pytest.raises(ValueError, match="cannot call kernels on its host"):
        lowered_for(platform, on_the_host(pool("native")), X)


def test_auto_takes_the_xla_path_where_there_is_no_kernel():
    x = np.arange(16, dtype=np.uint32).reshape(2, 2, 2, 2)
    assert jaxpool.max_pool(x, 2, axes=range(4)).item() == 15


def test_a_gpu_without_the_cuda_module(monkeypatch):
    monkeypatch.setattr(extension, "cuda", None)
    monkeypatch.setattr(extension, "cuda_obstacle", extension.cuda_obstacle.__wrapped__)  # uncached
    choose._warn_once.cache_clear()
    x = X.update(shape=(1, 9, 9, 5))
    with pytest.warns(UserWarning, match="reinstall it with JAXPOOL_CUDA=ON") as warnings:
        for window in (2, 3):
            assert not targets(lowered_for("cuda", pool("auto", window=window), x))
    assert len(warnings) == 1
    for backend in ("native", "cudnn"):
        with pytest.raises(RuntimeError, match="built without its CUDA module"):
            lowered_for("cuda", pool(backend), x)


def test_cudnn_refuses_a_second_derivative():
    gradient = jax.grad(lambda x: jnp.sum(pool("cudnn")(x) ** 2))
    with pytest.raises(TypeError, match="first gradient only"):
        jax.eval_shape(jax.grad(lambda x: gradient(x).sum()), X)


REPORT = "import runpy; runpy.run_module('jaxpool', run_name='__main__')"


@pytest.mark.cpu
def test_the_report_follows_a_forced_instruction_set():
    lines = output_of(start_python(REPORT, JAXPOOL_CPU_ISA="BASELINE")).splitlines()
    report = {line[:32].strip(): line[32:] for line in lines}
    assert report["jaxpool"] == jaxpool.__version__
    assert report["CPU instruction set"].startswith("baseline ")
    assert report["backend native"] == report["backend xla"] == "works"
    assert (
        report["backend cudnn"] == "unavailable: the cuDNN backends run on NVIDIA GPUs, not on cpu"
    )


def test_an_unknown_instruction_set():
    _, errors = start_python("import jaxpool", JAXPOOL_CPU_ISA="mmx").communicate()
    assert "JAXPOOL_CPU_ISA must be one of 'baseline'" in errors


def test_an_unbuilt_checkout_says_what_to_run():
    source = "import sys; sys.modules['jaxpool._cpu'] = None; import jaxpool"
    assert "run `make build`" in start_python(source).communicate()[1]


WITHOUT_UNPROMISED_INTERFACES = """
    import jax, numpy as np
    from jax._src import checkify
    from jax.experimental import jet
    from jax.interpreters import mlir

    del checkify.nan_error_check, jet.jet_rules
    register = mlir.register_lowering
    mlir.register_lowering = lambda primitive, rule: register(primitive, rule)

    import jaxpool

    x = np.ones((1, 4096, 2), np.float32)
    x[0, 5, 0] = np.nan
    pools = jaxpool.global_avg_pool, jaxpool.global_max_pool
    print(*jax.jit(lambda x: [pool(jax.nn.relu(x), axes=1)[0] for pool in pools])(x))
    print(jax.grad(lambda x: jaxpool.max_pool(x, 2, axes=0).sum())(np.float32([1, 3, 2])))
"""


def test_a_jax_without_the_interfaces_that_it_does_not_promise():
    output = output_of(start_python(WITHOUT_UNPROMISED_INTERFACES))
    assert output.splitlines() == ["[nan  1.] [nan  1.]", "[0. 2. 0.]"]


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_the_xla_backend_needs_no_survey_and_no_cuda_probe(platform, monkeypatch):
    for owner, name in ((Site, "survey"), (Site, "device"), (extension, "cuda_obstacle")):
        monkeypatch.delattr(owner, name)
    calls = every_kernel("xla"), pool("xla", jaxpool.avg_pool, 3, padding="REFLECT", where=True)
    assert not targets(lowered_for(platform, lambda x: [call(x) for call in calls], X))


def test_importing_is_quiet_and_starts_no_backend():
    source = "import jaxpool, jax; jax.config.update('jax_num_cpu_devices', 3)"
    process = start_python(source)
    assert (*process.communicate(), process.returncode) == ("", "", 0)
