"""Classifies a photograph of a cat with ResNet-18. It needs: pip install huggingface_hub safetensors scikit-image"""

import jax
import numpy as np
import skimage
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import jax_qnn

CATS = {281: "tabby cat", 282: "tiger cat", 283: "Persian cat", 284: "Siamese cat", 285: "Egyptian cat"}
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

Weights = dict[str, np.ndarray]


def load_weights() -> Weights:
    """The float arrays of a PyTorch checkpoint, by their names there."""
    arrays = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return {name: array for name, array in arrays.items() if array.dtype == np.float32}


def resnet18(weights: Weights, pixels: jax.Array) -> jax.Array:
    """From [batch, rows, columns, 3], between 0 and 1, to the logits of ImageNet's 1,000 classes."""

    def convolve(x: jax.Array, conv: str, norm: str, stride: int = 1) -> jax.Array:
        kernel = weights[f"{conv}.weight"]
        gain, shift, mean, variance = (
            weights[f"{norm}.{n}"] for n in ("weight", "bias", "running_mean", "running_var")
        )
        padding = [(kernel.shape[-1] // 2,) * 2] * 2
        y = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "OIHW", "NHWC"))
        return gain * (y - mean) / jax.numpy.sqrt(variance + 1e-5) + shift

    with jax.named_scope("stem"):  # a report goes by these names
        x = jax.nn.relu(convolve((pixels - MEAN) / DEVIATION, "conv1", "bn1", stride=2))
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        for number in range(2):
            at, shrinks = f"{stage}.{number}", stage != "layer1" and number == 0
            with jax.named_scope(stage), jax.named_scope(f"block{number}"):
                y = jax.nn.relu(convolve(x, f"{at}.conv1", f"{at}.bn1", stride=2 if shrinks else 1))
                shortcut = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride=2) if shrinks else x
                x = jax.nn.relu(shortcut + convolve(y, f"{at}.conv2", f"{at}.bn2"))
    with jax.named_scope("head"):
        return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]


def main() -> None:
    weights = load_weights()
    photo = skimage.transform.resize(skimage.data.chelsea()[:, 75:375], (224, 224))[None].astype(np.float32)
    classify = jax_qnn.jit(resnet18)

    chances = np.asarray(jax.nn.softmax(classify(weights, photo)[0]))
    for label in np.argsort(-chances)[:3]:
        print(f"{chances[label]:4.0%}  {CATS.get(label, f'ImageNet class {label}')}")

    report = jax_qnn.explain(classify, weights, photo)
    print(report)
    assert chances.argmax() in CATS and report.graphs == 1


if __name__ == "__main__":
    main()
