"""Trains a detector of coloured boxes, and exports it with its NMS: python -m examples.apps.detect FOLDER"""

import itertools
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

import jax_qnn
from examples.apps.common import PyTree, on_cpu

SIDE, STRIDE, CLASSES, MOST_BOXES = 128, 8, 3, 8
WIDTHS, STRIDES = (3, 16, 32, 48, 48, CLASSES + 4), (2, 2, 2, 1, 1)


def centres(side: int) -> np.ndarray:
    """The x and y of each cell."""
    return (np.indices((side // STRIDE,) * 2)[::-1].reshape(2, -1).T + 0.5).astype(np.float32) * STRIDE


def predict(params: PyTree, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each cell, a logit for each class, and the distances to the four edges of its box."""
    x = images / 255 - 0.5
    for depth, (layer, stride) in enumerate(zip(params, STRIDES, strict=True)):
        x = jax.nn.relu(x) if depth else x
        x = lax.conv_general_dilated(x, layer["w"], (stride,) * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x += layer["b"]
    x = x.reshape(len(x), -1, CLASSES + 4)
    return x[..., :CLASSES], STRIDE * (1 + x[..., CLASSES:])


def overlap(box: jax.Array, boxes: jax.Array) -> jax.Array:
    """Intersection over union."""
    shared = jnp.maximum(jnp.minimum(box[2:], boxes[:, 2:]) - jnp.maximum(box[:2], boxes[:, :2]), 0).prod(-1)
    return shared / ((box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(-1) - shared)


def detect(params: PyTree, image: jax.Array) -> tuple[jax.Array, ...]:
    """The boxes, their scores and their classes, and how many of them count."""
    logits, reach = (part[0] for part in predict(params, image[None]))
    boxes = jnp.concatenate([centres(SIDE) - reach[:, :2], centres(SIDE) + reach[:, 2:]], -1)
    scores, classes = jax.nn.sigmoid(logits.max(-1)), logits.argmax(-1)

    def keep_best(search: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        left, kept, count = search
        best = left.argmax()
        is_duplicate = (overlap(boxes[best], boxes) > 0.3) & (classes == classes[best])
        return jnp.where(is_duplicate, 0, left).at[best].set(0), kept.at[count].set(best), count + 1

    start = scores, jnp.zeros(MOST_BOXES, jnp.int32), jnp.int32(0)
    _, kept, count = lax.while_loop(lambda s: (s[0].max() > 0.7) & (s[2] < MOST_BOXES), keep_best, start)
    return boxes[kept], scores[kept], classes[kept], count


def scene(rng: np.random.Generator, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An image with a box in each square of 64 pixels, and what each cell should predict."""
    image, cells = rng.integers(0, 128, (side, side, 3)).astype(np.uint8), centres(side)
    labels, reach = np.zeros((len(cells), CLASSES), np.float32), np.zeros((len(cells), 4), np.float32)
    for corner in itertools.product(range(0, side, 64), repeat=2):
        low = np.add(corner, rng.integers(0, 32, 2))
        high, colour = low + rng.integers(14, 30, 2), rng.integers(CLASSES)
        image[low[1] : high[1], low[0] : high[0], colour] += 127
        distances = np.concatenate([cells - low, high - cells], -1)
        inside = (distances > 1).all(-1)
        labels[inside, colour], reach[inside] = 1, distances[inside]
    return image, labels, reach


def train(rng: np.random.Generator, steps: int = 400) -> PyTree:
    def loss(params: PyTree, images: jax.Array, labels: jax.Array, reach: jax.Array) -> jax.Array:
        logits, predicted = predict(params, images)
        misses = abs(predicted - reach) * labels.max(-1, keepdims=True) / STRIDE
        return optax.sigmoid_binary_cross_entropy(logits, labels).mean() + misses.mean()

    @jax.jit
    def step(params: PyTree, moments: PyTree, batch: PyTree) -> tuple[PyTree, PyTree]:
        updates, moments = optimizer.update(jax.grad(loss)(params, *batch), moments)
        return optax.apply_updates(params, updates), moments

    params = [
        {"w": rng.normal(0, (9 * a) ** -0.5, (3, 3, a, b)).astype(np.float32), "b": np.zeros(b, np.float32)}
        for a, b in itertools.pairwise(WIDTHS)
    ]
    optimizer = optax.adam(optax.cosine_decay_schedule(6e-3, steps))
    with jax.default_device(jax.devices("cpu")[0]):
        moments = optimizer.init(params)
        for _ in range(steps):
            batch = [np.stack(part) for part in zip(*(scene(rng, 64) for _ in range(8)), strict=True)]
            params, moments = step(params, moments, batch)
    return jax.tree.map(np.asarray, params)


def main(folder: Path) -> tuple[dict[str, Any], str]:
    """Returns the manifest, and what detect.c should print, by JAX on the CPU."""
    rng = np.random.default_rng(0)
    params = train(rng)
    manifest = jax_qnn.export(detect, params, scene(rng, SIDE)[0], path=folder / "detect.bundle", frozen_argnums=0)
    image = scene(rng, SIDE)[0]
    image.tofile(folder / "detect.input")
    boxes, scores, classes, count = on_cpu(detect, params, image)
    edges = [" ".join(f"{edge:.2f}" for edge in box) for box in boxes]
    return manifest, "".join(f"class {classes[i]}: {scores[i]:.4f} at {edges[i]}\n" for i in range(count))


if __name__ == "__main__":
    print(main(Path(sys.argv[1]))[1], end="")
