"""ResNet-18 for ImageNet: channels last, with batch normalisation left unfolded."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import PyTree, Workload
from bench.workloads.data import cat_photo, linear_params, load_weights, norm_params
from bench.workloads.nn import linear

REPO = "timm/resnet18.a1_in1k"
EPS = 1e-5


def conv_bn(p: PyTree, x: Array, stride: int = 1) -> Array:
    """Apply a convolution, padded as PyTorch pads it, and batch normalisation with stored statistics."""
    padding = [(size // 2, size // 2) for size in p["w"].shape[:2]]
    x = lax.conv_general_dilated(x, p["w"], (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return (x - p["mean"]) * lax.rsqrt(p["var"] + EPS) * p["scale"] + p["bias"]


def block(p: PyTree, x: Array) -> Array:
    """Apply a residual block; one with a shortcut convolution halves the resolution."""
    stride = 2 if "shortcut" in p else 1
    y = conv_bn(p["second"], jax.nn.relu(conv_bn(p["first"], x, stride)))
    if "shortcut" in p:
        x = conv_bn(p["shortcut"], x, stride)
    return jax.nn.relu(x + y)


def classify(params: PyTree, images: Array) -> Array:
    """Return logits, [batch, 1000]."""
    x = jax.nn.relu(conv_bn(params["stem"], images, stride=2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for p in params["blocks"]:
        x = block(p, x)
    return linear(params["head"], x.mean(axis=(1, 2)))


def load_params() -> PyTree:
    """Return the pretrained weights."""
    weights = load_weights(REPO)

    def unit(conv: str, norm: str) -> PyTree:
        return {
            "w": np.ascontiguousarray(weights[f"{conv}.weight"].transpose(2, 3, 1, 0)),
            "mean": weights[f"{norm}.running_mean"],
            "var": weights[f"{norm}.running_var"],
            **norm_params(weights, norm),
        }

    def residual(name: str) -> PyTree:
        p = {"first": unit(f"{name}.conv1", f"{name}.bn1"), "second": unit(f"{name}.conv2", f"{name}.bn2")}
        if f"{name}.downsample.0.weight" in weights:
            p["shortcut"] = unit(f"{name}.downsample.0", f"{name}.downsample.1")
        return p

    return {
        "stem": unit("conv1", "bn1"),
        "blocks": [residual(f"layer{stage}.{i}") for stage in (1, 2, 3, 4) for i in (0, 1)],
        "head": linear_params(weights, "fc"),
    }


def workload() -> Workload:
    """One 224x224 photograph."""
    return Workload(classify, load_params(), (cat_photo(224),))
