"""SmolLM2-135M-Instruct, a Llama-style chat model whose 30 layers are stacked and run with `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import PyTree, Workload
from bench.workloads.data import STORY, load_weights, tokenize
from bench.workloads.llama import rms_norm, rope
from bench.workloads.nn import on_cpu

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, HEADS, KV_HEADS, HEAD_DIM = 30, 9, 3, 64
CONTEXT = 128

Cache = tuple[Array, Array]  # keys and values, [layers, batch, CONTEXT, KV_HEADS, HEAD_DIM]


def attention(p: PyTree, x: Array, start: Array, cache: Cache) -> tuple[Array, Cache]:
    """Apply grouped-query attention over one layer's cache, after writing the new tokens into it."""
    batch, tokens, _ = x.shape
    positions = start + jnp.arange(tokens)
    q, k, v = ((x @ p[name]).reshape(batch, tokens, -1, HEAD_DIM) for name in "qkv")
    keys = lax.dynamic_update_slice(cache[0], rope(k, positions), (0, start, 0, 0))
    values = lax.dynamic_update_slice(cache[1], v, (0, start, 0, 0))
    q = rope(q, positions).reshape(batch, tokens, KV_HEADS, HEADS // KV_HEADS, HEAD_DIM)
    scores = jnp.einsum("btkgd,bskd->bkgts", q, keys) / jnp.sqrt(HEAD_DIM)
    scores = jnp.where(jnp.arange(CONTEXT) <= positions[:, None], scores, jnp.finfo(scores.dtype).min)
    mixed = jnp.einsum("bkgts,bskd->btkgd", jax.nn.softmax(scores), values)
    return mixed.reshape(batch, tokens, -1) @ p["out"], (keys, values)


def decode(params: PyTree, ids: Array, start: Array, cache: Cache) -> tuple[Array, Cache]:
    """Append `ids`, [batch, tokens], at position `start`; return the next token's logits and the new cache."""

    def layer(x: Array, sliced: tuple[PyTree, Cache]) -> tuple[Array, Cache]:
        p, layer_cache = sliced
        mixed, layer_cache = attention(p, rms_norm(p["attention_norm"], x), start, layer_cache)
        x = x + mixed
        h = rms_norm(p["mlp_norm"], x)
        return x + (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"], layer_cache

    x, cache = lax.scan(layer, params["words"][ids], (params["layers"], cache))
    return rms_norm(params["norm"], x[:, -1]) @ params["words"].T, cache


def read_prompt(params: PyTree, ids: Array) -> tuple[Array, Cache]:
    """Return the next token's logits and a cache that holds the prompt."""
    empty = jnp.zeros((LAYERS, ids.shape[0], CONTEXT, KV_HEADS, HEAD_DIM))
    return decode(params, ids, jnp.int32(0), (empty, empty))


def chat(question: str, answer: str = "") -> np.ndarray:
    """Return the token ids of a question and the start of its answer, in the model's chat format."""
    return tokenize(REPO, f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}")


def load_params(repo: str = REPO) -> PyTree:
    """Return the pretrained weights, with the layers stacked along a leading axis."""
    weights = load_weights(repo)
    names = {
        "attention_norm": "input_layernorm",
        "q": "self_attn.q_proj",
        "k": "self_attn.k_proj",
        "v": "self_attn.v_proj",
        "out": "self_attn.o_proj",
        "mlp_norm": "post_attention_layernorm",
        "gate": "mlp.gate_proj",
        "up": "mlp.up_proj",
        "down": "mlp.down_proj",
    }
    layers = {
        key: np.array([weights[f"model.layers.{i}.{name}.weight"].T for i in range(LAYERS)], order="C")
        for key, name in names.items()
    }
    return {"words": weights["model.embed_tokens.weight"], "layers": layers, "norm": weights["model.norm.weight"]}


def decode_workload(position: int = 100) -> Workload:
    """One more token of a reply whose start is in the cache."""
    params, ids = load_params(), chat("Tell me a short story.", STORY)
    _, cache = on_cpu(read_prompt, params, ids[:, :position])
    return Workload(decode, params, (ids[:, position : position + 1], np.array(position, np.int32), cache))
