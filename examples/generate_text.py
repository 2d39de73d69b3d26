"""Continues a text with DistilGPT-2 and a key-value cache.

It needs: pip install huggingface_hub safetensors tokenizers
"""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jax_qnn

MODEL, LAYERS, HEADS, HEAD_SIZE, CONTEXT = "distilbert/distilgpt2", 6, 12, 64, 128
PROMPT, NEW_TOKENS = "The United States of", 3

Cache = list[list[jax.Array]]  # each layer's keys and values, as [1, CONTEXT, HEADS, HEAD_SIZE]


def step(weights: dict[str, jax.Array], ids: jax.Array, start: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    """Reads the tokens `ids`, of which the first has the position `start`. Returns the logits of the next one."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        return weights[f"{name}.weight"] * centred / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) + weights[f"{name}.bias"]

    positions = start + jnp.arange(len(ids))
    visible = jnp.arange(CONTEXT) <= positions[:, None]
    x, new_cache = weights["wte.weight"][ids] + weights["wpe.weight"][positions], []
    for number, held in enumerate(cache):
        at = f"h.{number}"
        with jax.named_scope(at):
            projected = dense(f"{at}.attn.c_attn", norm(f"{at}.ln_1", x)).reshape(1, len(ids), 3 * HEADS, HEAD_SIZE)
            queries, *rows = jnp.split(projected, 3, axis=2)
            held = [
                jax.lax.dynamic_update_slice_in_dim(old, new, start, 1) for old, new in zip(held, rows, strict=True)
            ]
            mixed = jax.nn.dot_product_attention(queries, *held, mask=visible[None, None])
            x += dense(f"{at}.attn.c_proj", mixed.reshape(x.shape))
            x += dense(f"{at}.mlp.c_proj", jax.nn.gelu(dense(f"{at}.mlp.c_fc", norm(f"{at}.ln_2", x))))
        new_cache.append(held)
    return norm("ln_f", x[-1:]) @ weights["wte.weight"].T, new_cache


checkpoint = load_file(hf_hub_download(MODEL, "model.safetensors"))
weights = {name.removeprefix("transformer."): array for name, array in checkpoint.items()}
weights = jax.device_put(weights, jax.devices("qnn")[0])
tokenizer = Tokenizer.from_pretrained(MODEL).compile()
tokens = list(tokenizer.encode(PROMPT).ids)
cache = [[np.zeros((1, CONTEXT, HEADS, HEAD_SIZE), np.float32)] * 2] * LAYERS

# A prompt this short is quicker to read on the host than to compile a second graph for.
_, cache = jax_qnn.jit(step, placement="host")(weights, np.int32(tokens[:-1]), np.int32(0), cache)
decode = jax_qnn.jit(step, donate_argnums=3, tune="off")
for _ in range(NEW_TOKENS):
    arguments = weights, np.int32(tokens[-1:]), np.int32(len(tokens) - 1)
    logits, cache = decode(*arguments, cache)
    tokens.append(int(np.argmax(logits)))

text = tokenizer.decode(tokens)
print(text)
assert text.startswith(f"{PROMPT} America") and jax_qnn.explain(decode, *arguments, cache).graphs == 1
