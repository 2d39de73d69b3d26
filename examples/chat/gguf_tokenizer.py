"""Makes the contents of a tokenizer.json from the vocabulary in a GGUF file."""

from pathlib import Path
from typing import Any

from gguf import TokenType

from .text import SPACE_MARK, Tokenizer

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A file only names the way in which its text is split into words. These are the patterns of the models' own tokenizers.
_PATTERNS = {
    "gpt-2": [_GPT2],
    "smollm": [r"\p{N}", _GPT2],
    "llama-bpe": [_LLAMA3],
    "qwen2": [_LLAMA3.replace("{1,3}", "")],
}

Json = dict[str, Any]


def _byte_level(file: Path, fields: Json) -> Json:
    name = fields["tokenizer.ggml.pre"]
    if name not in _PATTERNS:
        raise ValueError(f"{file} has the pre-tokenizer {name!r}, and the known ones are {', '.join(_PATTERNS)}")
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in _PATTERNS[name]
    ]
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    return {
        "normalizer": {"type": "NFC"} if name == "qwen2" else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "decoder": to_bytes,
        "model": {"merges": fields["tokenizer.ggml.merges"], "ignore_merges": name == "llama-bpe"},
    }


def _sentence_piece(fields: Json) -> Json:
    """The file has no merges: any two tokens merge if they spell a third, and the best score goes first."""
    rows = zip(*(fields[f"tokenizer.ggml.{name}"] for name in ("tokens", "scores", "token_type")), strict=True)
    scores = {token: score for token, score, kind in rows if kind == TokenType.NORMAL}
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(scores, key=lambda token: -scores[token])
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    ]
    normalizers = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}]
    decoders: list[Json] = [{"type": "Replace", "pattern": {"String": SPACE_MARK}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if fields.get("tokenizer.ggml.add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": SPACE_MARK})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"merges": merges, "byte_fallback": True},
    }


def definition_of(file: Path, fields: Json) -> Json:
    match fields["tokenizer.ggml.model"]:
        case "gpt2":
            definition = _byte_level(file, fields)
        case "llama":
            definition = _sentence_piece(fields)
        case kind:
            raise ValueError(f"{file} has a tokenizer of type {kind!r}, and the known ones are gpt2, llama")
    tokens = fields["tokenizer.ggml.tokens"]
    definition["model"] |= {"type": "BPE", "vocab": {token: index for index, token in enumerate(tokens)}}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": index, "content": tokens[index], "special": kind != TokenType.USER_DEFINED, **plain}
        for index, kind in enumerate(fields["tokenizer.ggml.token_type"])
        if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
    ]
    return {"version": "1.0", "added_tokens": added, **definition}


def tokenizer_of(file: Path, fields: Json) -> Tokenizer:
    ids = {name: fields.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "eos", "eot", "eom")}
    bos, eos = ("" if ids[name] is None else fields["tokenizer.ggml.tokens"][ids[name]] for name in ("bos", "eos"))
    stops = [token for name, token in ids.items() if name != "bos" and token is not None]
    return Tokenizer(file, definition_of(file, fields), fields.get("tokenizer.chat_template"), bos, eos, stops)
