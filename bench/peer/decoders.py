"""The language models in ONNX. Each function mirrors the JAX function of the same workload."""

import operator

import jax
import numpy as np
from onnx import TensorProto

from bench.peer.graph import MASKED, Graph, attend, layer_norm, linear, scaled, self_attention
from bench.workloads import PyTree, gpt2, llama, smollm


def _causal_mask(context: int) -> np.ndarray:
    return np.triu(np.full((context, context), MASKED, np.float32), k=1)


def _slots(g: Graph, position: str, heads: int) -> str:
    """Return the ScatterND indices of `position` in each head of a cache, [1, heads, context, width]."""
    starts = np.int32([[[0, head, 0] for head in range(heads)]])
    return g.op("Cast", g.op("Add", starts, g.op("Mul", position, np.int32([0, 0, 1]))), to=TensorProto.INT64)


def _gpt2_projections(p: PyTree) -> PyTree:
    kernels, biases = np.split(p["qkv"]["w"], 3, axis=1), np.split(p["qkv"]["b"], 3)
    return {name: {"w": w, "b": b} for name, w, b in zip("qkv", kernels, biases, strict=True)} | {"out": p["out"]}


def _gpt2_mlp(g: Graph, p: PyTree, x: str) -> str:
    hidden = g.op("Gelu", linear(g, p["up"], layer_norm(g, p["mlp_norm"], x, gpt2.EPS)), approximate="tanh")
    return g.op("Add", x, linear(g, p["down"], hidden))


def _gpt2_logits(g: Graph, params: PyTree, x: str) -> str:
    return g.op("MatMul", layer_norm(g, params["norm"], x, gpt2.EPS), params["words"].T)


def gpt2_prefill(g: Graph, params: PyTree, ids: str) -> str:
    """Mirror `gpt2.prefill`."""
    tokens = gpt2.CONTEXT
    x = g.op("Add", g.op("Gather", params["words"], g.reshape(ids, tokens)), params["positions"][:tokens])
    for p in params["layers"]:
        h = layer_norm(g, p["attention_norm"], x, gpt2.EPS)
        mixed = self_attention(g, _gpt2_projections(p), h, tokens, gpt2.HEADS, _causal_mask(tokens))
        x = _gpt2_mlp(g, p, g.op("Add", x, mixed))
    return _gpt2_logits(g, params, g.op("Slice", x, np.int64([tokens - 1]), np.int64([tokens])))


def gpt2_decode(g: Graph, params: PyTree, token: str, position: str, cache: list[tuple[str, str]]) -> PyTree:
    """Mirror `gpt2.decode`."""
    position = g.reshape(position, 1)
    x = g.op("Gather", params["words"], g.reshape(token, 1))
    x = g.op("Add", x, g.op("Gather", params["positions"][: gpt2.CONTEXT], position))
    mask = g.op("Gather", _causal_mask(gpt2.CONTEXT), position)
    slots = _slots(g, position, gpt2.HEADS)
    new_cache = []
    for p, (keys, values) in zip(params["layers"], cache, strict=True):
        h, split = layer_norm(g, p["attention_norm"], x, gpt2.EPS), _gpt2_projections(p)
        layers = scaled(split["q"], g.feeds[keys].shape[-1] ** -0.5), split["k"], split["v"]
        q, k, v = (g.reshape(linear(g, layer, h), 1, gpt2.HEADS, -1) for layer in layers)
        keys, values = g.op("ScatterND", keys, slots, k), g.op("ScatterND", values, slots, v)
        mixed = attend(g, g.reshape(q, 1, gpt2.HEADS, 1, -1), g.transpose(keys, 0, 1, 3, 2), values, mask)
        x = _gpt2_mlp(g, p, g.op("Add", x, linear(g, p["out"], g.reshape(mixed, 1, -1))))
        new_cache.append((keys, values))
    return _gpt2_logits(g, params, x), new_cache


def _rms_norm(g: Graph, scale: np.ndarray, x: str) -> str:
    return g.op("RMSNormalization", x, scale, axis=-1, epsilon=llama.EPS)


def _rope_rows(g: Graph, position: str) -> tuple[str, str]:
    """Look up the cosines and signed sines of `position` in precomputed tables."""
    frequencies = llama.ROPE_THETA ** (-np.arange(0, smollm.HEAD_DIM, 2) / smollm.HEAD_DIM)
    angles = np.outer(np.arange(smollm.CONTEXT), frequencies)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    return g.op("Gather", np.hstack([cos, cos]), position), g.op("Gather", np.hstack([-sin, sin]), position)


def _rope(g: Graph, x: str, cos: str, sin: str) -> str:
    swapped = g.op("Concat", *reversed(g.split(x, 2, axis=-1)), axis=-1)
    return g.op("Add", g.op("Mul", x, cos), g.op("Mul", swapped, sin))


def _swiglu(g: Graph, p: PyTree, x: str) -> str:
    gate, up = (g.op("MatMul", x, p[name]) for name in ("gate", "up"))
    return g.op("MatMul", g.op("Mul", g.op("Mul", gate, g.op("Sigmoid", gate)), up), p["down"])


def smollm_decode(g: Graph, params: PyTree, token: str, position: str, cache: tuple[str, str]) -> PyTree:
    """Mirror `smollm.decode` for one token, with the layers unrolled."""
    context, kv_heads, head_dim = smollm.CONTEXT, smollm.KV_HEADS, smollm.HEAD_DIM
    position = g.reshape(position, 1)
    x = g.op("Gather", params["words"], g.reshape(token, 1))
    mask, rotation = g.op("Gather", _causal_mask(context), position), _rope_rows(g, position)
    slot = g.op("Cast", g.reshape(position, 1, 1), to=TensorProto.INT64)
    keys, values = (g.split(g.reshape(c, -1, kv_heads * head_dim), smollm.LAYERS, axis=0) for c in cache)
    for i in range(smollm.LAYERS):
        p = jax.tree.map(operator.itemgetter(i), params["layers"])
        h = _rms_norm(g, p["attention_norm"], x)
        q, k, v = (g.op("MatMul", h, w) for w in (scaled(p["q"], head_dim**-0.5), p["k"], p["v"]))
        q, k = (_rope(g, g.reshape(part, -1, head_dim), *rotation) for part in (q, k))
        keys[i] = g.op("ScatterND", keys[i], slot, g.reshape(k, 1, -1))
        values[i] = g.op("ScatterND", values[i], slot, v)
        q, k = g.split(q, kv_heads, axis=0), g.split(g.transpose(keys[i], 1, 0), kv_heads, axis=0)
        groups = zip(q, k, g.split(values[i], kv_heads, axis=1), strict=True)
        mixed = g.op("Concat", *(attend(g, *group, mask) for group in groups), axis=0)
        x = g.op("Add", x, g.op("MatMul", g.reshape(mixed, 1, -1), p["out"]))
        x = g.op("Add", x, _swiglu(g, p, _rms_norm(g, p["mlp_norm"], x)))
    logits = g.op("MatMul", _rms_norm(g, params["norm"], x), params["words"].T)
    return logits, [g.reshape(g.op("Concat", *parts, axis=0), *g.feeds[cache[0]].shape) for parts in (keys, values)]
