"""Trains a small Keras network, and predicts with it. Nothing in it is written for the NPU but the choice of device."""

import os

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np

import jax_qnn

rng = np.random.default_rng(0)
labels = rng.integers(0, 4, 256)
images = rng.normal(size=(256, 8, 8, 16)).astype(np.float32) + np.eye(16, dtype=np.float32)[labels, None, None]

with jax.default_device(jax.devices("qnn")[0]):
    keras.utils.set_random_seed(0)
    layers = keras.layers.Conv2D(32, 3, activation="relu"), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4)
    model = keras.Sequential([keras.Input(images.shape[1:]), *layers])
    model.compile(keras.optimizers.Adam(1e-2), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images, labels, batch_size=64, epochs=3, verbose=0)
    accuracy = (model.predict(images, batch_size=64, verbose=0).argmax(1) == labels).mean()

report = jax_qnn.explain(lambda batch: model(batch), images[:64])
print(f"{accuracy:.0%} right, from {report.graphs} NPU graph of an estimated {report.cycles:,} cycles")
assert accuracy > 0.9 and report.graphs == 1
