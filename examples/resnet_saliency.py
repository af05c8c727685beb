"""Ports timm's pretrained ResNet-18 to Flax, classifies a photo, and saves a saliency map.

It downloads the weights, 47 MB, from the Hugging Face hub. The default photo ships with
scikit-learn: a pagoda, by danielbuechele, under CC BY 2.0.
"""

import argparse
import pathlib
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image

import jaxpool

Weights = Mapping[str, np.ndarray]
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class ConvNorm(nnx.Module):
    def __init__(self, weights: Weights, conv: str, norm: str, stride: int = 1) -> None:
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
        size, _, inputs, outputs = kernel.shape
        rngs = nnx.Rngs(0)
        self.conv = nnx.Conv(
            inputs, outputs, (size, size), stride, padding=size // 2, use_bias=False, rngs=rngs
        )
        self.norm = nnx.BatchNorm(outputs, use_running_average=True, rngs=rngs)
        self.conv.kernel[...] = kernel
        names = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
        for ours, theirs in names.items():
            getattr(self.norm, ours)[...] = weights[f"{norm}.{theirs}"]

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.conv(x))


class Block(nnx.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = ConvNorm(weights, f"{name}.conv1", f"{name}.bn1", 1 + shrinks)
        self.second = ConvNorm(weights, f"{name}.conv2", f"{name}.bn2")
        shortcut = f"{name}.downsample.0", f"{name}.downsample.1"
        self.shortcut = ConvNorm(weights, *shortcut, 2) if shrinks else nnx.identity

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.relu(self.second(nnx.relu(self.first(x))) + self.shortcut(x))


class ResNet18(nnx.Module):
    def __init__(self, weights: Weights) -> None:
        self.stem = ConvNorm(weights, "conv1", "bn1", 2)
        names = (f"layer{layer}.{block}" for layer in (1, 2, 3, 4) for block in (0, 1))
        self.blocks = nnx.Sequential(*(Block(weights, name) for name in names))
        self.head = nnx.Linear(512, 1000, rngs=nnx.Rngs(0))
        self.head.kernel[...], self.head.bias[...] = weights["fc.weight"].T, weights["fc.bias"]

    def __call__(self, images: jax.Array) -> jax.Array:
        x = self.stem((images - MEAN) / DEVIATION)
        x = jaxpool.max_pool(x, 3, 2, padding=1, activation="relu")  # torch.nn.MaxPool2d(3, 2, 1)
        return self.head(jaxpool.global_avg_pool(self.blocks(x)))


@nnx.jit
def explain(model: ResNet18, image: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The class probabilities, and how much the best class depends on each pixel, from 0 to 1."""

    def best_score(image: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = model(image[None])[0]
        return logits.max(), logits

    gradient, logits = jax.grad(best_score, has_aux=True)(image)
    saliency = jaxpool.avg_pool(jnp.abs(gradient).max(-1), 7, 1, "SAME", False, axes=(0, 1))
    return nnx.softmax(logits), saliency / saliency.max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=pathlib.Path)
    parser.add_argument("--out", type=pathlib.Path, default="saliency.png")
    options = parser.parse_args()
    photo = (
        Image.open(options.photo)
        if options.photo
        else Image.fromarray(load_sample_image("china.jpg"))
    )
    pixels = np.asarray(ImageOps.fit(photo.convert("RGB"), (224, 224), Image.Resampling.BICUBIC))

    model = ResNet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    probabilities, saliency = explain(model, pixels / np.float32(255))
    for label in probabilities.argsort()[::-1][:3]:
        print(f"ImageNet class {label}: {probabilities[label]:.1%}")
    heat = np.broadcast_to(np.uint8(255 * np.asarray(saliency))[..., None], pixels.shape)
    Image.fromarray(np.hstack([pixels, heat])).save(options.out)
    print(f"saved the photo and its saliency to {options.out}")


if __name__ == "__main__":
    main()
