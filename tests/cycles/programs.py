"""The programs whose cycles are held. They are small, but large enough for layouts and tiling to change their cost."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support.on_npu import normal, weights
from support.quantized import conv


def dense(x):
    return jax.nn.relu(x @ weights(1, 512, 512) + normal(2, 512))


def rms_norm(x, seed):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * (1 + normal(seed, x.shape[-1]) / 9)


def layer_norm(x, seed):
    return jax.nn.standardize(x) * (1 + normal(seed, x.shape[-1]) / 9) + normal(seed + 1, x.shape[-1]) / 9


def mlp(x):
    """Gated, with an RMS norm and a residual, as in Llama."""
    width, y = x.shape[-1], rms_norm(x, 1)
    hidden = jax.nn.silu(y @ weights(2, width, 2 * width)) * (y @ weights(3, width, 2 * width))
    return x + hidden @ weights(4, 2 * width, width)


def batch_norm(x, seed):
    mean, variance, scale, bias = normal(seed, 4, x.shape[-1]) / 9
    return (x - mean) * lax.rsqrt(1 + variance**2) * (1 + scale) + bias


def cnn(x):
    """A stem that is padded as Keras does it, a max pool, a depthwise separable block and a classifier."""
    x = conv(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), weights(1, 3, 3, 3, 32), 2, "VALID")
    x = lax.reduce_window(jax.nn.relu(batch_norm(x, 2)), -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    y = jax.nn.relu6(batch_norm(conv(x, weights(3, 3, 3, 1, 32), feature_group_count=32), 4))
    x = x + batch_norm(conv(y, weights(5, 1, 1, 32, 32)), 6)
    return x.mean((1, 2)) @ weights(7, 32, 10)


def upsampler(x):
    """A step of a U-Net's decoder."""
    y = jax.nn.leaky_relu(conv(x, weights(1, 3, 3, 32, 32), 2))
    y = jax.image.resize(y, x.shape, "linear", precision=lax.Precision.DEFAULT)
    return conv(jnp.concatenate([x, y], -1), weights(2, 3, 3, 64, 32))


def attention(x):
    width = x.shape[-1]
    q, k, v = ((x @ weights(seed, width, width)).reshape(*x.shape[:2], -1, 32) for seed in (1, 2, 3))
    return jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ weights(4, width, width)


def encoder(x):
    width, x = x.shape[-1], layer_norm(x + attention(x), 5)
    hidden = jax.nn.gelu(x @ weights(7, width, 4 * width), approximate=False)
    return layer_norm(x + hidden @ weights(8, 4 * width, width), 9)


def decode(x, keys, values, position):
    """One token attends to an updated cache, with two heads for each key. Returns logits and the cache's new rows."""
    width, (slots, key_heads, depth) = x.shape[-1], keys.shape[1:]
    y = rms_norm(x, 5)
    q = (y @ weights(6, width, width)).reshape(1, 1, -1, depth)
    k, v = ((y @ weights(seed, width, key_heads * depth)).reshape(1, 1, key_heads, depth) for seed in (7, 8))
    keys = lax.dynamic_update_slice(keys, k, (0, position, 0, 0))
    values = lax.dynamic_update_slice(values, v, (0, position, 0, 0))
    mixed = jax.nn.dot_product_attention(q, keys, values, mask=(jnp.arange(slots) <= position)[None, None, None])
    x = mlp(x + mixed.reshape(x.shape) @ weights(9, width, width))
    return rms_norm(x, 10) @ weights(11, width, 2048), k, v


def long_decode(x, position, cache):
    """The same over a long cache that is state."""
    logits, k, v = decode(x, *cache, position)
    return logits, tuple(
        lax.dynamic_update_slice(old, new, (0, position, 0, 0)) for old, new in zip(cache, (k, v), strict=True)
    )


ARGUMENTS = {
    long_decode: (normal(0, 1, 256), np.int32(100), tuple(normal(1, 2, 1, 2048, 2, 64))),
    dense: (normal(0, 128, 512),),
    mlp: (normal(0, 1, 64, 256),),
    cnn: (normal(0, 1, 160, 160, 3),),
    upsampler: (normal(0, 1, 32, 32, 32),),
    attention: (normal(0, 1, 256, 128),),
    encoder: (normal(0, 1, 64, 128),),
    decode: (normal(0, 1, 256), *normal(1, 2, 1, 256, 2, 64), np.int32(100)),
}


@dataclasses.dataclass(frozen=True)
class Program:
    model: Callable
    scheme: str  # "float", or one of jax_qnn.quantize's
    through: str  # "explain" or "export"
    options: dict = dataclasses.field(default_factory=dict)

    @property
    def name(self):
        return f"{self.model.__name__}-{self.scheme}-{self.through}"


WHOLE = {"placement": "all"}  # for a program that is too small to repay a launch

PROGRAMS = [
    Program(dense, "float", "explain"),
    Program(dense, "w8", "export"),
    Program(dense, "w8a8", "explain"),
    Program(mlp, "float", "export"),
    Program(mlp, "w4", "explain"),
    Program(mlp, "w4a16", "export"),
    Program(cnn, "float", "explain"),
    Program(cnn, "w8a16", "export"),
    Program(cnn, "w8a8", "explain"),
    Program(upsampler, "float", "export"),
    Program(upsampler, "w8a8", "export"),
    Program(attention, "float", "explain"),
    Program(attention, "w8a16", "explain"),
    Program(attention, "w8a8", "export"),
    Program(encoder, "float", "export"),
    Program(encoder, "w8", "export"),
    Program(encoder, "w8a16", "export"),
    Program(decode, "float", "explain", WHOLE),
    Program(decode, "float", "export"),
    Program(decode, "w8", "explain", WHOLE),
    Program(decode, "w4", "export"),
    Program(long_decode, "float", "export", {"state_argnums": 2}),
]
