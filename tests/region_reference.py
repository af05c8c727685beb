"""The regions of docs/api.md in plain float64 NumPy, one sample at a time.

It shares no code with jaxpool. An image is `[height, width, channels]`.
"""

import math
from fractions import Fraction

import numpy as np


def _weights(low, high, out, size, scale, ratio, aligned):
    """`[bins, pixels]`, in exact arithmetic."""
    start = Fraction(low) * Fraction(scale) - Fraction(aligned, 2)
    extent = (Fraction(high) - Fraction(low)) * Fraction(scale)
    extent = extent if aligned else max(extent, Fraction(1))
    samples = ratio if ratio > 0 else math.ceil(extent / out)
    weights = np.zeros((out, size))
    if samples <= 0:
        return weights
    step = extent / (out * samples)
    numbers = range(out * samples)
    if ratio <= 0:  # all that can matter, in a huge box too
        first, last = ((edge - start) // step for edge in (-2, size + 2))
        numbers = numbers[max(first, 0) : max(last, 0)]
    for number in numbers:
        at = start + (number + Fraction(1, 2)) * step
        if -1 <= at <= size:
            at = min(max(at, 0), size - 1)
            for pixel in {math.floor(at), math.ceil(at)}:
                weights[number // samples, pixel] += Fraction(1 - abs(at - pixel), samples)
    return weights


def align_weights(size, boxes, out, spatial_scale=1.0, sampling_ratio=0, aligned=True):
    """`[boxes, bins, bins, height, width]`."""
    weights = np.zeros((len(boxes), *out, *size))
    options = spatial_scale, sampling_ratio, int(aligned)
    for own, (x1, y1, x2, y2) in zip(weights, np.asarray(boxes, float).tolist(), strict=True):
        if np.isfinite([x1, y1, x2, y2]).all():
            rows = _weights(y1, y2, out[0], size[0], *options)
            own[...] = np.einsum("ih,jw->ijhw", rows, _weights(x1, x2, out[1], size[1], *options))
    return weights[..., None]


def _bins(low, high, out, size, scale):
    first, last = (
        math.floor(abs(Fraction(c) * Fraction(scale)) + Fraction(1, 2)) * (1 if c > 0 else -1)
        for c in (low, high)
    )
    extent = max(last - first + 1, 1)
    edges = ((i * extent // out, -(-(i + 1) * extent // out)) for i in range(out))
    return [slice(*(min(max(first + edge, 0), size) for edge in pair)) for pair in edges]


def max_weights(image, boxes, out, spatial_scale=1.0):
    """`[boxes, bins, bins, height, width, channels]`: 1 at each winner."""
    height, width, channels = image.shape
    weights = np.zeros((len(boxes), *out, *image.shape))
    for own, (x1, y1, x2, y2) in zip(weights, np.asarray(boxes, float).tolist(), strict=True):
        if not np.isfinite([x1, y1, x2, y2]).all():
            continue
        for i, rows in enumerate(_bins(y1, y2, out[0], height, spatial_scale)):
            for j, columns in enumerate(_bins(x1, x2, out[1], width, spatial_scale)):
                window = image[rows, columns].astype(np.float64)
                if window.size:
                    winners = window.reshape(-1, channels).argmax(0)
                    at = np.unravel_index(winners, window.shape[:2])
                    own[i, j, rows, columns][*at, range(channels)] = 1
    return weights


def _sum_of_products(weights, values, axes):
    with np.errstate(invalid="ignore"):
        return np.where(weights > 0, weights * np.asarray(values, np.float64), 0).sum(axes)


def pool(weights, image):
    return _sum_of_products(weights, image, (3, 4))


def gradient(weights, dy):
    return _sum_of_products(weights, dy[:, :, :, None, None], (0, 1, 2))


def level(box, levels, canonical_size=224, canonical_level=4):
    area = (box[2] - box[0]) * (box[3] - box[1])
    if not 0 < area < math.inf:
        return min(levels)
    own = math.floor(canonical_level + math.log2(math.sqrt(area) / canonical_size) + 1e-6)
    return min(max(own, min(levels)), max(levels))
