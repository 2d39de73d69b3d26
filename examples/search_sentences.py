"""Finds the sentence that answers a question, with MiniLM."""

import jax.numpy as jnp
import numpy as np

import jax_qnn
from bench.workloads import data, minilm

TOKENS = 16
SENTENCES = ["The ferry leaves the harbour at noon.", "Bake the bread for forty minutes.", "Owls hunt mice at night."]
QUESTION = "When does the boat depart?"


@jax_qnn.jit(tune="off")  # for one call, the search for a cheaper graph would not pay
def embed(params, ids, mask):
    total = (minilm.encode(params, ids, mask) * mask[..., None]).sum(axis=1)
    return total / jnp.linalg.norm(total, axis=-1, keepdims=True)


params = minilm.load_params()
padded = [data.pad(data.tokenize(minilm.REPO, text), TOKENS) for text in [QUESTION, *SENTENCES]]
ids, mask = map(np.concatenate, zip(*padded, strict=True))
vectors = np.asarray(embed(params, ids, mask))

scores = vectors[1:] @ vectors[0]
print(QUESTION)
for i in np.argsort(-scores):
    print(f"{scores[i]:5.2f}  {SENTENCES[i]}")
assert scores.argmax() == 0 and jax_qnn.explain(embed, params, ids, mask).graphs == 1
