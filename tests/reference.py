"""The semantics of docs/api.md in plain float64 NumPy, one window at a time.

It shares no code with jaxpool. Windows are given per pooled axis as a list of `Window`s, and arrays
have their pooled axes at `dims`, ascending.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    real: list  # the positions of its real elements
    padded: int  # how many of its taps lie inside the padded input


def sliding(size, window, stride=1, padding=(0, 0), dilation=1, ceil_mode=False):
    extent = (window - 1) * dilation + 1
    if isinstance(padding, str):
        total = max((math.ceil(size / stride) - 1) * stride + extent - size, 0)
        padding = {
            "VALID": (0, 0),
            "SAME": (total // 2, total - total // 2),
            "SAME_LOWER": (total - total // 2, total // 2),
        }[padding]
    low, high = padding
    end = size + min(high, 0)
    steps, remainder = divmod(size + low + high - extent, stride)
    count = steps + 1
    if ceil_mode and remainder and count * stride - low < end:
        count += 1
    windows = []
    for o in range(count):
        taps = [o * stride - low + t * dilation for t in range(window)]
        windows.append(
            Window([i for i in taps if 0 <= i < end], sum(i < size + high for i in taps))
        )
    return windows


def padded_with(mode, size, window, stride, padding, dilation=1, ceil_mode=False):
    """`sliding`, with padding of real elements unless the mode is "constant"."""
    windows = sliding(size, window, stride, padding, dilation, ceil_mode)
    if mode == "constant":
        return windows
    low, high = padding
    line = np.pad(np.arange(size), (max(low, 0), max(high, 0)), mode)
    line = line[max(-low, 0) : len(line) + min(high, 0)]
    taps = (line[o * stride :: dilation][:window] for o in range(len(windows)))
    return [Window(list(own), len(own)) for own in taps]


def bins(size, out):
    spans = [range(i * size // out, -(-(i + 1) * size // out)) for i in range(out)]
    return [Window(list(span), len(span)) for span in spans]


def _to_planes(x, dims):
    """[pixels, planes]."""
    x = np.moveaxis(np.asarray(x), dims, range(len(dims)))
    return x.reshape(math.prod(x.shape[: len(dims)]), math.prod(x.shape[len(dims) :]))


def _from_planes(planes, dims, sizes, like):
    rest = [size for dim, size in enumerate(like) if dim not in dims]
    return np.moveaxis(planes.reshape(*sizes, *rest), range(len(dims)), dims)


def _each_window(shape, dims, axes):
    """Each window's pixels in row-major order, and its number of taps in the padded input."""
    for windows in itertools.product(*axes):
        pixels = np.zeros(1, np.int64)
        for dim, window in zip(dims, windows, strict=True):
            pixels = np.add.outer(pixels * shape[dim], np.array(window.real, np.int64)).ravel()
        yield pixels, math.prod(window.padded for window in windows)


def extremum(x, dims, axes, minimum=False):
    """Values and indices."""
    planes = _to_planes(x, dims).astype(np.float64)
    columns = np.arange(planes.shape[1])
    values, indices = [], []
    for pixels, _ in _each_window(x.shape, dims, axes):
        if pixels.size:
            # NumPy's argmax takes the first of equals, and the first NaN before anything else.
            winners = pixels[(np.argmin if minimum else np.argmax)(planes[pixels], axis=0)]
            values.append(planes[winners, columns])
            indices.append(winners)
        else:
            values.append(np.full(columns.shape, np.inf if minimum else -np.inf))
            indices.append(np.full(columns.shape, -1))
    sizes = [len(axis) for axis in axes]
    return tuple(_from_planes(np.array(a), dims, sizes, x.shape) for a in (values, indices))


def take(x, indices, dims):
    """The elements at `indices`, or 0 at -1: the tangent of an extremum."""
    planes = _to_planes(x, dims).astype(np.float64)
    planes = np.concatenate([planes, np.zeros((1, planes.shape[1]))])
    taken = np.take_along_axis(planes, _to_planes(indices, dims), axis=0)
    return _from_planes(taken, dims, [indices.shape[dim] for dim in dims], indices.shape)


def put(dy, indices, dims, shape):
    """The sums of `dy` at `indices`: the gradient of an extremum."""
    sizes = [shape[dim] for dim in dims]
    values = _to_planes(dy, dims).astype(np.float64)
    dx = np.zeros((math.prod(sizes) + 1, values.shape[1]))
    with np.errstate(invalid="ignore"):
        np.add.at(dx, (_to_planes(indices, dims), np.arange(values.shape[1])), values)
    return _from_planes(dx[:-1], dims, sizes, shape)


def _divisor(divisor, pixels, padded):
    return {"real": max(pixels.size, 1), "padded": max(padded, 1)}.get(divisor, divisor)


def windowed_sum(x, dims, axes, divisor=1):
    """`divisor` is a number, "real" or "padded"."""
    planes = _to_planes(x, dims).astype(np.float64)
    with np.errstate(invalid="ignore"):
        sums = [
            planes[pixels].sum(axis=0) / _divisor(divisor, pixels, padded)
            for pixels, padded in _each_window(x.shape, dims, axes)
        ]
    return _from_planes(np.array(sums), dims, [len(axis) for axis in axes], x.shape)


def spread(dy, dims, axes, shape, divisor=1):
    """The gradient of `windowed_sum`."""
    sizes = [shape[dim] for dim in dims]
    values = _to_planes(dy, dims).astype(np.float64)
    dx = np.zeros((math.prod(sizes), values.shape[1]))
    with np.errstate(invalid="ignore"):
        for value, (pixels, padded) in zip(values, _each_window(shape, dims, axes), strict=True):
            dx[pixels] += value / _divisor(divisor, pixels, padded)
    return _from_planes(dx, dims, sizes, shape)


def masked_pool(op, x, mask, dims, axes, divisor=1):
    """Values, indices, and the transpose of the derivative. `op` is "max", "min" or "sum"."""
    planes = _to_planes(x, dims).astype(np.float64)
    valid = _to_planes(np.broadcast_to(mask, x.shape), dims).astype(bool)
    columns = np.arange(planes.shape[1])
    values, indices, terms = [], [], []
    for pixels, padded in _each_window(x.shape, dims, axes):
        own, present = planes[pixels], valid[pixels]
        if op == "sum":
            count = present.sum(0)
            counts = {"real": count, "padded": count + padded - pixels.size}
            weights = present / (np.maximum(counts[divisor], 1) if divisor in counts else divisor)
        else:
            rank = np.where(np.isnan(own), 0, own if op == "min" else -own)
            order = np.lexsort([rank, ~np.isnan(own), ~present], axis=0)
            weights = (np.arange(pixels.size)[:, None] == order[:1]) & present
        with np.errstate(invalid="ignore"):
            total = np.where(weights != 0, own * weights, 0).sum(0)
        nothing = {"max": -np.inf, "min": np.inf, "sum": 0}[op]
        values.append(np.where(present.any(0), total, nothing))
        indices.append(((pixels[:, None] + 1) * (weights != 0)).sum(0) - 1)
        terms.append((pixels, weights))

    def pull_back(dy):
        dx = np.zeros_like(planes)
        for row, (pixels, weights) in zip(_to_planes(dy, dims), terms, strict=True):
            with np.errstate(invalid="ignore"):
                shares = np.where(weights != 0, weights * row.astype(np.float64), 0)
                np.add.at(dx, (pixels[:, None], columns), shares)
        return _from_planes(dx, dims, [x.shape[dim] for dim in dims], x.shape)

    sizes = [len(axis) for axis in axes]
    return *(_from_planes(np.array(a), dims, sizes, x.shape) for a in (values, indices)), pull_back


def survivors(indices, dims, sizes):
    """`indices`, with -1 for those that unpooling ignores or overwrites."""
    planes = _to_planes(indices, dims).astype(np.int64)
    kept = np.full(planes.shape, -1)
    for column in range(planes.shape[1]):
        last = {index: row for row, index in enumerate(planes[:, column])}
        for index, row in last.items():
            if 0 <= index < math.prod(sizes):
                kept[row, column] = index
    return _from_planes(kept, dims, [indices.shape[dim] for dim in dims], indices.shape)
