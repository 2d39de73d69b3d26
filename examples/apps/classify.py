"""Exports ResNet-18, from a camera's frame to its five likeliest classes: python -m examples.apps.classify FOLDER"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import skimage.data
import skimage.transform

import jax_qnn
from examples.apps.common import PyTree, on_cpu
from examples.classify_photo import load_weights, resnet18


def classify(params: PyTree, frame: jax.Array) -> tuple[jax.Array, jax.Array]:
    square = frame[16:464, 96:544] / 255
    image = square.reshape(224, 2, 224, 2, 3).mean((1, 3))
    chances, classes = jax.lax.top_k(jax.nn.softmax(resnet18(params, image[None])[0]), 5)
    return chances, classes


def as_frame(photo: np.ndarray) -> np.ndarray:
    return skimage.transform.resize(photo, (480, 640), preserve_range=True).astype(np.uint8)


def main(folder: Path) -> tuple[dict[str, Any], str]:
    """Returns the manifest, and what classify.c should print, by JAX on the CPU."""
    params = load_weights()
    manifest = jax_qnn.export(classify, params, as_frame(skimage.data.coffee()), path=folder / "classify.bundle")
    frame = as_frame(skimage.data.chelsea())
    frame.tofile(folder / "classify.input")
    found = zip(*on_cpu(classify, params, frame), strict=True)
    return manifest, "".join(f"class {label}: {chance:.4f}\n" for chance, label in found)


if __name__ == "__main__":
    print(main(Path(sys.argv[1]))[1], end="")
