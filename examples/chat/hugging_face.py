"""Reads a checkpoint in Hugging Face's layout, from a folder or by its name on the Hub."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from .checkpoint import Checkpoint, check_family, gather_params
from .llama import Config, Params, rope_frequencies
from .text import Tokenizer

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_INDEX = "model.safetensors.index.json"
_STEMS = {
    "words": "model.embed_tokens",
    "norm": "model.norm",
    "attention_norm": "model.layers.{}.input_layernorm",
    "q": "model.layers.{}.self_attn.q_proj",
    "k": "model.layers.{}.self_attn.k_proj",
    "v": "model.layers.{}.self_attn.v_proj",
    "q_norm": "model.layers.{}.self_attn.q_norm",
    "k_norm": "model.layers.{}.self_attn.k_norm",
    "out": "model.layers.{}.self_attn.o_proj",
    "mlp_norm": "model.layers.{}.post_attention_layernorm",
    "gate": "model.layers.{}.mlp.gate_proj",
    "up": "model.layers.{}.mlp.up_proj",
    "down": "model.layers.{}.mlp.down_proj",
}

Fetch = Callable[[list[str]], Path]
"""Returns the checkpoint's folder, once it has the files that match these patterns."""


def _read_json(file: Path) -> dict[str, Any]:
    try:
        contents = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not JSON: {error}") from None
    if not isinstance(contents, dict):
        raise ValueError(f"{file} holds no JSON object")
    return contents


def _rope_divisors(source: str, config: Config, rope: dict[str, Any]) -> tuple[float, ...] | None:
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            return None
        case "linear":
            return (float(rope["factor"]),) * (config.head_dim // 2)
        case "llama3":
            # Waves that turn often within the original context stay, slow ones are stretched, and the rest is blended.
            turns = rope["original_max_position_embeddings"] * rope_frequencies(config).astype(float) / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return tuple((1 / (kept + (1 - kept) / rope["factor"])).tolist())
        case kind:
            raise ValueError(f"{source} has rope scaling of type {kind!r}, and the known ones are linear, llama3")


def _config_of(source: str, settings: dict[str, Any]) -> Config:
    if "quantization_config" in settings:
        raise ValueError(f"{source} is quantized already. Load its float original with a scheme, or a GGUF file")
    rope = settings.get("rope_parameters") or settings.get("rope_scaling") or {}
    for name, usual in {"hidden_act": "silu", "partial_rotary_factor": 1, "use_sliding_window": False}.items():
        if (value := (settings | rope).get(name, usual)) != usual:
            raise ValueError(f"{source} has {name}={value!r}, and only {usual!r} is implemented")
    heads = settings["num_attention_heads"]
    config = Config(
        words=settings["vocab_size"],
        layers=settings["num_hidden_layers"],
        width=settings["hidden_size"],
        hidden=settings["intermediate_size"],
        heads=heads,
        kv_heads=settings.get("num_key_value_heads") or heads,
        head_dim=settings.get("head_dim") or settings["hidden_size"] // heads,
        epsilon=settings["rms_norm_eps"],
        longest_context=settings["max_position_embeddings"],
        rope_theta=float(rope.get("rope_theta") or settings.get("rope_theta", 10_000)),
        window=settings.get("sliding_window") if settings["model_type"] == "mistral" else None,
    )
    return dataclasses.replace(config, rope_divisors=_rope_divisors(source, config, rope))


def read_tokenizer(folder: Path, model_settings: dict[str, Any]) -> Tokenizer:
    settings = _read_json(folder / "tokenizer_config.json")
    template = settings.get("chat_template")
    if (file := folder / "chat_template.jinja").exists():
        template = file.read_text("utf-8-sig")
    elif isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    generation = _read_json(file) if (file := folder / "generation_config.json").exists() else {}
    listed = [each.get("eos_token_id") for each in (model_settings, generation)]  # each none, one or a list
    stops = [int(token) for each in listed if each is not None for token in np.ravel(each)]
    bos, eos = (settings.get(name) or "" for name in ("bos_token", "eos_token"))
    bos, eos = (token["content"] if isinstance(token, dict) else token for token in (bos, eos))
    return Tokenizer(folder, _read_json(folder / "tokenizer.json"), template, bos, eos, stops)


def _read_params(source: str, fetch: Fetch, index: Path, config: Config, settings: dict[str, Any]) -> Params:
    names = sorted(set(_read_json(index)["weight_map"].values())) if index.exists() else ["model.safetensors"]
    folder = fetch(names)
    with contextlib.ExitStack() as stack:
        file_of: dict[str, Any] = {}
        for name in names:
            try:
                file = stack.enter_context(safetensors.safe_open(folder / name, "numpy"))
            except safetensors.SafetensorError as error:
                raise ValueError(f"{folder / name} is damaged or cut short: {error}") from None
            file_of |= dict.fromkeys(file.keys(), file)
        stems = _STEMS if settings.get("tie_word_embeddings") else _STEMS | {"head": "lm_head"}
        family = settings["model_type"]
        return gather_params(source, config, family, stems, file_of, lambda name: file_of[name].get_tensor(name))


def _open(source: str, fetch: Fetch) -> Checkpoint:
    folder = fetch(["config.json", "generation_config.json", "tokenizer*.json", "chat_template.jinja", _INDEX])
    settings = _read_json(folder / "config.json")
    check_family(source, settings.get("model_type"), FAMILIES)
    try:
        config = _config_of(source, settings)
    except KeyError as error:
        raise ValueError(f"the config.json of {source} lacks {error}") from None
    tokenizer = read_tokenizer(folder, settings)
    return Checkpoint(config, tokenizer, lambda: _read_params(source, fetch, folder / _INDEX, config, settings))


def open_folder(folder: Path) -> Checkpoint:
    return _open(str(folder), lambda _: folder)


def open_name(name: str) -> Checkpoint:
    return _open(name, lambda patterns: Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns)))
