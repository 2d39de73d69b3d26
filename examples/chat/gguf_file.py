"""Reads the model in a GGUF file, which is llama.cpp's format."""

from pathlib import Path
from typing import Any

import gguf
import jax.numpy as jnp
import numpy as np

from .checkpoint import Checkpoint, check_family, gather_params
from .gguf_tokenizer import tokenizer_of
from .llama import Config, Params

FAMILIES = ("llama", "qwen2", "qwen3")  # Mistral's files say "llama"
_STEMS = {
    "words": "token_embd",
    "norm": "output_norm",
    "attention_norm": "blk.{}.attn_norm",
    "q": "blk.{}.attn_q",
    "k": "blk.{}.attn_k",
    "v": "blk.{}.attn_v",
    "q_norm": "blk.{}.attn_q_norm",
    "k_norm": "blk.{}.attn_k_norm",
    "out": "blk.{}.attn_output",
    "mlp_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
}

Tensors = dict[str, gguf.ReaderTensor]


def _floats_of(tensor: gguf.ReaderTensor) -> np.ndarray:
    """Quantized blocks become float16, which is what the NPU holds floats in."""
    match tensor.tensor_type.name:
        case "F32" | "F16":
            return np.array(tensor.data)
        case "BF16":
            return np.array(tensor.data).view(jnp.bfloat16)
    try:
        return gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float16)
    except NotImplementedError:
        raise ValueError(f"{tensor.name} has type {tensor.tensor_type.name}, which gguf cannot decode") from None


def _config_of(file: Path, settings: dict[str, Any], tensors: Tensors) -> Config:
    width, heads = settings["embedding_length"], settings["attention.head_count"]
    head_dim = settings.get("attention.key_length", width // heads)
    for name, usual in {"expert_count": 0, "rope.dimension_count": head_dim}.items():
        if settings.get(name, usual) != usual:
            raise ValueError(f"{file} has {name}={settings[name]}, and only {usual} is implemented")
    divisors = _floats_of(tensors["rope_freqs.weight"]) if "rope_freqs.weight" in tensors else np.ones(head_dim // 2)
    if (scaling := settings.get("rope.scaling.type", "none")) == "linear":
        divisors = divisors * settings["rope.scaling.factor"]
    elif scaling != "none":
        raise ValueError(f"{file} has rope scaling of type {scaling!r}, and the known ones are linear, llama3")
    return Config(
        words=int(tensors["token_embd.weight"].shape[-1]),
        layers=settings["block_count"],
        width=width,
        hidden=settings["feed_forward_length"],
        heads=heads,
        kv_heads=settings.get("attention.head_count_kv", heads),
        head_dim=head_dim,
        epsilon=settings["attention.layer_norm_rms_epsilon"],
        longest_context=settings["context_length"],
        rope_theta=settings.get("rope.freq_base", 10_000.0),
        rope_divisors=tuple(divisors.tolist()) if (divisors != 1).any() else None,
        window=settings.get("attention.sliding_window"),
    )


def _read_params(file: Path, config: Config, family: str, tensors: Tensors) -> Params:
    stems = _STEMS | {"head": "output"} if "output.weight" in tensors else _STEMS
    params = gather_params(file, config, family, stems, tensors, lambda name: _floats_of(tensors[name]))
    if family == "llama":
        # These files pair each feature of a head with its neighbour for the rotation, and we pair the two halves.
        for layer in params["layers"]:
            for name in layer.keys() & {"q", "k", "q_bias", "k_bias"}:
                pairs = layer[name].reshape(-1, config.head_dim // 2, 2, *layer[name].shape[1:])
                layer[name] = pairs.swapaxes(1, 2).reshape(layer[name].shape)
    return params


def open_gguf(file: Path) -> Checkpoint:
    try:
        reader = gguf.GGUFReader(file)
    except (ValueError, IndexError) as error:
        raise ValueError(f"{file} is not a GGUF file, or is cut short: {error}") from None
    fields = {name: field.contents() for name, field in reader.fields.items()}
    family = fields.get("general.architecture", "")
    check_family(file, family, FAMILIES)
    if fields.get("split.count", 0) > 1:
        raise ValueError(f"{file} is one of {fields['split.count']} parts. Join them with llama-gguf-split --merge")
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    try:
        config = _config_of(file, {name.removeprefix(f"{family}."): value for name, value in fields.items()}, tensors)
        tokenizer = tokenizer_of(file, fields)
    except KeyError as error:
        raise ValueError(f"{file} lacks {error}") from None
    return Checkpoint(config, tokenizer, lambda: _read_params(file, config, family, tensors))
