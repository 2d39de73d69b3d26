"""Brings a torchvision network to JAX with torchax, checks it against torch, and exports it for a phone."""

from pathlib import Path

import numpy as np
import torch
import torchax
import torchvision

import jax_qnn

torch.manual_seed(0)
model = torchvision.models.squeezenet1_1().eval()  # random weights; pass weights="DEFAULT" for trained ones
image = torch.rand(1, 3, 128, 128)
weights, apply = torchax.extract_jax(model)


@jax_qnn.jit
def classify(image):
    return apply(weights, (image,))


expected = model(image).detach().numpy()
error = np.abs(classify(image.numpy()) - expected).max() / np.abs(expected).max()
Path("build").mkdir(exist_ok=True)
manifest = jax_qnn.export(classify, image.numpy(), path="build/squeezenet.bin", soc="8 Gen 3")
print(f"within {error:.1e} of torch; wrote build/squeezenet.bin, of {manifest['bytes']:,} bytes")
assert error < 1e-2
