"""Converts a tiny checkpoint to GGUF, by llama.cpp's conventions."""

import json

import gguf
import numpy as np

from chat.checkpoints import tensors_of


def add_vocabulary(writer, folder, pre):
    definition, settings = (json.loads((folder / f"tokenizer{end}.json").read_text()) for end in ("", "_config"))
    model, kinds = definition["model"], gguf.TokenType
    tokens = list(model["vocab"])
    added = {
        each["id"]: kinds.CONTROL if each["special"] else kinds.USER_DEFINED for each in definition["added_tokens"]
    }
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(i, kinds.BYTE if t[:3] == "<0x" else kinds.NORMAL) for i, t in enumerate(tokens)])
    writer.add_chat_template(settings["chat_template"])
    writer.add_eos_token_id(tokens.index(settings["eos_token"]))
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(i) for i in range(len(tokens))])
        writer.add_bos_token_id(1)
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])


def llama3_divisors(settings, head_dim):
    rope = settings["rope_scaling"]
    waves = 2 * np.pi * settings["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    blend = np.clip((rope["original_max_position_embeddings"] / waves - low) / (high - low), 0, 1)
    return np.float32(1 / ((1 - blend) / rope["factor"] + blend))


def write_gguf(folder, kind="F32", pre="smollm", family=None):
    settings = json.loads((folder / "config.json").read_text())
    family = family or settings["model_type"]
    layers, heads = settings["num_hidden_layers"], settings["num_attention_heads"]
    head_dim = settings.get("head_dim", settings["hidden_size"] // heads)
    writer = gguf.GGUFWriter(folder / "model.gguf", family)
    writer.add_block_count(layers)
    writer.add_context_length(settings["max_position_embeddings"])
    writer.add_embedding_length(settings["hidden_size"])
    writer.add_feed_forward_length(settings["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(settings["num_key_value_heads"])
    writer.add_key_length(head_dim)
    writer.add_layer_norm_rms_eps(settings["rms_norm_eps"])
    writer.add_rope_freq_base(settings["rope_theta"])
    add_vocabulary(writer, folder, pre)
    if (rope := settings.get("rope_scaling", {})).get("type") == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    elif rope:
        writer.add_tensor("rope_freqs.weight", llama3_divisors(settings, head_dim))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, layers)
    for name, tensor in tensors_of(settings).items():
        tensor = tensor.astype(np.float32)
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            interleaved = np.stack(np.split(np.arange(len(tensor)).reshape(-1, head_dim), 2, axis=1), axis=2)
            tensor = tensor[interleaved.ravel()]
        stored = gguf.GGMLQuantizationType[kind if tensor.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), gguf.quantize(tensor, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "model.gguf"
