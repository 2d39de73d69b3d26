"""Continues a text with DistilGPT-2 and a key-value cache."""

import jax
import numpy as np

import jax_qnn
from bench.workloads import data, gpt2

PROMPT, NEW_TOKENS = "The United States of", 3

tokenizer = data.load_tokenizer(gpt2.REPO)
tokens = list(tokenizer.encode(PROMPT).ids)
params = jax.device_put(gpt2.load_params(), jax.devices("qnn")[0])

# A prompt this short is quicker to read on the host than to compile a second graph for.
logits, cache = jax_qnn.jit(gpt2.read_prompt, placement="host")(params, np.array([tokens[:-1]], np.int32))
decode = jax_qnn.jit(gpt2.decode, donate_argnums=3, tune="off")
for _ in range(NEW_TOKENS):
    logits, cache = decode(params, np.array([tokens[-1:]], np.int32), np.int32(len(tokens) - 1), cache)
    tokens.append(int(np.argmax(logits)))

text = tokenizer.decode(tokens)
print(text)
assert text.startswith(f"{PROMPT} America")
