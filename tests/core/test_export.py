"""Programs that outlive their process: `jax.export` and the compilation cache."""

import jax
import numpy as np
import pytest
from jax import export
from programs import assert_same, every_call, output_of, run, start_python, targets, tied

import jaxpool


def test_every_call_exports_for_every_platform_without_a_custom_call():
    x = tied(2, 14, 9, 3)
    exported = export.export(jax.jit(every_call("auto")), platforms=("cpu", "cuda", "tpu"))(x)
    assert not targets(exported.mlir_module())
    assert_same(exported.call(x), run(every_call("native"), x), 1e-5)


def test_native_is_not_exported_silently():
    with pytest.raises(ValueError, match="jaxpool_extremum"):
        export.export(jax.jit(lambda x: jaxpool.max_pool(x, 2, backend="native")))(tied(1, 4, 4, 1))


def model(x):
    x = jaxpool.max_pool(x, 3, 2, "SAME", activation="relu")
    x = jaxpool.avg_pool(x, 3, 1, 1, False)
    x = jaxpool.max_unpool(*jaxpool.max_pool(x, 2, 2, return_indices=True), x.shape[1:3])
    return jaxpool.adaptive_avg_pool(x, (3, 2)) + jaxpool.global_max_pool(x, keepdims=True)


@pytest.mark.cpu
def test_symbolic_sizes_and_gradients_run_without_jaxpool(tmp_path):
    shape = export.symbolic_shape("b, h, w, 3", constraints=("h >= 4", "w >= 4"))
    exported = export.export(jax.jit(model))(jax.ShapeDtypeStruct(shape, np.float32))
    (tmp_path / "model").write_bytes(exported.serialize(vjp_order=1))
    inputs = [tied(2, 13, 8, 3), tied(1, 4, 21, 3)]
    np.savez(tmp_path / "inputs", *inputs)
    source = """
        import pathlib, sys
        sys.modules["jaxpool"] = None
        import jax, numpy as np
        folder = pathlib.Path(sys.argv[1])
        model = jax.export.deserialize((folder / "model").read_bytes()).call
        for name, x in np.load(folder / "inputs.npz").items():
            np.savez(folder / name, model(x), jax.grad(lambda x: model(x).sum())(x))
    """
    output_of(start_python(source, tmp_path))
    for i, x in enumerate(inputs):
        expected = [model(x), jax.grad(lambda x: model(x).sum())(x)]
        assert_same(list(np.load(tmp_path / f"arr_{i}.npz").values()), expected, 1e-5)


def test_the_compilation_cache_hits_across_processes(tmp_path):
    source = """
        import jax, numpy as np, jaxpool
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        x = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
        total, _ = jax.jit(jax.value_and_grad(lambda x: jaxpool.max_pool(x, 4, 4).sum()))(x)
        print(total, events.count("/jax/compilation_cache/cache_hits"))
    """
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    runs = [output_of(start_python(source, PYTHONHASHSEED=seed, **settings)) for seed in "12"]
    assert runs == ["180.0 0\n", "180.0 1\n"]


SEQUENCE_POOLS = {
    "avg": lambda x: jaxpool.avg_pool(x, (3,)),
    "real avg": lambda x: jaxpool.avg_pool(x, (5,), 2, [(1, 0)], False, ceil_mode=True),
    "long avg": lambda x: jaxpool.avg_pool(x, (20,), 2),
    "lp": lambda x: jaxpool.lp_pool(x, (4,), 2),
    "dilated": lambda x: jaxpool.max_pool(x, (2,), dilation=3),
    "indices": lambda x: jaxpool.min_pool(x, (5,), 2, return_indices=True),
}


@pytest.mark.parametrize("name", SEQUENCE_POOLS)
def test_a_symbolic_length_needs_no_constraint(name):
    def program(x):
        y, pull_back = jax.vjp(lambda x: jax.tree.leaves(SEQUENCE_POOLS[name](x))[0], x)
        return SEQUENCE_POOLS[name](x), *pull_back(y)

    shape = jax.ShapeDtypeStruct(export.symbolic_shape("b, t, 3"), np.float32)
    x = tied(2, 24, 3)
    assert_same(export.export(jax.jit(program))(shape).call(x), run(program, x), 1e-5)
