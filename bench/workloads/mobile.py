"""timm's MobileNetV3-small and EfficientNet-B0 for ImageNet: channels last, with batch normalisation left unfolded."""

import re
from collections.abc import Callable

import jax
import numpy as np
from jax import Array, lax

from bench.workloads import Workload
from bench.workloads.data import Weights, cat_photo, load_weights

MOBILENET, EFFICIENTNET = "timm/mobilenetv3_small_100.lamb_in1k", "timm/efficientnet_b0.ra_in1k"
EPS = 1e-5

Curve = Callable[[Array], Array]


def conv(p: Weights, name: str, x: Array, stride: int = 1) -> Array:
    """Apply a convolution, padded as PyTorch pads it, with its bias if it has one."""
    w = p[f"{name}.weight"]
    padding, groups = [(size // 2, size // 2) for size in w.shape[:2]], x.shape[-1] // w.shape[2]
    x = lax.conv_general_dilated(x, w, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC"), groups)
    return x + p[f"{name}.bias"] if f"{name}.bias" in p else x


def norm(p: Weights, name: str, x: Array) -> Array:
    """Apply batch normalisation with stored statistics."""
    x = (x - p[f"{name}.running_mean"]) * lax.rsqrt(p[f"{name}.running_var"] + EPS)
    return x * p[f"{name}.weight"] + p[f"{name}.bias"]


def block(p: Weights, name: str, x: Array, stride: int, curve: Curve, gate: tuple[Curve, Curve]) -> Array:
    """Apply an inverted residual block, or the depthwise separable one that comes first."""
    expands, y = f"{name}.conv_pwl.weight" in p, x
    if expands:
        y = curve(norm(p, f"{name}.bn1", conv(p, f"{name}.conv_pw", y)))
    y = curve(norm(p, f"{name}.bn{1 + expands}", conv(p, f"{name}.conv_dw", y, stride)))
    if f"{name}.se.conv_reduce.weight" in p:
        squeezed = gate[0](conv(p, f"{name}.se.conv_reduce", y.mean((1, 2), keepdims=True)))
        y = y * gate[1](conv(p, f"{name}.se.conv_expand", squeezed))
    y = norm(p, f"{name}.bn{2 + expands}", conv(p, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", y))
    return x + y if x.shape == y.shape else y


def blocks(p: Weights, x: Array, strides: tuple[int, ...], curves: list[Curve], gate: tuple[Curve, Curve]) -> Array:
    """Apply the blocks of each stage, the first of which has the stage's stride."""
    found = (re.fullmatch(r"blocks\.(\d)\.(\d)\.conv_dw\.weight", name) for name in p)
    for stage, index in sorted((int(each[1]), int(each[2])) for each in found if each):
        with jax.named_scope(f"block{stage}.{index}"):
            x = block(p, f"blocks.{stage}.{index}", x, 1 if index else strides[stage], curves[stage], gate)
    return x


def mobilenet(p: Weights, images: Array) -> Array:
    """Return logits, [batch, 1000]."""
    swish, relu = jax.nn.hard_swish, jax.nn.relu
    x = swish(norm(p, "bn1", conv(p, "conv_stem", images, 2)))
    x = blocks(p, x, (2, 2, 2, 1, 2), [relu, relu, swish, swish, swish], (relu, jax.nn.hard_sigmoid))
    x = swish(norm(p, "blocks.5.0.bn1", conv(p, "blocks.5.0.conv", x)))
    x = swish(conv(p, "conv_head", x.mean((1, 2), keepdims=True)))
    return x[:, 0, 0] @ p["classifier.weight"].T + p["classifier.bias"]


def efficientnet(p: Weights, images: Array) -> Array:
    """Return logits, [batch, 1000]."""
    silu = jax.nn.silu
    x = silu(norm(p, "bn1", conv(p, "conv_stem", images, 2)))
    x = blocks(p, x, (1, 2, 2, 2, 1, 2, 1), [silu] * 7, (silu, jax.nn.sigmoid))
    x = silu(norm(p, "bn2", conv(p, "conv_head", x)))
    return x.mean((1, 2)) @ p["classifier.weight"].T + p["classifier.bias"]


def workload(repo: str) -> Workload:
    """One 224x224 photograph."""
    weights = load_weights(repo).items()
    params = {name: np.ascontiguousarray(w.transpose(2, 3, 1, 0)) if w.ndim == 4 else w for name, w in weights}
    return Workload(mobilenet if repo == MOBILENET else efficientnet, params, (cat_photo(224),))
