"""The window statistics of docs/api.md in plain float64 NumPy, from a matrix of every window.

It shares no code with jaxpool.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import reference

PADDING, OVERHANG = -1, -2


def line(size, window, stride, padding, dilation, ceil_mode, mode):
    """[windows, taps]: the element at each tap, or PADDING or OVERHANG."""
    low, high = padding
    count = len(reference.sliding(size, window, stride, padding, dilation, ceil_mode))
    fill = {"constant_values": PADDING} if mode == "constant" else {}
    padded = np.pad(np.arange(size), (max(low, 0), max(high, 0)), mode, **fill)
    padded = np.append(padded[max(-low, 0) : len(padded) + min(high, 0)], OVERHANG)
    at = np.add.outer(np.arange(count) * stride, np.arange(window) * dilation)
    return padded[np.minimum(at, len(padded) - 1)]


class Result(NamedTuple):
    y: np.ndarray
    slopes: np.ndarray  # by each tap of each window


class Windows:
    """Arrays of windows are [windows, taps, planes]."""

    def __init__(self, shape, dims, lines):
        self.shape, self.dims, self.outs = shape, dims, [len(own) for own in lines]
        pixels, worst = np.zeros((1, 1), int), np.zeros((1, 1), int)
        for dim, own in zip(dims, lines, strict=True):
            size = len(pixels) * len(own), -1
            pixels = (pixels[:, None, :, None] * shape[dim] + own[:, None]).reshape(size)
            worst = np.minimum(worst[:, None, :, None], own[:, None]).reshape(size)
        self.pixels = np.where(worst < 0, -1, pixels)
        self.is_padding = (worst == PADDING)[..., None]

    def of(self, x):
        """Padding is 0."""
        planes = reference._to_planes(np.broadcast_to(x, self.shape), self.dims).astype(float)
        return np.concatenate([planes, np.zeros_like(planes[:1])])[self.pixels]

    def tap_weights(self, vectors):
        return functools.reduce(np.multiply.outer, map(np.float64, vectors)).reshape(-1, 1)

    def result(self, y):
        return reference._from_planes(y, self.dims, self.outs, self.shape)

    def tangent(self, slopes, dx):
        return self.result((slopes * self.of(dx)).sum(1))

    def gradient(self, slopes, dy):
        sizes = [self.shape[dim] for dim in self.dims]
        dx = np.zeros((math.prod(sizes) + 1, slopes.shape[2]))
        np.add.at(dx, self.pixels, slopes * reference._to_planes(dy, self.dims)[:, None])
        return reference._from_planes(dx[:-1], self.dims, sizes, self.shape)


def _divided(a, b):
    return np.where(b > 0, a / np.where(b > 0, b, 1), 0)


def weighted_sum(x, weights, divisors=1):
    slopes = _divided(weights, divisors)
    return Result((slopes * x).sum(1), slopes)


def extremum(x, weights, sign):
    slopes = (
        np.arange(x.shape[1])[:, None] == np.where(weights, sign * x, -np.inf).argmax(1)[:, None]
    )
    return Result((slopes * x).sum(1), slopes * weights)


def variance(x, weights, ddof, takes_root):
    total = weights.sum(1, keepdims=True)
    x = x - np.where(weights > 0, x, -1e9).max(1, keepdims=True)  # so that equal values give 0
    distances = x - _divided((weights * x).sum(1, keepdims=True), total)
    y = _divided((weights * distances**2).sum(1, keepdims=True), total - ddof)
    slopes = _divided(2 * weights * distances, total - ddof)
    if takes_root:
        y, slopes = np.sqrt(y), _divided(slopes, 2 * np.sqrt(y))
    return Result(y[:, 0], slopes)


def quantile(x, weights, q, method):
    y, slopes = np.zeros_like(x[:, 0]), np.zeros_like(x)
    for window, plane in zip(*np.nonzero(weights.any(1)), strict=True):
        (taps,) = np.nonzero(weights[window, :, plane])
        values = x[window, taps, plane]
        ordered, rank = np.sort(values), q * (len(taps) - 1)
        low, high = math.floor(rank), math.ceil(rank)
        shares = {"linear": rank - low, "midpoint": 0.5, "lower": 0, "higher": 1}
        share = shares.get(method, round(rank) - low)
        for own, value in ((1 - share, ordered[low]), (share, ordered[high])):
            y[window, plane] += own * value
            slopes[window, taps[np.argmax(values == value)], plane] += own
    return Result(y, slopes)


def with_min_count(result, weights, min_count):
    is_enough = (weights != 0).sum(1) >= (min_count or 0)
    return Result(np.where(is_enough, result.y, np.nan), result.slopes * is_enough[:, None])
