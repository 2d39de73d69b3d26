"""Single layers with seeded random weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bench.workloads import PyTree, Workload
from bench.workloads.nn import merge_heads, split_heads

HEADS = 8


def dense(params: PyTree, x: Array) -> Array:
    """Apply a dense layer and a ReLU."""
    return jax.nn.relu(x @ params["w"] + params["b"])


def conv(params: PyTree, x: Array) -> Array:
    """Apply a 3x3 convolution and a ReLU."""
    y = jax.lax.conv_general_dilated(x, params["w"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return jax.nn.relu(y)


def attention(params: PyTree, x: Array) -> Array:
    """Apply multi-head self-attention with no mask and no biases."""
    q, k, v = (split_heads(x @ params[name], HEADS) for name in "qkv")
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) / jnp.sqrt(q.shape[-1])
    mixed = jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(scores), v)
    return merge_heads(mixed) @ params["out"]


def _normal(rng: np.random.Generator, *shape: int, fan_in: int = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * fan_in**-0.5


def dense_workload(rows: int, width: int, features: int) -> Workload:
    """[rows, width] through a dense layer with `features` outputs."""
    rng = np.random.default_rng(0)
    params = {"w": _normal(rng, width, features, fan_in=width), "b": _normal(rng, features, fan_in=width)}
    return Workload(dense, params, (_normal(rng, rows, width),))


def conv_workload(batch: int, side: int, channels: int, features: int) -> Workload:
    """Square images with `channels` in and `features` out."""
    rng = np.random.default_rng(0)
    params = {"w": _normal(rng, 3, 3, channels, features, fan_in=3 * 3 * channels)}
    return Workload(conv, params, (_normal(rng, batch, side, side, channels),))


def attention_workload(tokens: int, width: int) -> Workload:
    """One sequence."""
    rng = np.random.default_rng(0)
    params = {name: _normal(rng, width, width, fan_in=width) for name in ("q", "k", "v", "out")}
    return Workload(attention, params, (_normal(rng, 1, tokens, width),))
