"""Threads, memory and extreme sizes."""

import concurrent.futures
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import output_of, start_python

import jaxpool

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's process controls")

# Many pools in one program, large enough for threads to share, on numbers whose sums round.
MANY_POOLS = """
import hashlib, jax, numpy as np, jaxpool

@jax.jit
@jax.value_and_grad
def many_pools(x):
    return sum(
        (pool(x, window, stride, "SAME", axes=axes, backend="native") ** 2)[:, 1, 1].sum()
        for pool in (jaxpool.max_pool, jaxpool.avg_pool)
        for window, stride in ((2, 2), (3, 2), (3, 1), (9, 1))
        for axes in ((1, 2), (2, 3))
    )

x = np.random.default_rng(0).standard_normal((3, 48, 40, 40), np.float32)

def digest():
    return hashlib.sha256(np.asarray(many_pools(x)[1])).hexdigest()
"""


@pytest.mark.card  # the interpreter runs one call at a time
def test_sixteen_threads_at_once():
    program = {}
    exec(MANY_POOLS, program)
    alone = program["digest"]()
    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        assert set(threads.map(lambda _: program["digest"](), range(64))) == {alone}


@on_linux
@pytest.mark.cpu
def test_one_core_gives_the_bits_of_many_threads():
    one_core = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    many_threads = "import jax; jax.config.update('jax_num_cpu_devices', 8)"
    processes = [start_python(f"{s}{MANY_POOLS}print(digest())") for s in (one_core, many_threads)]
    first, second = map(output_of, processes)
    assert first == second != ""


@on_linux
@pytest.mark.cpu
def test_memory_stays_flat():
    source = """
        import jax, numpy as np, jaxpool
        step = jax.jit(jax.grad(lambda x: jaxpool.max_pool(x, 3, 2).sum()))
        small, shared = (jax.device_put(np.ones((1, n, n, 16), np.float32)) for n in (8, 96))
        for calls in (5_000, 100_000):
            for i in range(calls):
                step(small if i % 10 else shared).block_until_ready()
            print(open("/proc/self/statm").read().split()[1])
    """
    before, after = map(int, output_of(start_python(source)).split())
    assert after - before < 1000  # pages, so 40 bytes a call


@on_linux
@pytest.mark.cpu
def test_a_failed_scratch_allocation_is_an_error():
    source = """
        import resource, jax, numpy as np, jaxpool
        x = jax.device_put(ones := np.ones((1, 2**25, 1), np.float32))
        pool = jax.jit(lambda x: jaxpool.max_pool(x, (2**24,))).lower(x).compile()  # 256 MB scratch
        # This starts every thread. Both arrays are kept, or freeing them late would make room.
        first = jaxpool.max_pool(x, (2,)).block_until_ready()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 3 * 2**26, resource.RLIM_INFINITY))
        try:
            pool(x).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            print(error)
        print(jaxpool.max_pool(x, (2,))[0, 0, 0])
    """
    error, afterwards = output_of(start_python(source)).splitlines()
    assert "RESOURCE_EXHAUSTED: jaxpool_extremum: out of memory" in error
    assert afterwards == "1.0"


@pytest.mark.parametrize(("shape", "strides"), [((1, 3, 1), 1), ((1, 3, 3, 1), 50_000)], ids=str)
def test_a_window_and_padding_of_100000_on_a_tiny_input(backend, shape, strides):
    x = np.arange(1.0, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    # Along an axis, this many windows hold each element.
    holders = (100_000 // strides) ** (len(shape) - 2)
    window = (100_000,) * (len(shape) - 2)

    def total(pool):
        return jax.value_and_grad(
            lambda x: jnp.maximum(pool(x, window, strides, 100_000, backend=backend), 0).sum()
        )

    value, gradient = jax.jit(total(jaxpool.sum_pool))(x)
    assert value == holders * x.sum()
    np.testing.assert_array_equal(gradient, holders)
    assert jax.jit(total(jaxpool.max_pool))(x)[1].ravel()[-1] == holders


@pytest.mark.slow
@pytest.mark.card
@pytest.mark.parametrize(
    "shape", [(2**15 + 1, 16, 64, 64), (1, 2**15 + 2, 2**16, 1)], ids=["many images", "one image"]
)
def test_more_than_2_to_the_31_elements(shape):
    x = jax.jit(lambda: jnp.zeros(shape, jnp.float8_e5m2).at[-1, -1, -1, -1].set(3))()

    def last(array):
        return np.asarray(array).reshape(-1)[-2:].astype(np.float32).tolist()

    for pool, result, slope in ((jaxpool.max_pool, 3, 3), (jaxpool.avg_pool, 0.75, 0.1875)):
        y, pull_back = jax.vjp(lambda x, pool=pool: pool(x, 2, 2, backend="native"), x)
        assert last(y) == [0, result]
        assert last(*pull_back(y))[1] == slope


@pytest.mark.slow
@pytest.mark.cpu
def test_a_tangent_in_an_image_of_more_than_2_to_the_32_elements():
    x = jax.jit(lambda: jnp.zeros((1, 2**16, 2**16, 1), jnp.float8_e5m2).at[0, -1, -2].set(3))()
    _, tangent = jax.jvp(lambda x: jaxpool.max_pool(x, 2, 2**16 - 2), (x,), (x,))
    assert tangent.astype(np.float32).ravel().tolist() == [0, 0, 0, 3]
