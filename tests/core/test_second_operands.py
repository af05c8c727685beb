"""Transformations, sharding and export of the pools that take a mask or boxes."""

import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from programs import assert_same, collectives, compiled, run, targets, tied, with_derivatives

import jaxpool
from jaxpool import _tuning
from jaxpool._core.windows import transforms

X = tied(4, 8, 12, 4)
MASK = np.random.default_rng(1).random((4, 8, 12, 1)) < 0.6
BOXES = np.sort(np.random.default_rng(2).integers(-8, 96, (4, 5, 2, 2)) / 8, 2).reshape(4, 5, 4)
AXES = {"axes": (-3, -2)}


def on_masks(where, **options):
    options |= AXES | {"where": where}
    modes = {"padding_mode": ("edge", "wrap"), **options}
    return {
        "max": lambda x: jaxpool.max_pool(x, 3, 2, 1, return_indices=True, **modes),
        "avg": lambda x: jaxpool.avg_pool(x, 3, 2, 1, **options),
        "lp": lambda x: jaxpool.lp_pool(x, 2, 2, 1, p=1, **modes),
        "global_max": lambda x: jaxpool.global_max_pool(x, **options),
        "gem": lambda x: jaxpool.gem_pool(x, 2.0, **options),
    }


def on_boxes(boxes, **options):
    def pyramid(x):
        canonical = {"spatial_scales": (1, 0.5), "canonical_size": 4, "canonical_level": 1}
        levels = [x, x[..., ::2, ::2, :]]
        return jaxpool.multiscale_roi_align(
            levels, boxes, 2, sampling_ratio=1, **canonical, **options
        )

    return {
        "align": lambda x: jaxpool.roi_align(x, boxes, (2, 3), **options),
        "pyramid": pyramid,
        "max": lambda x: jaxpool.roi_max_pool(x, boxes, (2, 3), **options),
    }


FAMILIES = pytest.mark.parametrize(
    ("calls", "second"), [(on_masks, MASK), (on_boxes, BOXES)], ids=["masks", "boxes"]
)


def everything(calls, **options):
    return lambda x, second: {
        name: with_derivatives(call)(x) for name, call in calls(second, **options).items()
    }


@functools.cache
def _expected(calls):
    return run(everything(calls), X, MASK if calls is on_masks else BOXES)


@FAMILIES
@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (3, None)])
def test_vmap(calls, second, in_axes):
    def squares(x, second):
        """The results, and the gradient of each one's sum of squares."""

        def loss(call, x):
            y = jax.tree.leaves(call(x))[0]
            return (y**2).sum(), y

        return [
            jax.grad(functools.partial(loss, c), has_aux=True)(x) for c in calls(second).values()
        ]

    pairs = [(X[0], second[0]), (X[1], second[1])]
    mapped = [
        own[0] if at is None else np.stack(own, at)
        for own, at in zip(zip(*pairs, strict=True), in_axes, strict=True)
    ]
    whole = [
        np.stack([own[0 if at is None else i] for i in (0, 1)])
        for own, at in zip(zip(*pairs, strict=True), in_axes, strict=True)
    ]
    assert_same(run(jax.vmap(squares, in_axes), *mapped), run(squares, *whole), 1e-5)


@FAMILIES
def test_second_derivatives(calls, second):
    """Every pool but GeM is linear piece by piece, so its sum of squares has a known Hessian."""

    def both_ways(call, x, v):
        def values(x):
            return jax.tree.leaves(call(x))[0]

        gradient = jax.grad(lambda x: (values(x) ** 2).sum() / 2)
        wanted = jax.vjp(values, x)[1](jax.jvp(values, (x,), (v,))[1])[0]
        return (jax.jvp(gradient, (x,), (v,))[1], jax.vjp(gradient, x)[1](v)[0]), (wanted, wanted)

    linear = [call for name, call in calls(second).items() if name != "gem"]
    for pair in run(lambda *args: [both_ways(c, *args) for c in linear], X, tied(*X.shape, seed=1)):
        assert_same(*pair, 1e-5)


def placed(kind, spec, *arrays):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (kind,) * 2, devices=jax.devices("cpu"))
    specs = PartitionSpec(*spec), PartitionSpec(*spec[:1])
    return mesh, [
        jax.device_put(x, NamedSharding(mesh, s)) for x, s in zip(arrays, specs, strict=True)
    ]


@pytest.mark.cpu
@FAMILIES
@pytest.mark.parametrize(
    ("backend", "kind"),
    [
        ("xla", AxisType.Auto),
        *(("native", kind) for kind in (AxisType.Auto, AxisType.Explicit, AxisType.Manual)),
    ],
)
def test_a_split_batch_needs_no_collective(backend, calls, second, kind):
    function, spec = everything(calls, backend=backend), [("a", "b")]
    is_manual = kind == AxisType.Manual
    mesh, arrays = placed(AxisType.Explicit if is_manual else kind, spec, X, second)
    if is_manual:
        function = jax.shard_map(function, out_specs=PartitionSpec(*spec))
    with jax.set_mesh(mesh):
        executable = compiled(function, *arrays)
        results = jax.device_get(executable(*arrays))
    assert not collectives(executable)
    compared = slice(1 if is_manual else None)  # there each device makes up a tangent of its own
    assert_same(
        *([v[compared] for _, v in sorted(r.items())] for r in (results, _expected(calls))), 1e-5
    )


@pytest.mark.cpu
@FAMILIES
def test_split_pixels_and_channels(calls, second):
    mesh, (x, _) = placed(AxisType.Explicit, [None, "a", None, "b"], X, second)
    with jax.set_mesh(mesh):
        assert_same(run(everything(calls), x, second), _expected(calls), 1e-5)


@pytest.mark.cpu
def test_border_strips_with_a_split_batch(monkeypatch):
    monkeypatch.setattr(_tuning, "MIN_ELEMENTS_FOR_STRIPS", 0)
    monkeypatch.setattr(transforms, "has_loads", lambda _: False)  # as on a GPU
    pool = with_derivatives(lambda x: jaxpool.max_pool(x, (3,), 1, "CIRCULAR"))
    x = tied(4, 40, 2)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh, arrays = placed(kind, [("a", "b")], x, x)
        with jax.set_mesh(mesh):
            executable = compiled(pool, arrays[0])
        assert not collectives(executable)
        assert_same(executable(arrays[0]), run(pool, x))


@FAMILIES
def test_export_with_symbolic_sizes(calls, second):
    shapes = (
        "b, 2 * h + 2, 2 * w + 2, c",
        "b, 2 * h + 2, 2 * w + 2, 1" if second is MASK else "b, r, 4",
    )
    specs = jax.export.symbolic_args_specs((X, second), shapes)
    exported = jax.export.export(jax.jit(everything(calls)), platforms=("cpu", "cuda", "tpu"))(
        *specs
    )
    assert not targets(exported.mlir_module())
    assert_same(run(exported.call, X, second), _expected(calls), 1e-5)
