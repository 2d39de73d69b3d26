"""Tiny random checkpoints of each family, in Hugging Face's layout. It needs only NumPy and safetensors."""

import collections
import itertools
import json
import re

import ml_dtypes
import numpy as np
import safetensors.numpy

WORDS = 400  # more than either vocabulary has, as in Qwen's models
TEXT = (
    "The river ran past the mill, and the miller's daughter counted 12 boats on the water. When the rain came, they "
    "pulled the boats in under the trees and waited there for the morning. What is the name of the river? "
    "Café au lait. "
)
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
INSTRUCT = """{{ bos_token }}{% for m in messages %}
  {% if m.role == 'system' %}{{ raise_exception('no system prompt') }}{% endif %}
  {% if m.role == 'user' %}{{ '[INST] ' + m.content | trim + ' [/INST]' }}{% else %}
{{ m.content + eos_token }}{% endif %}
{% endfor %}"""
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
VARIANTS = {
    "llama": {"model_type": "llama", "tie_word_embeddings": True},
    "llama3": {"model_type": "llama", "rope_scaling": LLAMA3_ROPE},
    "linear": {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 4.0}, "num_key_value_heads": 4},
    "biases": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "mistral": {"model_type": "mistral", "sliding_window": 6},
    "qwen2": {"model_type": "qwen2", "sliding_window": 6, "use_sliding_window": False},
    "qwen3": {"model_type": "qwen3", "head_dim": 64, "tie_word_embeddings": True},
}
SIZES = {
    "vocab_size": WORDS,
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1000.0,
    "hidden_act": "silu",
}


def learn_merges(words, count=100):
    words, merges = [list(word) for word in words], []
    while len(merges) < count:
        pairs = collections.Counter(pair for word in words for pair in itertools.pairwise(word))
        merges.append(list(pairs.most_common(1)[0][0]))
        for word in words:
            for i in range(len(word)):
                if word[i : i + 2] == merges[-1]:
                    word[i : i + 2] = ["".join(merges[-1])]
    return merges


def definition_of(special, alphabet, merges, **model):
    tokens = dict.fromkeys([*special, *alphabet, *map("".join, merges)])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": i, "content": text, "special": text != "<think>", **flags} for i, text in enumerate(special)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model |= {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return {"version": "1.0", "added_tokens": added, "model": model}


def byte_level():
    """As SmolLM2's, which also has no token for the byte 4."""
    alphabet = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)] if code != 260]
    spelled = TEXT.encode().decode("latin-1").replace(" ", "Ġ")
    merges = learn_merges(re.findall("Ġ?[^Ġ]+", spelled))
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    steps = [{"type": "Digits", "individual_digits": True}, to_bytes]
    definition = definition_of(["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>"], alphabet, merges)
    definition |= {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": to_bytes}
    return definition, {"chat_template": CHATML, "bos_token": None, "eos_token": "<|im_end|>"}


def sentence_piece():
    """As Mistral's."""
    spelled = TEXT.replace(" ", "▁")
    alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *sorted(set(spelled))]
    merges = learn_merges(re.findall("▁?[^▁]+", spelled))
    definition = definition_of(["<unk>", "<s>", "</s>"], alphabet, merges, byte_fallback=True)
    definition["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    decoders = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]
    decoders += [{"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]
    definition["decoder"] = {"type": "Sequence", "decoders": decoders}
    return definition, {"chat_template": INSTRUCT, "bos_token": {"content": "<s>"}, "eos_token": "</s>"}


def tensors_of(settings):
    """They are exact in bfloat16, so every type of file holds the same numbers."""
    rng, width, hidden = np.random.RandomState(0), settings["hidden_size"], settings["intermediate_size"]
    head_dim = settings.get("head_dim", width // settings["num_attention_heads"])
    q, kv = (settings[name] * head_dim for name in ("num_attention_heads", "num_key_value_heads"))
    matrices = {"self_attn.q": (q, width), "self_attn.k": (kv, width), "self_attn.v": (kv, width)}
    matrices |= {"self_attn.o": (width, q), "mlp.gate": (hidden, width), "mlp.up": (hidden, width)}
    matrices |= {"mlp.down": (width, hidden)}
    biased = list(matrices)[: 7 if settings.get("mlp_bias") else 3 if settings["model_type"] == "qwen2" else 0]
    layer = {f"{name}_proj.weight": shape for name, shape in matrices.items()}
    layer |= {f"{name}_proj.bias": matrices[name][:1] for name in biased}
    layer |= {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    if settings["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm.weight": (head_dim,), "self_attn.k_norm.weight": (head_dim,)}
    shapes = {"model.embed_tokens.weight": (settings["vocab_size"], width), "model.norm.weight": (width,)}
    shapes |= {f"model.layers.{i}.{name}": s for i in range(settings["num_hidden_layers"]) for name, s in layer.items()}
    if not settings.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = settings["vocab_size"], width

    def draw(name, shape):
        values = rng.standard_normal(shape)
        return (1 + values / 4 if "norm" in name else values / np.sqrt(shape[-1])).astype(ml_dtypes.bfloat16)

    return {name: draw(name, shape) for name, shape in shapes.items()}


def write_folder(folder, variant="llama", dtype=ml_dtypes.bfloat16, shards=1, vocabulary=byte_level, **changes):
    settings = SIZES | VARIANTS[variant] | changes
    tensors = {name: tensor.astype(dtype) for name, tensor in tensors_of(settings).items()}
    files = dict(zip(("tokenizer.json", "tokenizer_config.json"), vocabulary(), strict=True))
    names = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    file_of = dict(zip(tensors, itertools.cycle(names if shards > 1 else ["model.safetensors"])))
    if shards > 1:
        files["model.safetensors.index.json"] = {"weight_map": file_of}
    folder.mkdir(parents=True, exist_ok=True)
    for file in set(file_of.values()):
        safetensors.numpy.save_file({name: tensors[name] for name in tensors if file_of[name] == file}, folder / file)
    for name, contents in (files | {"config.json": settings}).items():
        (folder / name).write_text(json.dumps(contents, indent=1))
    return folder
