"""The models that the stored files were made from. A change to one of them makes its files wrong."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support.on_npu import normal, weights
from support.quantized import conv

WIDTH = 16


def batch_norm(x, seed):
    mean, variance, scale, bias = normal(seed, 4, x.shape[-1]) / 4
    return (x - mean) * lax.rsqrt(1 + variance**2) * (1 + scale) + bias


def cnn(x):
    with jax.named_scope("stem"):
        x = conv(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), weights(1, 3, 3, 3, 8), 1, "VALID")
        x = lax.reduce_window(jax.nn.relu(batch_norm(x, 2)), -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    with jax.named_scope("block"):
        y = jax.nn.relu6(batch_norm(conv(x, weights(3, 3, 3, 1, 8), feature_group_count=8), 4))
        y = jax.nn.hard_swish(conv(y, weights(5, 1, 1, 8, 8)))
        with jax.named_scope("gate"):
            y = y * jax.nn.sigmoid(y.mean((1, 2)) @ weights(6, 8, 8))[:, None, None]
        x = jax.nn.relu(x + y)
    with jax.named_scope("head"):
        return jax.nn.log_softmax(x.mean((1, 2)) @ weights(7, 8, 10) + normal(8, 10))


def layer_norm(x, seed):
    return jax.nn.standardize(x) * (1 + normal(seed, WIDTH) / 9) + normal(seed + 1, WIDTH) / 9


def encoder(ids):
    with jax.named_scope("embed"):
        x = jnp.asarray(normal(1, 20, WIDTH))[ids] + normal(2, ids.shape[1], WIDTH)
    with jax.named_scope("layer"):
        with jax.named_scope("attention"):
            q, k, v = ((x @ weights(seed, WIDTH, WIDTH)).reshape(*ids.shape, 2, -1) for seed in (3, 4, 5))
            mixed = jax.nn.dot_product_attention(q, k, v, mask=(ids > 0)[:, None, None])
            x = layer_norm(x + mixed.reshape(x.shape) @ weights(6, WIDTH, WIDTH), 7)
        with jax.named_scope("mlp"):
            hidden = jax.nn.gelu(x @ weights(9, WIDTH, 32) + normal(10, 32), approximate=False)
            x = layer_norm(x + hidden @ weights(11, 32, WIDTH), 12)
    return jnp.tanh(x @ weights(14, WIDTH, WIDTH))


def rms_norm(x):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * (1 + normal(1, WIDTH) / 9)


@jax.jit
def causal_attention(x, w):
    q, k, v = (x @ part for part in w)
    scores = jnp.where(np.tri(x.shape[0], dtype=bool), q @ k.T / np.sqrt(WIDTH), -1e9)
    return jax.nn.softmax(scores) @ v


@jax.checkpoint
def gated_mlp(x, w):
    return (jax.nn.silu(x @ w[0]) * (x @ w[1])) @ w[2]


def decoder(x):
    """Layers under scan, jit, checkpoint and vmap."""

    def block(x, w):
        with jax.named_scope("attention"):
            x = x + jax.vmap(causal_attention, (0, None))(rms_norm(x), w[:3])
        with jax.named_scope("mlp"):
            return x + gated_mlp(rms_norm(x), w[3:]), None

    with jax.named_scope("blocks"):
        x, _ = lax.scan(block, x, normal(2, 2, 6, WIDTH, WIDTH) / 4)
    with jax.named_scope("head"):
        return jax.nn.gelu(rms_norm(x)) @ weights(3, WIDTH, 8)


def example(model, seed):
    if model is encoder:
        return np.random.default_rng(seed).integers(0, 20, (2, 6), np.int32)
    return normal(seed, *{cnn: (2, 8, 8, 3), decoder: (2, 6, WIDTH)}[model])


MODELS = {model.__name__: model for model in (cnn, encoder, decoder)}
