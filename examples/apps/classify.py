"""Exports ResNet-18, from a camera's frame to its five likeliest classes: python -m examples.apps.classify FOLDER"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import skimage.data
import skimage.transform

import jax_qnn
from bench.workloads import PyTree, nn, resnet

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classify(params: PyTree, frame: jax.Array) -> tuple[jax.Array, jax.Array]:
    square = frame[16:464, 96:544] / 255
    image = (square.reshape(224, 2, 224, 2, 3).mean((1, 3)) - MEAN) / DEVIATION
    chances, classes = jax.lax.top_k(jax.nn.softmax(resnet.classify(params, image[None])[0]), 5)
    return chances, classes


def as_frame(photo: np.ndarray) -> np.ndarray:
    return skimage.transform.resize(photo, (480, 640), preserve_range=True).astype(np.uint8)


def main(folder: Path) -> tuple[dict[str, Any], str]:
    """Returns the manifest, and what classify.c should print, by JAX on the CPU."""
    params = resnet.load_params()
    manifest = jax_qnn.export(classify, params, as_frame(skimage.data.coffee()), path=folder / "classify.bundle")
    frame = as_frame(skimage.data.chelsea())
    frame.tofile(folder / "classify.input")
    found = zip(*nn.on_cpu(classify, params, frame), strict=True)
    return manifest, "".join(f"class {label}: {chance:.4f}\n" for chance, label in found)


if __name__ == "__main__":
    print(main(Path(sys.argv[1]))[1], end="")
