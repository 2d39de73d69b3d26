"""The Llama family in plain JAX. Nothing here knows of the NPU."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Params = dict[str, Any]
"""`words`, `norm`, a `head` unless it is tied to `words`, and a list of `layers`. A matrix is [outputs, inputs]."""
LayerCache = tuple[Any, Any]
Cache = list[LayerCache]
"""The keys and the values of each layer, both [batch, context, kv_heads, head_dim]."""
Attend = Callable[[Array, Array, Array, LayerCache], tuple[Array, LayerCache]]


@dataclasses.dataclass(frozen=True)
class Config:
    words: int
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    epsilon: float
    longest_context: int
    rope_theta: float
    rope_divisors: tuple[float, ...] | None = None
    """What each rotary frequency is divided by, in a model that was stretched to a longer context."""
    window: int | None = None
    """How many tokens each one sees, itself included, if not all before it."""


def empty_cache(config: Config, context: int) -> Cache:
    shape = 1, context, config.kv_heads, config.head_dim
    return [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in range(config.layers)]


def rope_frequencies(config: Config) -> np.ndarray:
    frequencies = config.rope_theta ** (-np.arange(0, config.head_dim, 2) / config.head_dim)
    return np.asarray(frequencies / np.array(config.rope_divisors or 1.0), np.float32)


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def rms_norm(config: Config, gain: Array, x: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + config.epsilon) * gain.astype(x.dtype)


def dense(params: Params, name: str, x: Array) -> Array:
    with jax.named_scope(name):
        y = jnp.tensordot(x, params[name].astype(x.dtype), (-1, 1))
        return y + params[f"{name}_bias"].astype(x.dtype) if f"{name}_bias" in params else y


def run_layers(
    config: Config, params: Params, ids: Array, cos: Array, sin: Array, attend: Attend, cache: Sequence[LayerCache]
) -> tuple[Array, Cache]:
    """Returns the hidden state of each of `ids`, [batch, tokens], and what `attend` made of each layer's cache.

    `cos` and `sin` are [tokens, 1, head_dim / 2]. `attend(q, k, v, layer_cache)` gets the queries as
    [batch, tokens, kv_heads, group, head_dim], and the new keys and values without the axis of the group.
    """
    x, new_cache = jnp.asarray(params["words"])[ids].astype(jnp.float32), []
    for index, (p, layer_cache) in enumerate(zip(params["layers"], cache, strict=True)):
        with jax.named_scope(f"layer_{index}"):
            h = rms_norm(config, p["attention_norm"], x)
            q, k, v = (dense(p, name, h).reshape(*ids.shape, -1, config.head_dim) for name in "qkv")
            if "q_norm" in p:
                q, k = rms_norm(config, p["q_norm"], q), rms_norm(config, p["k_norm"], k)
            q = rotate(q, cos, sin).reshape(*ids.shape, config.kv_heads, -1, config.head_dim)
            mixed, layer_cache = attend(q, rotate(k, cos, sin), v, layer_cache)
            new_cache.append(layer_cache)
            x += dense(p, "out", mixed.reshape(*ids.shape, -1))
            h = rms_norm(config, p["mlp_norm"], x)
            x += dense(p, "down", jax.nn.silu(dense(p, "gate", h)) * dense(p, "up", h))
    return x, new_cache


def logits_of(config: Config, params: Params, x: Array) -> Array:
    head = {"head": params.get("head", params["words"])}
    return dense(head, "head", rms_norm(config, params["norm"], x))


def step(config: Config, params: Params, ids: Array, start: Array, rows: Array, cache: Cache) -> tuple[Array, Cache]:
    """Writes `ids`, [batch, tokens], into the cache at `start`. Returns logits for the tokens at `rows` of `ids`.

    No token sees those after it. So `ids` may end in padding, which a later step overwrites.
    """
    positions = start + jnp.arange(ids.shape[1])
    angles = positions[:, None, None] * rope_frequencies(config)
    columns = jnp.arange(cache[0][0].shape[1])
    is_visible = columns <= positions[:, None]
    if config.window and config.window < len(columns):
        is_visible &= columns > positions[:, None] - config.window

    def attend(q: Array, k: Array, v: Array, layer_cache: LayerCache) -> tuple[Array, LayerCache]:
        keys = lax.dynamic_update_slice(layer_cache[0], k, (0, start, 0, 0))
        values = lax.dynamic_update_slice(layer_cache[1], v, (0, start, 0, 0))
        scores = jnp.einsum("btkgd,bskd->bkgts", q, keys) * config.head_dim**-0.5
        weights = jax.nn.softmax(jnp.where(is_visible, scores, jnp.finfo(scores.dtype).min))
        return jnp.einsum("bkgts,bskd->btkgd", weights, values), (keys, values)

    x, cache = run_layers(config, params, ids, jnp.cos(angles), jnp.sin(angles), attend, cache)
    return logits_of(config, params, x if ids.shape[1] == 1 else x[:, rows]), cache
