"""DistilGPT-2: reading a whole prompt, and generating one token with a key-value cache."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import PyTree, Workload
from bench.workloads.data import STORY, load_weights, norm_params, tokenize
from bench.workloads.nn import layer_norm, linear, merge_heads, on_cpu, split_heads

REPO = "distilbert/distilgpt2"
LAYERS, HEADS, EPS = 6, 12, 1e-5
CONTEXT = 128

Cache = list[tuple[Array, Array]]  # keys and values of each layer, [batch, heads, CONTEXT, 64]


def project(p: PyTree, x: Array) -> list[Array]:
    """Return a layer's queries, keys and values."""
    qkv = linear(p["qkv"], layer_norm(p["attention_norm"], x, EPS))
    return [split_heads(part, HEADS) for part in jnp.split(qkv, 3, axis=-1)]


def attend(p: PyTree, q: Array, k: Array, v: Array, visible: Array) -> Array:
    """Mix the visible values and project them back to the model's width."""
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
    probs = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    return linear(p["out"], merge_heads(jnp.einsum("bhqk,bhkd->bhqd", probs, v)))


def mlp(p: PyTree, x: Array) -> Array:
    """Apply a layer's feed-forward half."""
    return linear(p["down"], jax.nn.gelu(linear(p["up"], layer_norm(p["mlp_norm"], x, EPS))))


def last_logits(params: PyTree, x: Array) -> Array:
    """Score the next token with the embedding table, which is also the output layer."""
    return layer_norm(params["norm"], x[:, -1], EPS) @ params["words"].T


def read_prompt(params: PyTree, ids: Array) -> tuple[Array, Cache]:
    """Return the next token's logits and a cache that holds the prompt."""
    tokens = ids.shape[1]
    x = params["words"][ids] + params["positions"][:tokens]
    causal = jnp.tril(jnp.ones((tokens, tokens), bool))
    room = ((0, 0), (0, 0), (0, CONTEXT - tokens), (0, 0))
    cache = []
    for p in params["layers"]:
        q, k, v = project(p, x)
        x = x + attend(p, q, k, v, causal)
        x = x + mlp(p, x)
        cache.append((jnp.pad(k, room), jnp.pad(v, room)))
    return last_logits(params, x), cache


def prefill(params: PyTree, ids: Array) -> Array:
    """Return the next token's logits, [batch, 50257]."""
    return read_prompt(params, ids)[0]


def decode(params: PyTree, token: Array, position: Array, cache: Cache) -> tuple[Array, Cache]:
    """Append `token`, [batch, 1], at `position`; return the next token's logits and the new cache."""
    x = params["words"][token] + params["positions"][position]
    visible = jnp.arange(CONTEXT) <= position
    new_cache = []
    for p, (keys, values) in zip(params["layers"], cache, strict=True):
        q, k, v = project(p, x)
        keys = lax.dynamic_update_slice(keys, k, (0, 0, position, 0))
        values = lax.dynamic_update_slice(values, v, (0, 0, position, 0))
        x = x + attend(p, q, keys, values, visible)
        x = x + mlp(p, x)
        new_cache.append((keys, values))
    return last_logits(params, x), new_cache


def load_params() -> PyTree:
    """Return the pretrained weights. GPT-2 checkpoints already store kernels as [in, out]."""
    weights = load_weights(REPO)
    kernels = {"qkv": "attn.c_attn", "out": "attn.c_proj", "up": "mlp.c_fc", "down": "mlp.c_proj"}

    def layer(name: str) -> PyTree:
        p = {"attention_norm": norm_params(weights, f"{name}.ln_1"), "mlp_norm": norm_params(weights, f"{name}.ln_2")}
        for key, stored in kernels.items():
            p[key] = {"w": weights[f"{name}.{stored}.weight"], "b": weights[f"{name}.{stored}.bias"]}
        return p

    return {
        "words": weights["transformer.wte.weight"],
        "positions": weights["transformer.wpe.weight"],
        "layers": [layer(f"transformer.h.{i}") for i in range(LAYERS)],
        "norm": norm_params(weights, "transformer.ln_f"),
    }


def prefill_workload() -> Workload:
    """A prompt of 128 tokens."""
    return Workload(prefill, load_params(), (tokenize(REPO, STORY)[:, :CONTEXT],))


def decode_workload(position: int = 100) -> Workload:
    """One more token of a story whose start is in the cache."""
    params, ids = load_params(), tokenize(REPO, STORY)
    _, cache = on_cpu(read_prompt, params, ids[:, :position])
    return Workload(decode, params, (ids[:, position : position + 1], np.array(position, np.int32), cache))
