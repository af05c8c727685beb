"""Reads handwritten digits of many sizes off a page, as a detector's second stage does.

`roi_align` brings each box to 8x8 pixels, so one classifier of 8x8 digits serves for them all.
"""

import digits
import jax
import jax.numpy as jnp
import numpy as np

import jaxpool

CELL, COLUMNS = 40, 18  # each digit lies somewhere in a cell of its own


def lay_out(images: np.ndarray) -> tuple[jax.Array, np.ndarray]:
    """A page with the digits stretched to random sizes, and their boxes as x1, y1, x2, y2."""
    random = np.random.default_rng(0)
    sizes = random.uniform(12, CELL, (len(images), 2))
    corners = random.uniform(0, CELL - sizes)

    def draw(image: jax.Array, size: jax.Array, corner: jax.Array) -> jax.Array:
        where = (0, 1), size[::-1] / 8, corner[::-1]
        return jax.image.scale_and_translate(image, (CELL, CELL, 1), *where, "cubic")

    cells = jax.vmap(draw)(images, sizes, corners).reshape(-1, COLUMNS, CELL, CELL)
    page = cells.swapaxes(1, 2).reshape(-1, COLUMNS * CELL, 1)
    corners += CELL * np.stack(np.divmod(np.arange(len(images)), COLUMNS)[::-1], 1)
    return page, np.hstack([corners, corners + sizes])


def main() -> None:
    (known, known_labels), (images, labels) = digits.load(8)
    page, boxes = lay_out(images)
    for pool in (jaxpool.roi_align, jaxpool.roi_max_pool):
        crops = pool(page, boxes, 8)  # [boxes, 8, 8, 1]
        distances = jnp.square(crops[:, None] - known).sum((2, 3, 4))
        accuracy = np.mean(known_labels[distances.argmin(1)] == labels)
        print(f"{pool.__name__}, then the nearest known digit: {accuracy:.1%}")


if __name__ == "__main__":
    main()
