import inspect
import itertools

import jax
import numpy as np
import pytest
import scipy.ndimage
from jax.sharding import AxisType
from programs import run

from jaxpool.compat import ndimage

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
DISK = np.hypot(*np.mgrid[-7:8, -7:8]) <= 7


def check(name, x, *args, **options):
    found = run(lambda x: getattr(ndimage, name)(x, *args, **options), x)
    expected = getattr(scipy.ndimage, name)(x, *args, **options)
    assert found.dtype == expected.dtype
    tolerance = 1e-4 if x.dtype.kind == "f" and name.startswith(("uni", "gau")) else 0
    np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=f"{args}, {options}")


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_signature_is_scipys_less_output(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (getattr(ndimage, name), getattr(scipy.ndimage, name))
    )
    assert ours == [parameter for parameter in theirs if parameter[0] != "output"]


@pytest.mark.parametrize(("name", "seed"), list(itertools.product(ndimage.__all__, range(4))))
def test_a_random_call_gives_what_scipy_does(name, seed):
    rng = np.random.default_rng([seed, ndimage.__all__.index(name)])
    shape = rng.integers(3, 10, rng.integers(2, 4))
    x = rng.integers(0, 120, shape).astype(["float32", "uint8", "int16", "float32"][seed % 4])
    options = {"mode": str(rng.choice(MODES)), "cval": float(rng.choice([0, 7]))}
    axes = np.sort(rng.permutation(x.ndim)[: 1 if "1d" in name else rng.integers(1, x.ndim + 1)])
    sizes = rng.integers(1, 6, len(axes))
    each = {"size": sizes, "origin": rng.integers(-(sizes // 2), (sizes + 1) // 2), "axes": axes}
    if "gaussian" in name:
        orders = rng.integers(3, size=len(axes)) * (x.dtype != np.uint8)
        each = {"sigma": sizes / 3, "order": orders, "axes": axes}
    if "1d" in name:
        each["axis"] = each.pop("axes")
    elif "footprint" in inspect.signature(getattr(ndimage, name)).parameters and seed % 2:
        options["footprint"] = rng.random(each.pop("size")) < 0.6
        options["footprint"].flat[0] = True
    options |= {key: v.item() if "1d" in name else tuple(v.tolist()) for key, v in each.items()}
    ranks = {"rank_filter": [-1 - (sizes[0] > 1 and seed % 2 == 0)], "percentile_filter": [-70]}
    check(name, x, *ranks.get(name, []), **options)


@pytest.mark.parametrize("name", ["uniform_filter", "median_filter", "grey_dilation"])
def test_even_windows_at_every_origin(name):
    x = np.random.default_rng(0).integers(0, 256, (6, 7), np.uint8)
    for origin in range(-2, 2):
        check(name, x, (4, 2), origin=(origin, origin // 2))


def test_integers_round_as_in_scipy_on_flat_patches():
    x = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 3)
    for sigma in (0.8, 1.0, 2.5):
        check("gaussian_filter1d", x, sigma)
    check("uniform_filter", x, 7)
    check("uniform_filter1d", x.astype(np.int32) * -1001, 49)


@pytest.mark.parametrize("name", ["grey_closing", "median_filter"])
def test_a_disk(name):
    check(name, np.random.default_rng(0).random((20, 24), np.float32), footprint=DISK)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("median_filter", "float32", {"size": 3, "mode": "constant"}),
        ("uniform_filter", "float32", {"mode": "constant", "cval": 2}),
        ("grey_dilation", "float32", {"footprint": np.eye(3)}),
        ("gaussian_filter", "uint8", {"sigma": 0.5}),
    ],
)
def test_a_filtered_axis_may_be_split(name, dtype, options):
    x = np.random.default_rng(0).integers(0, 99, (16, 5)).astype(dtype)
    with jax.set_mesh(
        jax.make_mesh((4,), ("rows",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    ):
        y = getattr(ndimage, name)(jax.device_put(x, jax.P("rows")), **options)
    assert y.sharding.spec[0] == "rows"
    np.testing.assert_allclose(y, getattr(scipy.ndimage, name)(x, **options), 1e-6)


def test_two_filters_of_one_split_array_keep_their_own_cval():
    def both(filters, x):
        return [filters.maximum_filter1d(x, 3, 0, mode="constant", cval=cval) for cval in (1, 2)]

    x = np.zeros((16, 2), np.float32)
    with jax.set_mesh(jax.make_mesh((4,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu"))):
        found = run(lambda x: both(ndimage, x), jax.device_put(x, jax.P("rows")))
    np.testing.assert_array_equal(found, both(scipy.ndimage, x))


def test_a_gradient_reaches_the_element_that_was_chosen():
    x = np.float32([[5, 1, 9, 3, 7]])
    footprint = [[1, 0, 1, 1]]
    for function in (ndimage.median_filter, ndimage.maximum_filter):
        y, pull_back = jax.vjp(lambda x, f=function: f(x, footprint=footprint), x)
        counts = (x == np.asarray(y).T).sum(0)
        assert pull_back(np.ones_like(x))[0][0].tolist() == counts.tolist()


def test_a_nan_reaches_its_own_windows():
    x = np.float32([1, 2, np.nan, 4, 5, 6])
    for function in (ndimage.median_filter, ndimage.minimum_filter, ndimage.uniform_filter):
        assert np.isnan(function(x, 3)).tolist() == [False, True, True, True, False, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ndimage.grey_dilation(x, structure=x), "grey_dilation: structure must be None"),
        (lambda x: ndimage.median_filter(x), "size must be given"),
        (lambda x: ndimage.median_filter(x, footprint=[1, 1]), "footprint must be of a shape"),
        (lambda x: ndimage.maximum_filter(x, footprint=0 * x), "true somewhere"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), "origin must be from -1 to 1"),
        (lambda x: ndimage.uniform_filter(x, 3, None, "wrap"), "mode must be one of"),
        (lambda x: ndimage.rank_filter(x, 9, 3), "rank must be from -9 to 8"),
        (lambda x: ndimage.gaussian_filter(x, 1e9), r"within 2\^20 taps"),
        (lambda x: ndimage.minimum_filter(x, 10**6), "the padded input"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((4, 4), np.float32))
