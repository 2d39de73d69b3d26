"""A Llama-style decoder with random weights, of any size and context."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import PyTree

EPS, ROPE_THETA = 1e-5, 100_000.0


def rms_norm(scale: Array, x: Array) -> Array:
    """Scale the last axis to a root mean square of one."""
    return x * lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + EPS) * scale


def rope(x: Array, positions: Array) -> Array:
    """Rotate [batch, tokens, heads, features] by angles that grow with the position."""
    frequencies = ROPE_THETA ** (-jnp.arange(0, x.shape[-1], 2) / x.shape[-1])
    angles = positions[:, None, None] * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@dataclasses.dataclass(frozen=True)
class Llama:
    layers: int
    words: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int = 64

    def random_params(self, matrix_type: Any = np.float32) -> PyTree:
        rng, queries, keys = np.random.default_rng(0), self.heads * self.head_dim, self.kv_heads * self.head_dim

        def draw(*shape: int) -> Any:
            drawn = rng.standard_normal(shape, np.float32)
            drawn *= np.float32(0.02)
            return drawn.astype(matrix_type, copy=False) if len(shape) > 1 else drawn

        def layer() -> PyTree:
            columns = {"q": queries, "k": keys, "v": keys, "gate": self.hidden, "up": self.hidden}
            rows = {"out": queries, "down": self.hidden}
            return (
                {name: draw(self.width, count) for name, count in columns.items()}
                | {name: draw(count, self.width) for name, count in rows.items()}
                | {name: 1 + draw(self.width) for name in ("attention_norm", "mlp_norm")}
            )

        layers = [layer() for _ in range(self.layers)]
        return {"words": draw(self.words, self.width), "layers": layers, "norm": 1 + draw(self.width)}

    def empty_cache(self, context: int, batch: int = 1) -> PyTree:
        shape = batch, context, self.kv_heads, self.head_dim
        return [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in range(self.layers)]

    def step(self, params: PyTree, ids: Array, start: Array, cache: PyTree) -> tuple[Array, PyTree]:
        """Append `ids`, [batch, tokens], at position `start`; return the next token's logits and the new cache."""
        positions = start + jnp.arange(ids.shape[1])
        x, updated = jnp.asarray(params["words"])[ids], []
        for p, pair in zip(params["layers"], cache, strict=True):
            h = rms_norm(p["attention_norm"], x)
            q, k, v = ((h @ p[name]).reshape(*ids.shape, -1, self.head_dim) for name in "qkv")
            keys, values = (
                lax.dynamic_update_slice_in_dim(old, new, start, 1)
                for old, new in zip(pair, (rope(k, positions), v), strict=True)
            )
            updated.append((keys, values))
            mask = jnp.arange(keys.shape[1]) <= positions[:, None]
            mixed = jax.nn.dot_product_attention(rope(q, positions), keys, values, mask=mask[None, None])
            x += mixed.reshape(*ids.shape, -1) @ p["out"]
            h = rms_norm(p["mlp_norm"], x)
            x += (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"]
        return rms_norm(params["norm"], x[:, -1]) @ params["words"].T, updated


SMOLLM2_135M = Llama(layers=30, words=49_152, width=576, hidden=1536, heads=9, kv_heads=3)
LLAMA_1B = Llama(layers=16, words=128_256, width=2048, hidden=8192, heads=32, kv_heads=8)
