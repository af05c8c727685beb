"""Spoils a photograph with dead and hot pixels, cleans it in two ways, and maps its texture."""

import argparse
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import jaxpool

AXES, WEIGHTS = (0, 1), jaxpool.gaussian_weights(1.5, 9)


@jax.jit
def filtered(photo: jax.Array) -> dict[str, jax.Array]:
    blurred = jaxpool.avg_pool(photo, 9, 1, "SAME", axes=AXES, window_weights=WEIGHTS)
    # A mask leaves the spoiled pixels out, so each median is that of the others.
    is_sound = (photo > 0) & (photo < 255)
    medians = jaxpool.median_pool(photo, 3, 1, "SAME", axes=AXES, where=is_sound)
    repaired = jnp.where(is_sound, photo, medians)
    texture = jaxpool.std_pool(repaired.mean(-1), 9, 1, "SAME", axes=AXES, window_weights=WEIGHTS)
    return {"spoiled": photo, "Gaussian": blurred, "masked median": repaired, "texture": texture}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default="denoised.png", help="%(default)s")
    out = parser.parse_args().out

    photo = load_sample_image("china.jpg")[40:264, 80:304].clip(1, 254)
    chance = np.random.default_rng(0).random((*photo.shape[:2], 1))
    results = filtered(np.where(chance < 0.1, 0, np.where(chance > 0.9, 255, photo)))
    panels = [results[name] for name in ("spoiled", "Gaussian", "masked median")]
    for name, panel in zip(("spoiled", "Gaussian", "masked median"), panels, strict=True):
        error = np.sqrt(np.mean((np.float32(panel) - photo) ** 2))
        print(f"{name}: {20 * np.log10(255 / error):.1f} dB")
    panels.append(np.dstack([4 * results["texture"]] * 3))
    Image.fromarray(np.hstack(panels).clip(0, 255).round().astype(np.uint8)).save(out)
    print(f"Saved those three, and the local standard deviation, in {out}")


if __name__ == "__main__":
    main()
