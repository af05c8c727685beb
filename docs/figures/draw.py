"""Draws the tutorial's pictures into this folder. Every number in them is jaxpool's own result."""

import pathlib
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

import jaxpool

BLUE, ORANGE, GREY = "#bcd9f5", "#fbd0a4", "#e6e6e6"
IMAGE = np.array([[1, 5, 2, 0], [3, 4, 8, 6], [9, 0, 1, 2], [2, 7, 3, 4]])

Panel = tuple[str, Any, Any]  # a title, the values, and each cell's colour


def draw(name: str, panels: Sequence[Panel], stacked: bool = False) -> None:
    figure, axes = plt.subplots()
    left = top = 0.0
    for title, values, colours in panels:
        values = np.atleast_2d(np.asarray(values, float))
        colours = np.broadcast_to(colours, values.shape)
        for (row, column), value in np.ndenumerate(values):
            x, y = left + column, top - row
            axes.add_patch(Rectangle((x, y - 1), 1, 1, fc=colours[row, column], ec="#777777"))
            text = "" if np.isnan(value) else f"{value:.3g}"
            axes.text(x + 0.5, y - 0.52, text, ha="center", va="center")
        if stacked:
            axes.text(-0.3, top - 0.5, title, ha="right", va="center", family="monospace")
            top -= 1.3
        else:
            axes.text(left, 0.25, title, family="monospace")
            left += max(values.shape[1], len(title) / 4.6) + 1
    axes.autoscale()
    axes.set_axis_off()
    axes.set_position((0, 0, 1, 1))
    figure.set_size_inches(0.4 * np.ptp(axes.get_xlim()), 0.4 * np.ptp(axes.get_ylim()))
    figure.savefig(pathlib.Path(__file__).with_name(f"{name}.png"), dpi=110, bbox_inches="tight")


def marked(shape: Sequence[int], *marks: tuple[Any, str]) -> np.ndarray:
    colours = np.full(shape, "white", object)
    for where, colour in marks:
        colours[where] = colour
    return colours


def windows() -> None:
    padded = np.pad(np.float32(IMAGE), 1, constant_values=np.nan)
    edge = np.isnan(padded), GREY
    tiled = jaxpool.max_pool(IMAGE, 2, 2, axes=(0, 1))
    slid = jaxpool.max_pool(IMAGE, 3, 1, "SAME", axes=(0, 1))
    panels = [
        ("2x2, stride 2", IMAGE, marked((4, 4), (np.s_[:2, :2], BLUE), (np.s_[2:, 2:], ORANGE))),
        ("maxima", tiled, marked((2, 2), ((0, 0), BLUE), ((1, 1), ORANGE))),
        ('3x3, "SAME"', padded, marked((6, 6), edge, (np.s_[:3, :3], BLUE))),
        ("maxima", slid, marked((4, 4), ((0, 0), BLUE))),
    ]
    draw("windows", panels)


def modes() -> None:
    def padded(mode: Any) -> np.ndarray:
        row = jaxpool.max_pool(np.float32([1, 2, 3, 4]), 1, 1, 2, axes=0, padding_mode=mode)
        return np.where(np.isinf(row), np.nan, row)

    colours = marked((8,), (np.s_[:], GREY), (np.s_[2:6], BLUE))
    names = "constant", "wrap", "reflect", "symmetric", "edge"
    draw("modes", [(f'"{name}"', padded(name), colours) for name in names], stacked=True)


def masks() -> None:
    valid = np.array([[1, 1, 0, 0], [0, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]], bool)
    panels = [("grey is not valid", IMAGE, np.where(valid, BLUE, GREY))]
    for title, pool in (("means", jaxpool.avg_pool), ("maxima", jaxpool.max_pool)):
        pooled = pool(np.float32(IMAGE), 2, 2, axes=(0, 1), where=valid)
        panels.append((title, pooled, marked((2, 2), (np.s_[:], BLUE), ((0, 1), GREY))))
    draw("masks", panels)


def indices() -> None:
    values, places = jaxpool.max_pool(IMAGE, 2, 2, axes=(0, 1), return_indices=True)
    restored = jaxpool.max_unpool(values, places, (4, 4), axes=(0, 1))
    winners = np.where(restored, ORANGE, "white")
    panels = [("input", IMAGE, winners), ("values", values, ORANGE), ("indices", places, BLUE)]
    draw("indices", [*panels, ("max_unpool", restored, winners)])


if __name__ == "__main__":
    for picture in (windows, modes, masks, indices):
        picture()
