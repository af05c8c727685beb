"""The part of a pooled axis from which one device can compute its own results.

A part is an axis of its own, with padding only where the whole axis has it. It always keeps a
window's worth of elements, as fewer would change the base of the offsets.
"""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

from jaxpool._geometry import Axis, ceil_div

# Positions along an axis. Those beyond either end wrap around.
Runs: TypeAlias = tuple[range, ...]


class Part(NamedTuple):
    axis: Axis
    inputs: Runs  # which of the whole axis's elements it has
    outputs: Runs  # and which of its windows


def block(size: int, shards: int, shard: int) -> range:
    """What a shard holds. If the shards do not divide the axis, the last hold less, or nothing."""
    length = ceil_div(size, shards)
    return range(size)[shard * length : (shard + 1) * length]


def within(runs: Runs, own: range) -> range:
    """Where `own` lies once the runs are laid end to end."""
    start = own.start - runs[0].start
    if own.start not in runs[0]:
        start = len(runs[0]) + own.start - runs[1].start
    return range(start, start + len(own))


def forward(axis: Axis, windows: range, at_hand: range) -> Part:
    """The part that has those `windows`, for a device that holds the elements `at_hand`."""
    if axis.adaptive:
        return _whole_periods(axis, windows, axis.out)
    if _is_short(axis):
        return _whole(axis)
    part = _of_windows(axis, windows)
    (needed,) = part.inputs
    needs_no_copy = needed.start in at_hand and needed[-1] in at_hand
    return _of_windows(axis, windows, at_hand) if needs_no_copy else part


def backward(axis: Axis, own: range) -> Part:
    """The part that has every window which holds one of the elements `own`, or a copy of one."""
    if axis.adaptive:
        return _whole_periods(axis, own, axis.size)
    if _is_short(axis):
        return _whole(axis)
    first, stop = _first_reaching(axis, own.start), _first_starting(axis, own.stop)
    if _is_periodic(axis):
        return _of_windows(axis, range(first, max(stop, first + 1)), own)
    low, high = axis.margins
    if axis.mode == "wrap" and (own.start < high or own.stop > axis.size - low):
        return _around_the_seam(axis, own)
    if axis.mode != "wrap":  # mirrors copy the elements next to them
        first = 0 if low and own.start <= low else first
        stop = axis.out if high and own.stop >= axis.size - high else stop
    first = min(max(first, 0), axis.out - 1)
    return _of_windows(axis, range(first, min(max(stop, first + 1), axis.out)), own)


def _whole(axis: Axis) -> Part:
    return Part(axis, (range(axis.size),), (range(axis.out),))


def _is_short(axis: Axis) -> bool:
    """Whether a mode's padding, or one window, spans all of the axis."""
    return axis.has_mode and axis.size < max(axis.extent, max(axis.margins) + 1)


def _is_periodic(axis: Axis) -> bool:
    """Whether the first window is also the one that would follow the last."""
    is_padded_fully = axis.pad_low >= 0 and axis.pad_high >= max(axis.overhang, 0)
    return axis.mode == "wrap" and axis.size == axis.out * axis.stride and is_padded_fully


def _first_reaching(axis: Axis, position: int) -> int:
    return ceil_div(position + axis.pad_low - axis.extent + 1, axis.stride)


def _first_starting(axis: Axis, position: int) -> int:
    """The first window that starts at `position` or after it."""
    return ceil_div(position + axis.pad_low, axis.stride)


def _span(axis: Axis, windows: range) -> tuple[int, int]:
    begin, last = (window * axis.stride - axis.pad_low for window in (windows[0], windows[-1]))
    return begin, last + axis.extent


def _of_windows(axis: Axis, windows: range, kept: range | None = None) -> Part:
    """The part with those windows, the elements that they hold, and the elements `kept`."""
    begin, end = _span(axis, windows)
    low, high, padded_end = 0, axis.size, min(end, axis.size + axis.pad_high)
    if _is_periodic(axis):
        low, high, padded_end = min(begin, 0), max(end, axis.size), end
    elif axis.mode == "wrap":  # the padding is borrowed like any other element
        low, high = -axis.margins[0], axis.size + axis.margins[1]
    start = max(min(begin, high - axis.extent), low)
    stop = min(max(end, low + axis.extent), high)
    if kept:
        start, stop = min(start, kept.start), max(stop, kept.stop)
    has_mirror = axis.has_mode and (begin < low or padded_end > high)
    if has_mirror:  # with all the elements that it copies
        start, stop = min(start, 2 * high - padded_end - 1), max(stop, 1 - begin)
    local = dataclasses.replace(
        axis,
        size=stop - start,
        out=len(windows),
        pad_low=start - begin,
        pad_high=padded_end - stop,
        mode=axis.mode if has_mirror else "constant",
    )
    return Part(local, (range(start, stop),), (windows,))


def _around_the_seam(axis: Axis, own: range) -> Part:
    """Both ends of an axis that wraps, with whole strides cut out of its middle.

    The windows across the cut are wrong, and hold neither an element `own` nor a copy of one.
    """
    low, high = axis.margins
    is_first = own.start < high
    if is_first and own.stop > axis.size - low:
        return _whole(axis)
    head, tail = (own.stop, axis.size) if is_first else (0, own.start)
    count = max(_first_starting(axis, head), 1)
    stop = max(_span(axis, range(count))[1], head, high)
    resumed = min(_first_reaching(axis, tail), axis.out) * axis.stride - axis.pad_low
    cut = (min(resumed, tail, axis.size - low) - stop) // axis.stride
    if cut <= 0:
        return _whole(axis)
    short = dataclasses.replace(axis, size=axis.size - cut * axis.stride, out=axis.out - cut)

    def ends(size: int, stop: int, total: int) -> Runs:
        seam = 0 if is_first else size
        return range(seam, seam + stop), range(seam - (total - stop), seam)

    return Part(short, ends(axis.size, stop, short.size), ends(axis.out, count, short.out))


def _whole_periods(axis: Axis, own: range, size: int) -> Part:
    """Bins repeat, and none crosses a boundary that the input and the output share."""
    periods = math.gcd(axis.size, axis.out)
    first, stop = own.start * periods // size, ceil_div(own.stop * periods, size)
    inputs, outputs = (
        range(first * n // periods, stop * n // periods) for n in (axis.size, axis.out)
    )
    return Part(
        dataclasses.replace(axis, size=len(inputs), out=len(outputs)), (inputs,), (outputs,)
    )
