"""Finds the sentence that answers a question, with MiniLM.

It needs: pip install huggingface_hub safetensors tokenizers
"""

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import jax_qnn

MODEL, LAYERS, HEADS, TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 6, 12, 16
SENTENCES = ["The ferry leaves the harbour at noon.", "Bake the bread for forty minutes.", "Owls hunt mice at night."]
QUESTION = "When does the boat depart?"


@jax_qnn.jit(tune="off")  # for one call, the search for a cheaper graph would not pay
def embed(weights: dict[str, jax.Array], ids: jax.Array) -> jax.Array:
    """A unit vector for each row of token ids, in which 0 is padding. `weights` have their names in the checkpoint."""

    def dense(name: str, x: jax.Array) -> jax.Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        normal = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-12)
        return normal * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    words, places, kinds = (weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type"))
    x, is_word = norm("embeddings", words[ids] + places[:TOKENS] + kinds[0]), ids > 0
    for at in (f"encoder.layer.{number}" for number in range(LAYERS)):
        with jax.named_scope(at):
            parts = (dense(f"{at}.attention.self.{name}", x) for name in ("query", "key", "value"))
            heads = (part.reshape(*ids.shape, HEADS, -1) for part in parts)
            mixed = jax.nn.dot_product_attention(*heads, mask=is_word[:, None, None]).reshape(x.shape)
            x = norm(f"{at}.attention.output", x + dense(f"{at}.attention.output.dense", mixed))
            hidden = jax.nn.gelu(dense(f"{at}.intermediate.dense", x), approximate=False)
            x = norm(f"{at}.output", x + dense(f"{at}.output.dense", hidden))
    total = (x * is_word[..., None]).sum(axis=1)
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
tokenizer = Tokenizer.from_pretrained(MODEL).compile()  # it pads with zeros
ids = np.array([tokenizer.encode(text).ids[:TOKENS] for text in [QUESTION, *SENTENCES]], np.int32)
vectors = np.asarray(embed(weights, ids))

scores = vectors[1:] @ vectors[0]
print(QUESTION)
for i in np.argsort(-scores):
    print(f"{scores[i]:5.2f}  {SENTENCES[i]}")
assert scores.argmax() == 0 and jax_qnn.explain(embed, weights, ids).graphs == 1
