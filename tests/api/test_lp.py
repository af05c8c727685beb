import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax.experimental import jet
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from programs import assert_same, compiled, kernels, run, with_derivatives

import jaxpool

OVERLAPPING = {"window_shape": 3, "strides": 2, "padding": 1, "axes": 0}


def expected_results(x, dy, dx, windows, p):
    """Norms, their VJP and their JVP along axis 0 of a matrix, in float64."""
    x = np.float64(x)
    y, tangent, gradient = np.zeros(dy.shape), np.zeros(dy.shape), np.zeros(x.shape)
    for o, (rows, _) in enumerate(windows):
        for c in range(x.shape[1]):
            peak = np.abs(x[rows, c]).max(initial=0)
            if peak:
                ratios = np.abs(x[rows, c]) / peak
                total = np.sum(ratios**p)
                y[o, c] = peak * total ** (1 / p)
                slopes = np.sign(x[rows, c]) * np.where(ratios, ratios, 1) ** (p - 1)
                slopes *= total ** (1 / p - 1)
                gradient[rows, c] += dy[o, c] * slopes
                tangent[o, c] = slopes @ dx[rows, c]
    return y, gradient, tangent


def results_of(pool):
    @jax.jit
    def results(x, dy, dx):
        y, pullback = jax.vjp(pool, x)
        return y, *pullback(dy), jax.jvp(pool, (x,), (dx,))[1]

    return results


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 2, 3, 6, 40, 1e9])
def test_every_magnitude_matches_the_reference(p, backend):
    ordinary = normal(0, 40, 5).clip(-2, 2)
    ordinary[5:10] = ordinary[20, 1] = 0
    mixed = ordinary * np.float32(10.0 ** np.linspace(-34, 37, 40)).reshape(-1, 1)
    dy, dx = normal(1, 20, 5) * 8, normal(2, 40, 5)
    results = results_of(lambda x: jaxpool.lp_pool(x, p=p, backend=backend, **OVERLAPPING))
    for x in (ordinary, ordinary * 1e-30, ordinary * 1e-12, ordinary * 1e15, mixed):
        y, *derivatives = results(x, dy, dx)
        want, *wanted = expected_results(x, dy, dx, reference.sliding(40, 3, 2, (1, 1)), p)
        np.testing.assert_allclose(y, want, rtol=2e-6)
        for found, expected in zip(derivatives, wanted, strict=True):
            np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("p", [0.5, 1.3, 2, 6, 9])
def test_derivatives_of_every_magnitude(p, backend):
    """Each channel pairs one magnitude of the values with one of the tangents and cotangents."""
    values, steps = (10.0 ** grid.ravel() for grid in np.mgrid[-30:31:10, -30:31:10])
    x, dy, dx = (
        np.float32(np.random.default_rng(seed).uniform(1, 2, (size, 49)) * scale)
        for seed, (size, scale) in enumerate([(8, values), (4, steps), (8, steps)])
    )
    x[2] = 0
    results = results_of(lambda x: jaxpool.lp_pool(x, p=p, backend=backend, **OVERLAPPING))
    expected = expected_results(x, dy, dx, reference.sliding(8, 3, 2, (1, 1)), p)
    for found, wanted in zip(results(x, dy, dx), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-5)


@pytest.mark.parametrize("p", [3, 7])
def test_axes_apart_with_dilation_and_empty_windows(p, backend):
    x = normal(0, 7, 2, 6)
    options = {"strides": (1, 2), "padding": ((0, 4), (-1, 1)), "dilation": (2, 1)}
    axes = [reference.sliding(7, 3, 2, (-1, 1), 1, True), reference.sliding(6, 2, 1, (0, 4), 2)]
    expected = reference.windowed_sum(np.abs(np.float64(x)) ** p, (0, 2), axes) ** (1 / p)
    for scale in (1, 2.0**100):
        y = jaxpool.lp_pool(
            x * scale, (2, 3), p=p, ceil_mode=True, axes=(2, 0), backend=backend, **options
        )
        np.testing.assert_allclose(y, expected * scale, rtol=1e-6)


def test_the_largest_floats(backend):
    x = np.full((4, 1), 1.5e38, np.float32)
    results = results_of(lambda x: jaxpool.lp_pool(x, 4, axes=0, backend=backend))
    y, gradient, tangent = results(x, jnp.full((1, 1), 100.0), jnp.ones((4, 1)))
    np.testing.assert_allclose([y.item(), tangent.item()], [3e38, 2], rtol=1e-6)
    np.testing.assert_allclose(gradient, 50, rtol=1e-6)
    assert np.isposinf(results(x * 2, y, x)[0])


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 2.0**13), ("float64", 2.0**-1000)])
def test_other_ranges(dtype, scale, backend):
    with jax.enable_x64(dtype == "float64"):
        y = jaxpool.lp_pool(np.array([3 * scale, -4 * scale], dtype), 2, axes=0, backend=backend)
        assert y.dtype == dtype
        assert y.item() == 5 * scale


def test_a_root_of_the_largest_floats_has_a_gradient(backend):
    gradient = jax.grad(lambda x: jaxpool.lp_pool(x, 3, p=0.5, axes=0, backend=backend).sum())
    np.testing.assert_allclose(gradient(np.float32([3e38, 1, 0])), [1, 3e38**0.5, 0], rtol=1e-5)


def test_infinite_p_is_the_largest_magnitude(backend):
    results = results_of(
        lambda x: jaxpool.lp_pool(x, 2, 2, [(0, 2)], p=math.inf, axes=0, backend=backend)
    )
    y, gradient, _ = results(jnp.array([-7.0, 7, 0, 0, 1, 2]), jnp.ones(4), jnp.ones(6))
    np.testing.assert_array_equal(y, [7, 0, 2, 0])
    np.testing.assert_array_equal(gradient, [-1, 0, 0, 0, 0, 1])


@pytest.mark.parametrize("p", [1, 2, 2.5, 9, math.inf])
def test_nan_and_infinity_stay_in_their_windows(p, backend):
    # Windows of two, three apart: every third element is in none.
    results = results_of(lambda x: jaxpool.lp_pool(x, 2, 3, p=p, axes=0, backend=backend))
    x, dy, dx = normal(0, 12), normal(1, 4), normal(2, 12)
    x[9:11] = 0
    clean = results(x, dy, dx)
    np.testing.assert_array_equal(clean[1][9:], 0)
    for bad in (np.nan, np.inf, -np.inf):
        dirty_x, dirty_dy, dirty_dx = x.copy(), dy.copy(), dx.copy()
        dirty_x[[0, 5]] = dirty_dy[[0, 3]] = dirty_dx[[0, 5]] = bad
        y, gradient, tangent = results(dirty_x, dirty_dy, dirty_dx)
        np.testing.assert_array_equal(y, [abs(bad), *clean[0][1:]])
        np.testing.assert_array_equal(gradient[2:], clean[1][2:])
        np.testing.assert_array_equal(tangent[1:], clean[2][1:])


def test_higher_derivatives(backend):
    def derivatives(norm, x):
        return jax.hessian(norm)(x), jax.jacrev(jax.jacrev(jax.grad(norm)))(x)

    def pooled(x):
        return jaxpool.lp_pool(x, 3, axes=0, backend=backend).sum()

    def plain(x):
        return jnp.linalg.norm(x[:3]) + jnp.linalg.norm(x[1:])

    x = jnp.array([3.0, 0.0, -4.0, 1.0])
    second, third = jax.jit(lambda x: derivatives(plain, x))(x)
    found = jax.jit(lambda x: derivatives(pooled, x))
    for scale in (1.0, 2.0**40, 2.0**-40):
        np.testing.assert_allclose(found(x * scale)[0] * scale, second, atol=1e-6)
        np.testing.assert_allclose(found(x * scale)[1] * scale**2, third, atol=1e-6)
    for derivative in found(x * 0):
        np.testing.assert_array_equal(derivative, 0)


@pytest.mark.parametrize("p", [2, 9])
def test_no_branch_or_loop_makes_the_time_depend_on_the_data(p, backend):
    def pool(x):
        return jaxpool.lp_pool(x, p=p, backend=backend, **OVERLAPPING)

    x = normal(0, 2, 2, 9) * np.float32([[1, 1e30], [1e-30, 1]])[..., None]
    mapped = jax.jit(jax.vmap(jax.vmap(pool)))
    program = jax.jit(jax.grad(lambda x: mapped(x).sum())).lower(x).as_text()
    assert not any(f"stablehlo.{name}" in program for name in ("case", "if", "while"))
    np.testing.assert_array_equal(mapped(x), [[pool(row) for row in rows] for rows in x])


@pytest.mark.parametrize("p", [2, 2.5, 9])
def test_jet_gives_the_derivatives_along_a_line(p):
    def derivatives(x, v):
        def pool(x):
            return jaxpool.lp_pool(x, p=p, **OVERLAPPING)

        def slope(x):
            return jax.jvp(pool, (x,), (v,))[1]

        return jet.jet(pool, (x,), ([v, 0 * v],))[1], jax.jvp(slope, (x,), (v,))

    np.testing.assert_allclose(*jax.jit(derivatives)(normal(0, 9), normal(1, 9)), 1e-4, 1e-4)


@pytest.mark.cpu
def test_the_gradient_of_a_split_batch_needs_no_communication(backend):
    split = NamedSharding(Mesh(jax.devices()[:2], "batch"), PartitionSpec("batch"))
    x = jax.device_put(normal(0, 4, 9, 3), split)

    def gradient(x):
        y, pull_back = jax.vjp(
            lambda x: jaxpool.lp_pool(x, 3, axes=range(1, x.ndim - 1), backend=backend), x
        )
        return pull_back(y)

    assert "all-" not in jax.jit(gradient).lower(x).compile().as_text()


def test_the_program_does_not_grow_with_the_window():
    def lines(window):
        gradient = jax.grad(lambda x: jaxpool.lp_pool(x, window, backend="xla").sum())
        return jax.jit(gradient).lower(np.ones((1, 99, 99, 2), np.float32)).as_text().count("\n")

    assert lines(41) <= lines(3)


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("dtype", "p", "tolerance"),
    [
        ("float32", 2, 2e-6),
        ("float32", 2.5, 4e-6),
        ("bfloat16", 3, 2**-7),
        ("float16", 0.9, 2**-10),
    ],
)
@pytest.mark.parametrize("is_masked_and_padded", [False, True])
def test_the_cpu_kernels_keep_no_array_of_powers(dtype, p, tolerance, is_masked_and_padded):
    x = normal(0, 2, 150, 161, 3).astype(jnp.dtype(dtype))
    options = {"p": p}
    if is_masked_and_padded:
        options |= {"where": np.arange(161)[:, None] % 7 > 0, "padding_mode": ("wrap", "reflect")}
        x[:, :, ::7] = np.nan

    def gradient(backend, x):
        y, pull_back = jax.vjp(lambda x: jaxpool.lp_pool(x, 5, 4, 1, backend=backend, **options), x)
        return y, *pull_back(jnp.ones_like(y))

    executable = compiled(lambda x: gradient("auto", x), x)
    assert kernels(executable) == {"sum": 1, "spread": 1}
    assert executable.memory_analysis().temp_size_in_bytes < x.nbytes / 2
    assert_same(executable(x), run(lambda x: gradient("xla", x), x), tolerance)


@pytest.mark.cpu
@pytest.mark.parametrize("split", [("batch",), (None, None, None, "batch"), (None, "batch")])
def test_an_explicit_mesh_gives_the_results_of_one_device(split):
    program = with_derivatives(lambda x: jaxpool.lp_pool(x, 3, 2, 1, backend="native"))
    x = normal(0, 4, 8, 6, 2)
    expected = run(program, x)
    with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
        assert_same(run(program, jax.device_put(x, PartitionSpec(*split))), expected, 1e-5)


@pytest.mark.cpu
def test_the_gradient_of_a_large_p_reads_the_halo_of_its_input():
    gradient = jax.grad(lambda x: jaxpool.lp_pool(x, 3, 1, 1, p=9, axes=0).sum())
    x = normal(0, 8, 2)
    windows = [(np.arange(8)[max(i - 1, 0) : i + 2], None) for i in range(8)]
    expected = expected_results(x, np.ones_like(x), x, windows, 9)[1].astype(x.dtype)
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,))):
        assert_same(run(gradient, jax.device_put(x, PartitionSpec("rows"))), expected, 1e-5)


def test_a_gpu_composes_the_norm_from_sums():
    gradient = jax.grad(lambda x: jaxpool.lp_pool(x, 5).sum())
    text = jaxpool.explain(gradient, normal(0, 2, 99, 99, 8), platform="cuda", details=True)
    assert "lp_pool): sum" in text and "spread" in text and "load(" not in text
    assert len(re.findall(r": norm\w*\n.*\n  becomes: other primitives", text)) == 2
