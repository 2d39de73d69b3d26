"""Exports all that chat.c needs into one bundle: the model's steps, the sampler, and the tokenizer as tables."""

import json
import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

import jax_qnn

from .model import Model, chunk_of
from .sampling import Sampler, sample
from .text import SPACE_MARK, Tokenizer, Turn

Tables = dict[str, np.ndarray]


def _list_of(tokens: Iterable[int]) -> np.ndarray:
    return np.array([*tokens, -1], np.int32)


def _string_of(text: bytes) -> np.ndarray:
    return np.frombuffer(text + b"\0", np.uint8)


def _steps_of(component: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    if component and component["type"] == "Sequence":
        return [step for part in component[key] for step in _steps_of(part, key)]
    return [component] if component else []


def _word_patterns(tokenizer: Tokenizer, definition: dict[str, Any]) -> list[str]:
    """The regular expressions that cut text into words. Refuses a tokenizer that does more than tokenizer.c can."""

    def refusal(what: object) -> ValueError:
        return ValueError(f"the tokenizer of {tokenizer.source} has a step that chat.c lacks: {what}")

    model = definition["model"]
    if model["type"] != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise refusal(f"a {model['type']} model other than plain BPE")
    for step in _steps_of(definition["normalizer"], "normalizers"):
        if step["type"] != "NFC" and SPACE_MARK not in (step.get("prepend"), step.get("content")):
            raise refusal(step)
    patterns = []
    for step in _steps_of(definition["pre_tokenizer"], "pretokenizers"):
        match step:
            case {"type": "Digits", "individual_digits": is_individual}:
                patterns.append(r"\p{N}" if is_individual else r"\p{N}+")
            case {"type": "Split", "pattern": {"Regex": {"pattern": pattern}}} if step.get(
                "behavior", "Isolated"
            ) == "Isolated" and not step.get("invert"):
                patterns.append(pattern)
            case _:
                raise refusal(step)
    return patterns


def _turn_tables(tokenizer: Tokenizer, name: str, turn: Turn) -> Tables:
    # By way of its tokens, the lead gains the space that some tokenizers put in front of a text.
    lead = b"".join(map(tokenizer.bytes_of, tokenizer.encode(turn.lead + "a")))[:-1]
    return {
        f"{name}_before": _list_of(turn.before),
        f"{name}_lead": _string_of(lead),
        f"{name}_trail": _string_of(turn.trail.encode()),
        f"{name}_after": _list_of(turn.after),
    }


def tokenizer_tables(tokenizer: Tokenizer, words: int, system: str | None) -> Tables:
    """tokenizer.h describes each."""
    definition = json.loads(tokenizer.plain.to_str())
    patterns = _word_patterns(tokenizer, definition)
    vocabulary = definition["model"]["vocab"]
    pieces = [tokenizer.bytes_of(token) for token in range(max(words, max(vocabulary.values()) + 1))]
    spelled = set(vocabulary.values()) - set(tokenizer.added) - set(tokenizer.byte_tokens.values())
    merges = [
        (vocabulary[left], vocabulary[right], rank, vocabulary[left + right])
        for rank, (left, right) in enumerate(definition["model"]["merges"])
    ]
    return {
        "pieces": _string_of(b"".join(pieces)),
        "piece_starts": np.cumsum([0, *map(len, pieces)], dtype=np.int32),
        "by_piece": np.array(sorted(spelled, key=pieces.__getitem__), np.int32),
        "byte_tokens": np.array([tokenizer.byte_tokens.get(byte, -1) for byte in range(256)], np.int32),
        "merges": np.array(sorted(merges), np.int32),
        "patterns": _string_of(b"".join(pattern.encode() + b"\0" for pattern in patterns)),
        "is_byte_level": np.array(tokenizer.is_byte_level),
        "takes_whole_words": np.array(definition["model"].get("ignore_merges", False)),
        "trims": np.array(tokenizer.trims),
        "stops": _list_of(tokenizer.stops),
        **_turn_tables(tokenizer, "first", tokenizer.turn(system, is_first=True)),
        **_turn_tables(tokenizer, "later", tokenizer.turn(system, is_first=False)),
    }


def export_bundle(
    model: Model,
    path: str | os.PathLike[str],
    system: str | None = None,
    sampler: Sampler | None = None,
    host_weights: bool = True,
) -> dict[str, Any]:
    """Writes the bundle, and returns its manifest. Its functions are `prefill`, `decode`, `sample` and `tables`."""
    sampler = sampler or Sampler()
    tables = tokenizer_tables(model.tokenizer, model.config.words, system)
    tables |= zip(("temperature", "top_p", "seed"), map(np.array, sampler.settings), strict=True)
    tables["context"] = np.array(model.context, np.int32)

    def sample_next(logits: Any, temperature: Any, top_p: Any, seed: Any, position: Any) -> jax.Array:
        return sample(sampler.top_k, logits[0, 0], temperature, top_p, seed, position)

    (step, weights), (tokens, cache) = model.program, model.example
    on_npu = jax_qnn.jit(step, frozen_argnums=0, **model.options)
    on_host = jax_qnn.jit(frozen_argnums=(), placement="host")
    logits = np.linspace(0, 1, model.config.words, dtype=np.float32)[None, None]
    functions = {
        "prefill": (on_npu, weights, *chunk_of(tokens, 0, model.chunk), cache),
        "decode": (on_npu, weights, *chunk_of(tokens, len(tokens) - 1, 1), cache),
        "sample": (on_host(sample_next), logits, *sampler.settings, np.int32(0)),
        "tables": (on_host(lambda: tables),),
    }
    return jax_qnn.export(
        functions,
        path=path,
        format="bundle",
        state_argnums={"prefill": 4, "decode": 4},
        output_names={"tables": sorted(tables)},
        ranges={"ids": (0, model.config.words - 1), "start": (0, model.context - 1)},
        host_weights=host_weights,
        soc=model.options.get("soc"),
    )
