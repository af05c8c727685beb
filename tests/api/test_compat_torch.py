"""`jaxpool.compat.torch` where it needs no PyTorch. test_against_torch.py has the rest."""

import jax
import numpy as np
import pytest

from jaxpool.compat import torch as F

X = np.zeros((2, 3, 8, 9), np.float32)
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: F.max_pool2d(x, 2), (2, 3, 4, 4)),
        (lambda x: F.max_pool2d(x[0], [2], [], ceil_mode=True), (3, 4, 5)),
        (lambda x: F.max_pool3d(x, kernel_size=3, stride=(1, 2, 3), padding=1), (2, 3, 4, 3)),
        (lambda x: F.avg_pool1d(x[0, 0], np.int64(3)), (8, 3)),
        (lambda x: F.lp_pool2d(x, 2, (4, 3)), (2, 3, 2, 3)),
        (lambda x: F.adaptive_avg_pool2d(x, (None, 2)), (2, 3, 8, 2)),
        (lambda x: F.adaptive_avg_pool2d(x, (0, 2)), (2, 3, 0, 2)),
        (lambda x: F.adaptive_max_pool1d(x[0], 0, True)[1], (3, 8, 0)),
        (lambda x: F.adaptive_max_pool3d(x, 5), (2, 5, 5, 5)),
        (lambda x: F.fractional_max_pool2d(x, 2, output_ratio=0.5, key=KEY), (2, 3, 4, 4)),
        (lambda x: F.fractional_max_pool3d(x, 2, (1, 5, 6), key=KEY), (2, 1, 5, 6)),
        (lambda x: F.max_unpool2d(x, x.astype(int), 3, 2, 1), (2, 3, 15, 17)),
        (lambda x: F.max_unpool2d(x, x.astype(int), 2, output_size=(2, 3, 17, 18)), (2, 3, 17, 18)),
    ],
)
def test_defaults(call, shape):
    assert jax.eval_shape(call, X).shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.max_pool1d(X, 2), "max_pool1d: input must be of 2 dimensions, or 3"),
        (lambda: F.avg_pool2d(X, (2, 2, 2)), "avg_pool2d: kernel_size must be"),
        (lambda: F.max_pool2d(X, 2, 0), "max_pool2d: stride must be at least 1"),
        (lambda: F.max_pool2d(X, 2, 2, -1), "max_pool2d: padding must be at least 0"),
        (lambda: F.max_pool2d(X, 9), "max_pool2d: kernel_size must be small enough"),
        (lambda: F.lp_pool1d(X[0], 2, 10), "lp_pool1d: kernel_size must be small enough"),
        (lambda: F.max_pool2d(X, 2, strides=2), r"^max_pool2d\(\) .* keyword argument 'strides'"),
        (lambda: F.avg_pool3d(X), r"^avg_pool3d\(\) missing .* 'kernel_size'"),
        (lambda: F.max_unpool2d(X, X, 2), "max_unpool2d: indices must be"),
        (lambda: F.fractional_max_pool2d(X, 2, 3), "fractional_max_pool2d: key must be"),
        (lambda: F.fractional_max_pool2d(X, 2, key=KEY), "2d: output_ratio must be a number"),
        (lambda: F.fractional_max_pool2d(X, 2, 8, key=KEY), "2d: output_size must be at most 7"),
        (lambda: F.fractional_max_pool2d(X, 2, 3, _random_samples=X), "2d: _random_samples must"),
        (lambda: F.lp_pool2d(X, 0, 2), "lp_pool2d: norm_type must be"),
        (lambda: F.adaptive_avg_pool2d(X, (1, 1, 1)), "adaptive_avg_pool2d: output_size must be"),
        (lambda: F.max_unpool2d(X, X, 2, output_size=(18, 18)), "max_unpool2d: output_size must"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ([-1, -2, -2, -2], {}, [-1]),
        ([2**31 - 1] * 3 + [2**31 - 2], {}, [2**31 - 2]),
        ([-(2**31)] * 3 + [1 - 2**31], {}, [1 - 2**31]),
        ([7, 7, -7, -7], {"padding": 2}, [3, -3]),
        ([7, 8, -7, -8], {"padding": 2, "count_include_pad": False}, [7, -7]),
        ([1, 2, 3, 4], {"divisor_override": -3}, [-3]),
    ],
)
def test_the_mean_of_integers_is_rounded_towards_zero(row, options, expected):
    means = F.avg_pool1d([row], 4, **options)
    np.testing.assert_array_equal(means, np.int32([expected]), strict=True)


def test_the_first_nan_wins():
    _, indices = F.max_pool1d([[1.0, np.nan, np.nan]], 3, return_indices=True)
    assert indices.tolist() == [[1]]


def test_an_overwritten_value_takes_no_gradient():
    gradient = jax.grad(lambda x: F.max_unpool1d(x, [[1, 1]], 2).sum())(np.float32([[5, 8]]))
    assert gradient.tolist() == [[0, 1]]
