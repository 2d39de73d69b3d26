"""Takes a Flax model to a quantized binary for the Snapdragon 8 Gen 3, build/model.bin."""

from pathlib import Path

import jax
import numpy as np
from flax import linen as nn

import jax_qnn

model = nn.Sequential([nn.Conv(16, (3, 3)), nn.relu, lambda x: x.mean((1, 2)), nn.Dense(10)])
images = np.random.default_rng(0).random((128, 1, 32, 32, 3), np.float32)  # use real samples here
params = model.init(jax.random.key(0), images[0])
quantized = jax_qnn.quantize(lambda image: model.apply(params, image), images, scheme="w8a8")
assert quantized.error < 0.05, quantized.errors  # measured against the float model, on the samples
Path("build").mkdir(exist_ok=True)
manifest = jax_qnn.export(quantized, images[0], path="build/model.bin", soc="8 Gen 3")

np.save("build/image.npy", images[1])
print(f"Wrote {manifest['bytes']:,} bytes. Run them with: jax-qnn-run build/model.bin build/image.npy")
