"""all-MiniLM-L6-v2, a six-layer BERT that embeds sentences."""

import jax
import jax.numpy as jnp
from jax import Array

from bench.workloads import PyTree, Workload
from bench.workloads.data import STORY, linear_params, load_weights, norm_params, pad, tokenize
from bench.workloads.nn import layer_norm, linear, merge_heads, split_heads

REPO = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, EPS = 6, 12, 1e-12
TOKENS = 128


def attention(p: PyTree, x: Array, mask: Array) -> Array:
    """Attend to every token that is not padding."""
    q, k, v = (split_heads(linear(p[name], x), HEADS) for name in "qkv")
    scores = q @ k.swapaxes(-1, -2) / jnp.sqrt(q.shape[-1])
    scores = jnp.where(mask[:, None, None, :] > 0, scores, jnp.finfo(scores.dtype).min)
    return linear(p["out"], merge_heads(jax.nn.softmax(scores) @ v))


def encode(params: PyTree, ids: Array, mask: Array) -> Array:
    """Return the last hidden state, [batch, tokens, 384]."""
    x = jnp.take(params["words"], ids, axis=0) + params["positions"][: ids.shape[1]] + params["segments"][0]
    x = layer_norm(params["norm"], x, EPS)
    for p in params["layers"]:
        x = layer_norm(p["attention_norm"], x + attention(p, x, mask), EPS)
        hidden = jax.nn.gelu(linear(p["up"], x), approximate=False)
        x = layer_norm(p["mlp_norm"], x + linear(p["down"], hidden), EPS)
    return x


def load_params() -> PyTree:
    """Return the pretrained weights."""
    weights = load_weights(REPO)

    def layer(name: str) -> PyTree:
        return {
            "q": linear_params(weights, f"{name}.attention.self.query"),
            "k": linear_params(weights, f"{name}.attention.self.key"),
            "v": linear_params(weights, f"{name}.attention.self.value"),
            "out": linear_params(weights, f"{name}.attention.output.dense"),
            "attention_norm": norm_params(weights, f"{name}.attention.output.LayerNorm"),
            "up": linear_params(weights, f"{name}.intermediate.dense"),
            "down": linear_params(weights, f"{name}.output.dense"),
            "mlp_norm": norm_params(weights, f"{name}.output.LayerNorm"),
        }

    return {
        "words": weights["embeddings.word_embeddings.weight"],
        "positions": weights["embeddings.position_embeddings.weight"],
        "segments": weights["embeddings.token_type_embeddings.weight"],
        "norm": norm_params(weights, "embeddings.LayerNorm"),
        "layers": [layer(f"encoder.layer.{i}") for i in range(LAYERS)],
    }


def workload() -> Workload:
    """Four sentences, padded to 128 tokens."""
    text = STORY[: STORY.index(" Nobody")]
    return Workload(encode, load_params(), pad(tokenize(REPO, text), TOKENS))
