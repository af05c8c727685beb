"""scikit-learn's handwritten digits, enlarged. They ship with the package, so nothing is fetched.

The data is the UCI "Optical Recognition of Handwritten Digits" set, by E. Alpaydin and C. Kaynak.
"""

from collections.abc import Iterator

import jax
import numpy as np
from sklearn.datasets import load_digits

Split = tuple[np.ndarray, np.ndarray]
_TEST_IMAGES = 360


def load(size: int) -> tuple[Split, Split]:
    """Training and test sets: `[n, size, size, 1]` images in [0, 1], and their labels."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    small = digits.images[order, ..., None].astype(np.float32) / 16
    images = np.asarray(jax.image.resize(small, (len(small), size, size, 1), "linear"))
    labels = digits.target[order]
    return (images[_TEST_IMAGES:], labels[_TEST_IMAGES:]), (
        images[:_TEST_IMAGES],
        labels[:_TEST_IMAGES],
    )


def batches(split: Split, size: int, epochs: int) -> Iterator[Split]:
    random = np.random.default_rng(0)
    images, labels = split
    for _ in range(epochs):
        order = random.permutation(len(labels))
        for chosen in order[: len(order) // size * size].reshape(-1, size):
            yield images[chosen], labels[chosen]
