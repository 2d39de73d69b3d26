"""Building blocks that several models share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bench.workloads import PyTree


def linear(p: PyTree, x: Array) -> Array:
    """Apply a dense layer with a bias."""
    return x @ p["w"] + p["b"]


def layer_norm(p: PyTree, x: Array, eps: float) -> Array:
    """Normalise the last axis, then scale and shift it."""
    mean = x.mean(axis=-1, keepdims=True)
    var = x.var(axis=-1, keepdims=True)
    return (x - mean) / jnp.sqrt(var + eps) * p["scale"] + p["bias"]


def split_heads(x: Array, heads: int) -> Array:
    """Turn [batch, tokens, width] into [batch, heads, tokens, width / heads]."""
    batch, tokens, _ = x.shape
    return x.reshape(batch, tokens, heads, -1).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    """Undo `split_heads`."""
    batch, _, tokens, _ = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, tokens, -1)


def on_cpu(fn: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """Run `fn` on JAX's CPU backend, whatever the default backend is, and return NumPy arrays."""
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.map(np.asarray, jax.jit(fn)(*args))
