"""Exports a folder for Genie, Qualcomm's runtime for language models.

Genie keeps the cache, and makes the masks and the rotary angles. It finds the graphs and their tensors by name.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jax_qnn

from . import llama
from .llama import Cache, Config, LayerCache, Params
from .model import Model, Program
from .sampling import Sampler

BINARY, CONFIG, EXTENSIONS = "model.bin", "genie_config.json", "htp_backend_ext_config.json"
_MASKED = -1e4


def genie_step(
    config: Config, params: Params, ids: Array, mask: Array, cos: Array, sin: Array, past: Cache
) -> tuple[Array, Cache]:
    """Returns the logits of all of `ids`, and only their own keys and values.

    Keys are [kv_heads, 1, head_dim, tokens], and values [kv_heads, 1, tokens, head_dim]. The mask is added to the
    scores. Its columns are the rows of `past`, then `ids`.
    """

    def attend(q: Array, k: Array, v: Array, old: LayerCache) -> tuple[Array, LayerCache]:
        k, v = k.transpose(2, 0, 3, 1), v.transpose(2, 0, 1, 3)
        keys = jnp.concatenate([old[0].astype(k.dtype), k], axis=3)
        values = jnp.concatenate([old[1].astype(v.dtype), v], axis=2)
        scores = jnp.einsum("btkgd,kbds->bkgts", q, keys) * config.head_dim**-0.5
        mixed = jnp.einsum("bkgts,kbsd->btkgd", jax.nn.softmax(scores + mask), values)
        return mixed, (k.astype(old[0].dtype), v.astype(old[1].dtype))

    x, new = llama.run_layers(config, params, ids, cos[0, 0, :, None], sin[0, 0, :, None], attend, past)
    return llama.logits_of(config, params, x), new


def genie_inputs(config: Config, tokens: Sequence[int], start: int, size: int, cache: Cache) -> tuple[Any, ...]:
    """What Genie passes to read `size` of `tokens` from `start` on, if `cache` holds those before."""
    ids = np.resize(np.int32(tokens[start:]), (1, size))
    past = cache[0][0].shape[1] - size
    is_visible = np.hstack([np.tile(np.arange(past) < start, (size, 1)), np.tri(size, dtype=bool)])
    mask = np.where(is_visible, 0, _MASKED).astype(np.float32)[None, None]
    angles = np.float32(start + np.arange(size))[None, None, :, None] * llama.rope_frequencies(config)
    old = [(k[:, :past].transpose(2, 0, 3, 1), v[:, :past].transpose(2, 0, 1, 3)) for k, v in cache]
    return ids, mask, np.cos(angles), np.sin(angles), jax.tree.map(lambda x: x.astype(np.float16), old)


def _cache_names(config: Config, end: str) -> list[str]:
    return [f"past_{kind}_{layer}_{end}" for layer in range(config.layers) for kind in ("key", "value")]


def _positional_encoding(model: Model) -> dict[str, Any]:
    encoding = {"type": "rope", "rope-dim": model.config.head_dim // 2, "rope-theta": model.config.rope_theta}
    if divisors := model.config.rope_divisors:
        # With a factor of 1, Genie's "longrope" only divides each frequency, which expresses any of our scalings.
        encoding["rope-scaling"] = {
            "rope-type": "longrope",
            "factor": 1.0,
            "original-max-position-embeddings": model.context,
            "short-factor": divisors,
            "long-factor": divisors,
        }
    return encoding


def _dialog_config(model: Model, sampler: Sampler) -> dict[str, Any]:
    config, is_greedy = model.config, not sampler.temperature
    context = {"size": model.context, "n-vocab": config.words, "bos-token": -1, "eos-token": model.tokenizer.stops}
    sampling = {"seed": sampler.seed, "temp": sampler.temperature, "top-p": sampler.top_p, "greedy": is_greedy}
    htp = {"use-mmap": False, "spill-fill-bufsize": 0, "mmap-budget": 0, "poll": False, "allow-async-init": False}
    engine = {
        "version": 1,
        "n-threads": 0,
        "backend": {
            "version": 1,
            "type": "QnnHtp",
            "extensions": EXTENSIONS,
            "QnnHtp": {"version": 1, "kv-dim": config.head_dim, "cpu-mask": "0x1", **htp},
        },
        "model": {
            "version": 1,
            "type": "binary",
            "binary": {"version": 1, "ctx-bins": [BINARY]},
            "positional-encoding": _positional_encoding(model),
        },
    }
    dialog = {
        "version": 1,
        "type": "basic",
        "context": {"version": 1, **context},
        "sampler": {"version": 1, "top-k": 1 if is_greedy else sampler.top_k or config.words, **sampling},
        "tokenizer": {"version": 1, "path": "tokenizer.json"},
        "engine": engine,
    }
    return {"dialog": dialog}


def genie_program(model: Model) -> Program:
    """`genie_step` in the model's scheme. It is calibrated by itself, so it rounds otherwise than `model.program`."""
    config = model.config

    def step(params: Params, ids: Array, mask: Array, cos: Array, sin: Array, past: Cache) -> tuple[Array, Cache]:
        return genie_step(config, params, ids, mask, cos, sin, past)

    def samples() -> Iterator[tuple[Any, ...]]:
        """The past is a copy of the window's own keys and values, so that it gets their ranges. It is masked."""
        for window in model.calibration:
            yield genie_inputs(config, window, 0, len(window), model.cache_of(window, 2 * len(window)))

    return model.program_of(step, samples())


def _export_binary(model: Model, path: Path, share_weights: bool) -> dict[str, Any]:
    config, (tokens, cache), (f, weights) = model.config, model.example, genie_program(model)
    graphs = {}
    for size in sorted({model.chunk, 1}, reverse=True):
        name = f"{'token' if size == 1 else 'prompt'}_ar{size}_cl{model.context}_1_of_1"
        graphs[name] = (f, weights, *genie_inputs(config, tokens, len(tokens) - 1 if size == 1 else 0, size, cache))
    inputs = ["input_ids", "attention_mask", "position_ids_cos", "position_ids_sin"]
    manifest = jax_qnn.export(
        graphs,
        path=path,
        frozen_argnums=0,
        ports="exact",
        share_weights=share_weights,
        input_names=[*inputs, *_cache_names(config, "in")],
        output_names=["logits", *_cache_names(config, "out")],
        **model.options,
    )
    if manifest["version"] > 1:
        raise ValueError("the model's cache or logits need a factor to fit float16, and Genie cannot apply one")
    return manifest


def _settings_files(model: Model, sampler: Sampler, chip: dict[str, Any]) -> dict[str, Any]:
    tokenizer = model.tokenizer
    device = {"soc_model": chip["id"], "dsp_arch": f"v{chip['hexagon']}", "cores": [{"core_id": 0}]}
    chat_format = {"chat_template": tokenizer.template, "bos_token": tokenizer.bos, "eos_token": tokenizer.eos}
    return {
        CONFIG: _dialog_config(model, sampler),
        EXTENSIONS: {"devices": [device]},
        "tokenizer.json": tokenizer.definition,
        "tokenizer_config.json": chat_format,
    }


def export_genie(
    model: Model, folder: str | os.PathLike[str], sampler: Sampler | None = None, share_weights: bool = True
) -> dict[str, Any]:
    """Fills `folder`, and returns the binary's manifest. Qualcomm's simulator needs `share_weights=False`.

    An export that fails leaves the folder's files as they were.
    """
    window, folder = model.config.window, Path(folder).expanduser()
    if window and window < model.context:
        raise ValueError(f"Genie's mask has no sliding window, so the context can be at most {window:,}")
    if model.chunk == model.context:
        raise ValueError(f"Genie needs a chunk that is smaller than the context, {model.context}")
    if (folder / "config.json").exists():
        raise ValueError(f"{folder} holds a checkpoint, whose tokenizer files this would replace. Take another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        manifest = _export_binary(model, Path(staging, BINARY), share_weights)
        for name, contents in _settings_files(model, sampler or Sampler(), manifest["chip"]).items():
            Path(staging, name).write_text(json.dumps(contents, indent=1, ensure_ascii=False) + "\n", "utf-8")
        for file in list(Path(staging).iterdir()):
            file.replace(folder / file.name)
    return manifest
