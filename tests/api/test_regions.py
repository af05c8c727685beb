"""Regions against the float64 reference, and on the inputs that other libraries have failed on."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import region_reference as reference
from programs import compiled, run, tied

import jaxpool

NAN, INF = np.nan, np.inf
SIZE, OUT = (11, 14), (3, 4)
AWKWARD = [
    [0, 0, 14, 11],
    [3, 2, 3, 2],  # empty
    [9, 8, 2, 1],  # inverted
    [2, 8, 9, 1],
    [-2.5, -2.5, 1.5, 0.5],  # samples at exactly -1
    [12.5, 9.5, 16.5, 12.5],  # and at exactly the size
    [20, 20, 30, 30],  # outside
    [-9, -9, -3, -3],
    [4.5, 4.5, 4.625, 4.625],
    [-40, -30, 50, 60],
    [NAN, 0, 5, 5],
    [0, 0, INF, 5],
    [0, -INF, 5, INF],
    [0, 0, 2.0**100, 2.0**100],
    [-(2.0**100), -(2.0**90), 2.0**101, 2.0**91],
    [-(2.0**40), 2, 2.0**40, 7],
    [-3e38, -3e38, 3e38, 3e38],
]


def some_boxes(count, seed=0, reach=16):
    """In eighths of a pixel, so that float32 and exact arithmetic agree on every edge."""
    corners = np.random.default_rng(seed).integers(-24, 8 * reach, (count, 2, 2)) / 8
    return np.sort(corners, 1).reshape(count, 4).astype(np.float32)


BOXES = np.concatenate([some_boxes(20), np.float32(AWKWARD)])


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def spoiled(x):
    x = x.copy()
    places = np.random.default_rng(0).choice(x.size, 8)
    x.flat[[0, *places]] = [NAN, INF, -INF] * 3
    return x


def value_tangent_gradient(pool, x, dx, dy):
    def all_three(x, dx, dy):
        y, tangent = jax.jvp(pool, (x,), (dx,))
        return pool(x), y, tangent, *jax.vjp(pool, x)[1](dy)

    return run(all_three, x, dx, dy)


def check(pool, weights, x, boxes, layout="HWC", tolerance=2e-5):
    dx = spoiled(normal(*x.shape, dtype=x.dtype, seed=1))
    dy = spoiled(normal(len(boxes), *weights.shape[1:3], x.shape[-1], dtype=x.dtype))

    def in_layout(x):
        if layout == "HWC":
            return pool(x, boxes)
        return jnp.moveaxis(pool(jnp.moveaxis(x, -1, 0), boxes, axes=(1, 2)), 1, -1)

    y = reference.pool(weights, x)
    expected = y, y, reference.pool(weights, dx), reference.gradient(weights, dy)
    for found, wanted in zip(value_tangent_gradient(in_layout, x, dx, dy), expected, strict=True):
        assert found.dtype == x.dtype
        np.testing.assert_allclose(found.astype(float), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("layout", "channels", "options"),
    [
        ("HWC", 3, {}),
        ("CHW", 37, {"aligned": False, "spatial_scale": 0.5}),
        ("HWC", 40, {"sampling_ratio": 2}),
        ("CHW", 2, {"sampling_ratio": 1, "aligned": False}),
        ("HWC", 1, {"sampling_ratio": 9, "spatial_scale": 2}),
    ],
)
def test_align(backend, layout, channels, options):
    # A fixed ratio puts samples of the widest boxes on the image by cancellation alone.
    boxes = BOXES[:-3] if options.get("sampling_ratio") else BOXES
    pool = functools.partial(jaxpool.roi_align, output_shape=OUT, backend=backend, **options)
    weights = reference.align_weights(SIZE, boxes, OUT, **options)
    x = normal(*SIZE, channels)
    # Weights too small for float32 may not carry a NaN.
    is_vast = np.abs(boxes).max(1) > 1e6
    check(pool, weights[~is_vast], spoiled(x), boxes[~is_vast], layout)
    found = run(pool, x, boxes[is_vast])
    np.testing.assert_allclose(found, reference.pool(weights[is_vast], x), atol=1e-6)


@pytest.mark.parametrize(("layout", "channels", "scale"), [("HWC", 35, 1), ("CHW", 9, 0.5)])
def test_max(backend, layout, channels, scale):
    x = spoiled(tied(*SIZE, channels))
    x[:3, :4, 1] = -INF
    pool = functools.partial(
        jaxpool.roi_max_pool, output_shape=OUT, spatial_scale=scale, backend=backend
    )
    check(pool, reference.max_weights(x, BOXES, OUT, scale), x, BOXES, layout, 1e-6)


def test_max_has_exact_bins_at_any_magnitude(backend):
    random = np.random.default_rng(0)
    units = random.integers(1, 2**21, (300, 1)) * 2.0 ** random.integers(-15, 100, (300, 1))
    before = random.integers(0, 7, (300, 2))  # puts an edge on the image, or a last place off it
    boxes = np.float32(np.concatenate([-before * units, (6 - before) * units], 1))
    boxes[::2, 0] = np.nextafter(boxes[::2, 0], -1)
    x = np.float32(np.arange(1, 21).reshape(4, 5, 1))
    found = jaxpool.roi_max_pool(x, boxes, 6, backend=backend)
    np.testing.assert_array_equal(found, reference.pool(reference.max_weights(x, boxes, (6, 6)), x))


@pytest.mark.parametrize("ratio", [0, 2])
def test_each_box_reads_its_own_level(backend, ratio):
    sizes = {2: (9, 8), 1: (17, 16), 3: (5, 4)}
    on_a_threshold = [[0, 0, 8, 8], [1, 1, 17, 17], [0, 0, 4, 16], [0, 0, 7.875, 8]]
    boxes = np.float32([*some_boxes(20, reach=36), *on_a_threshold, *AWKWARD[:4], *AWKWARD[10:13]])
    levels = [normal(*size, 5, seed=level) for level, size in sizes.items()]
    canonical = {"canonical_size": 8, "canonical_level": 2}
    own = np.array([reference.level(box, sizes, **canonical) for box in boxes])
    assert set(own) == set(sizes)
    dy = normal(len(boxes), *OUT, 5)

    def pool_and_gradient(levels):
        scales = [2.0**-level for level in sizes]
        options = {"sampling_ratio": ratio, "backend": backend, **canonical}
        y, pull_back = jax.vjp(
            lambda x: jaxpool.multiscale_roi_align(x, boxes, OUT, spatial_scales=scales, **options),
            levels,
        )
        return y, *pull_back(dy)

    y, gradients = run(pool_and_gradient, levels)
    for (level, size), x, gradient in zip(sizes.items(), levels, gradients, strict=True):
        mine = own == level
        weights = reference.align_weights(size, boxes[mine], OUT, 2.0**-level, ratio)
        np.testing.assert_allclose(y[mine], reference.pool(weights, x), atol=1e-5)
        np.testing.assert_allclose(gradient, reference.gradient(weights, dy[mine]), atol=1e-5)


def test_more_levels_than_one_call_takes(backend):
    levels = [np.full((2, 2, 1), level, np.float32) for level in range(10)]
    boxes = [[0, 0, 2**level, 2**level] for level in range(10)]
    scales = 0.5 ** np.arange(10)
    canonical = {"canonical_size": 1, "canonical_level": 0}
    y = jaxpool.multiscale_roi_align(
        levels, boxes, 1, spatial_scales=scales, sampling_ratio=1, backend=backend, **canonical
    )
    assert y.ravel().tolist() == list(range(10))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "float16", "float8_e5m2"])
def test_float_dtypes_round_once(backend, dtype):
    x, boxes = normal(*SIZE, 20, dtype=jnp.dtype(dtype)), BOXES[:30]
    tolerance = max(float(jnp.finfo(dtype).eps) / 2 * 1.01, 1e-13)
    with jax.enable_x64(dtype == "float64"):
        pool = functools.partial(
            jaxpool.roi_align, output_shape=OUT, sampling_ratio=2, backend=backend
        )
        check(pool, reference.align_weights(SIZE, boxes, OUT, 1, 2), x, boxes, "CHW", tolerance)
        pool = functools.partial(jaxpool.roi_max_pool, output_shape=OUT, backend=backend)
        check(pool, reference.max_weights(x, boxes, OUT), x, boxes, "HWC", tolerance)


def test_other_dtypes(backend):
    x, boxes = tied(*SIZE, 2), np.int16([[1, 2, 9, 8], [20, 20, 30, 30]])
    align = functools.partial(jaxpool.roi_align, sampling_ratio=1, backend=backend)
    maximum = functools.partial(jaxpool.roi_max_pool, backend=backend)
    for pool, dtypes in ((align, ["int8", "complex64"]), (maximum, ["int8", "int32", "bool"])):
        for dtype in dtypes:
            typed = (x + 1j * x[::-1] if dtype == "complex64" else x).astype(dtype)
            found = run(functools.partial(pool, output_shape=OUT), typed, boxes)
            if pool is align:
                weights = reference.align_weights(SIZE, boxes, OUT, 1, 1)
                assert found.dtype == np.result_type(dtype, np.float32)
            else:
                weights = reference.max_weights(typed, boxes, OUT)
                assert found.dtype == dtype
            wanted = reference.pool(weights, typed.real) + 1j * reference.pool(weights, typed.imag)
            np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_float16_features_keep_large_coordinates_exact(backend):
    x = (np.arange(5000) % 7).astype(np.float16).reshape(1, -1, 1)
    boxes = np.float32([[4099, 0, 4102, 1]])  # which float16 cannot hold
    assert jaxpool.roi_align(x, boxes, (1, 3), backend=backend).ravel().tolist() == [4, 5, 6]
    assert jaxpool.roi_max_pool(x, boxes, (1, 4), backend=backend).ravel().tolist() == [4, 5, 6, 0]


def test_axes_in_any_place_and_order(backend):
    x, boxes = normal(2, 3, *SIZE, 4, 2), some_boxes(10).reshape(2, 5, 4)
    pool = functools.partial(jaxpool.roi_align, sampling_ratio=1, backend=backend)
    found = pool(x.transpose(0, 3, 1, 4, 2, 5), boxes, OUT, axes=[4, 1])
    for image in range(2):
        weights = reference.align_weights(SIZE, boxes[image], OUT, 1, 1)
        flat = reference.pool(weights, np.moveaxis(x[image], 0, 2).reshape(*SIZE, -1))
        wanted = flat.reshape(5, *OUT, 3, 4, 2).transpose(0, 2, 3, 4, 1, 5)
        np.testing.assert_allclose(found[image], wanted, atol=1e-5)


@pytest.mark.parametrize("pool", [jaxpool.roi_align, jaxpool.roi_max_pool])
def test_nothing_to_pool(backend, pool):
    for batch, count, channels in ((2, 0, 3), (0, 5, 3), (2, 5, 0)):
        x, boxes = jnp.ones((batch, *SIZE, channels)), jnp.ones((batch, count, 4))
        y, pull_back = jax.vjp(functools.partial(pool, output_shape=OUT, backend=backend), x, boxes)
        assert y.shape == (batch, count, *OUT, channels)
        assert not any(gradient.any() for gradient in pull_back(y))


@pytest.mark.parametrize("pool", [jaxpool.roi_align, jaxpool.roi_max_pool])
def test_a_gradient_needs_no_memory_beyond_its_arrays(pool):
    x, boxes = (jax.ShapeDtypeStruct(s, np.float32) for s in ((2, 200, 304, 256), (2, 512, 4)))

    def gradient(x, boxes):
        y, pull_back = jax.vjp(lambda x: pool(x, boxes, 7, backend="native"), x)
        return y, pull_back(y)

    indices = 0 if pool is jaxpool.roi_align else 2 * 512 * 7 * 7 * 256 * 4
    assert compiled(gradient, x, boxes).memory_analysis().temp_size_in_bytes < indices + 2**20


@pytest.mark.parametrize("pool", [jaxpool.roi_align, jaxpool.roi_max_pool])
def test_maps_of_bfloat16_are_not_copied(pool):
    x = jax.ShapeDtypeStruct((2, 200, 304, 256), jnp.bfloat16)
    boxes = jax.ShapeDtypeStruct((2, 512, 4), np.float32)
    forward = functools.partial(pool, output_shape=7, backend="native")
    assert compiled(forward, x, boxes).memory_analysis().temp_size_in_bytes < 2**20


@pytest.mark.slow
@pytest.mark.card
def test_a_result_of_over_2_to_the_31_elements():
    x = (np.arange(2 * 2 * 2048) % 7).reshape(2, 2, 2048).astype(jnp.float8_e5m2)
    boxes = np.tile(np.float32([[0, 0, 2, 2]]), (2**18 + 1, 1))
    boxes[-1] = 1, 1, 2, 2
    y = np.asarray(jaxpool.roi_align(x, boxes, 2, aligned=False, backend="native"))
    assert y.size > 2**31
    np.testing.assert_array_equal(y[-1], np.broadcast_to(x[1, 1], y.shape[1:]))
    np.testing.assert_array_equal(y[-2], y[0])


X, B = np.ones((2, 8, 8, 3), np.float32), np.ones((2, 5, 4), np.float32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"boxes": B[..., :3]}, r"boxes must be of shape \(\*batch, R, 4\)"),
        ({"boxes": B[0, 0]}, r"boxes must be of shape \(\*batch, R, 4\)"),
        ({"boxes": B[:1]}, "with batch axes that inputs of shape"),
        ({"boxes": B + 1j}, "boxes must be real"),
        ({"boxes": "box"}, "boxes must be an array of numbers"),
        ({"inputs": X[0, 0]}, "inputs must be of shape"),
        ({"inputs": X[:, :0]}, "from 1 to 2.24 pixels"),
        ({"axes": (0, 1)}, "before its height and width"),
        ({"axes": 1}, "axes must be two axes"),
        ({"output_shape": 0}, "output_shape must be at least 1"),
        ({"output_shape": (2, 2, 2)}, "output_shape must be an integer or one per"),
        ({"output_shape": 2**24}, "small enough for the result"),
        ({"spatial_scale": 0}, "spatial_scale must be above 0"),
        ({"spatial_scale": NAN}, "spatial_scale must be above 0"),
        ({"sampling_ratio": 10**9}, "sampling_ratio must be an integer of at most 1024"),
        ({"sampling_ratio": 1.5}, "sampling_ratio must be an integer"),
        ({"backend": "cudnn"}, "cuDNN has no such pool"),
        ({"levels": X}, "levels must be a list"),
        ({"levels": [X, X[..., :2]]}, "differ only in height and width"),
        ({"levels": [X]}, "one number for each of the 1 levels"),
        ({"levels": [X, X], "spatial_scales": (1, 0.25)}, "consecutive powers of two"),
        ({"levels": [X, X], "canonical_size": -1}, "canonical_size must be above 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    pool, defaults = jaxpool.roi_align, {"inputs": X}
    if "levels" in arguments:
        pool, defaults = jaxpool.multiscale_roi_align, {"spatial_scales": (1, 0.5)}
    with pytest.raises((ValueError, TypeError), match=f"{pool.__name__}: .*{message}"):
        pool(**{"boxes": B, "output_shape": 2} | defaults | arguments)


@pytest.mark.cpu
def test_the_forms_for_other_platforms_add_in_a_fixed_order():
    """An exported module has them, since it may run where XLA's scatter uses atomics."""
    x, dy = tied(*SIZE, 3), normal(30, *OUT, 3)
    align = functools.partial(jaxpool.roi_align, sampling_ratio=2)

    def gradient(pool):
        function = jax.jit(lambda x: jax.vjp(lambda x: pool(x, BOXES[:30], OUT), x)[1](dy)[0])
        return jax.export.export(function, platforms=(jax.export.default_export_platform(), "tpu"))(
            x
        )

    for pool, weights, operation in (
        (align, reference.align_weights(SIZE, BOXES[:30], OUT, 1, 2), "dot_general"),
        (jaxpool.roi_max_pool, reference.max_weights(x, BOXES[:30], OUT), "sort"),
    ):
        exported = gradient(pool)
        assert f"stablehlo.{operation}" in exported.mlir_module()
        np.testing.assert_allclose(
            run(exported.call, x), reference.gradient(weights, dy), atol=1e-5
        )
