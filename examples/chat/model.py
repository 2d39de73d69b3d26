"""A checkpoint made ready to run: with a context, a size of chunks, and perhaps a quantization scheme."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import psutil

import jax_qnn

from . import hugging_face, llama
from .checkpoint import Checkpoint, count_weights
from .gguf_file import open_gguf
from .llama import Cache, Config, Params
from .text import Tokenizer

SCHEMES = ("float", "w8a16", "w4a16", "w8", "w4", "auto")
PEAK_BYTES_PER_WEIGHT = 20
"""What the process and the compiler's workers hold together, in a chat. See "Memory" in docs/llm.md."""
_WINDOW, _MOST_WINDOWS = 128, 32  # of calibration
_QUESTION = "Which planet is nearest to the Sun, and how many days does it take to go round it once?"
_float_step = jax.jit(llama.step, static_argnums=0)

Program = tuple[Callable[..., Any], Any]
"""A function, and the weights to pass as its first argument."""


def chunk_of(tokens: Sequence[int], start: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `ids`, `start` and `rows` of a step that reads up to `size` of `tokens`, and gives the last one's logits."""
    ids = np.array(tokens[start : start + size], np.int32)
    return np.pad(ids, (0, size - len(ids)), "edge")[None], np.array(start, np.int32), np.int32([len(ids) - 1])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    config: Config
    tokenizer: Tokenizer
    params: Params
    context: int
    chunk: int
    scheme: str
    calibration: list[list[int]]
    """Windows of tokens, all of one length."""
    max_error: float | None
    options: dict[str, Any]

    def program_of(self, f: Callable[..., Any], samples: Iterable[tuple[Any, ...]]) -> Program:
        """`f(params, ...)` in the model's scheme. A quantized function holds its weights, and so is passed none."""
        if self.scheme == "float":
            return f, self.params
        calibration = (((), *sample) for sample in samples) if self.calibration else None

        @functools.wraps(f)
        def with_weights(_: tuple[()], *inputs: Any) -> Any:
            return f(self.params, *inputs)

        soc = self.options.get("soc")
        return jax_qnn.quantize(with_weights, calibration, self.scheme, max_error=self.max_error, soc=soc), ()

    @functools.cached_property
    def program(self) -> Program:
        """`llama.step` without its first argument."""

        def step(params: Params, ids: Any, start: Any, rows: Any, cache: Cache) -> tuple[jax.Array, Cache]:
            return llama.step(self.config, params, ids, start, rows, cache)

        def samples() -> Iterator[tuple[Any, ...]]:
            for window in self.calibration:
                rows = np.arange(len(window), dtype=np.int32)
                yield np.int32([window]), np.int32(0), rows, llama.empty_cache(self.config, len(window))

        return self.program_of(step, samples())

    @functools.cached_property
    def step_on_npu(self) -> Callable[..., tuple[jax.Array, Cache]]:
        step, weights = self.program
        jitted = jax_qnn.jit(step, frozen_argnums=0, donate_argnums=4, **self.options)
        return functools.partial(jitted, jax.device_put(weights, jax.devices("qnn")[0]))

    @functools.cached_property
    def step_on_cpu(self) -> Callable[..., tuple[jax.Array, Cache]]:
        (step, weights), cpu = self.program, jax.devices("cpu")[0]
        jitted, weights = jax.jit(step, donate_argnums=4), jax.device_put(weights, cpu)
        return lambda *inputs: jitted(weights, *jax.device_put(inputs, cpu))

    def cache_of(self, tokens: Sequence[int], context: int) -> Cache:
        """By the float model, on the CPU."""
        inputs = self.params, *chunk_of(tokens, 0, len(tokens)), llama.empty_cache(self.config, context)
        _, cache = jax.device_get(_float_step(self.config, *jax.device_put(inputs, jax.devices("cpu")[0])))
        return list(cache)

    @functools.cached_property
    def example(self) -> tuple[list[int], Cache]:
        """A typical prompt, and a cache that holds it. An export is verified on these."""
        tokens = self.tokenizer.encode_turn(self.tokenizer.turn(None, is_first=True), _QUESTION)[: self.context]
        return tokens, self.cache_of(tokens, self.context)


def check_tokens(config: Config, tokens: Iterable[int]) -> None:
    """JAX would clamp such an index, and read another token."""
    for token in tokens:
        if not 0 <= token < config.words:
            raise ValueError(f"token {token} is outside the model's vocabulary, which is 0 to {config.words - 1}")


def _open(source: str) -> Checkpoint:
    path, parts = Path(source).expanduser(), source.split("/")
    if path.is_dir():
        return hugging_face.open_folder(path)
    if path.is_file():
        return open_gguf(path)
    is_gguf = path.suffix == ".gguf"
    if len(parts) != 2 + is_gguf or parts[0] in ("", ".", "..", "~"):
        raise FileNotFoundError(
            f"{source} is no folder or file, nor a name such as OWNER/MODEL or OWNER/MODEL/FILE.gguf"
        )
    try:
        if is_gguf:
            return open_gguf(Path(huggingface_hub.hf_hub_download("/".join(parts[:2]), parts[2])))
        return hugging_face.open_name(source)
    except OSError as error:
        raise OSError(f"{source} is no folder or file, and Hugging Face did not give it: {error}") from error


def _check_memory(source: str, config: Config, context: int, memory_gb: float | None) -> None:
    cache = 2 * config.layers * context * config.kv_heads * config.head_dim * 4
    needed = (PEAK_BYTES_PER_WEIGHT * count_weights(config) + 2 * cache) / 1e9
    available = psutil.virtual_memory().available / 1e9 if memory_gb is None else memory_gb
    if needed > available:
        raise MemoryError(
            f"{source} is too large for memory: compiling its {count_weights(config) / 1e6:,.0f} million weights, "
            f"with a context of {context:,}, takes about {needed:,.1f} GB, and {available:,.1f} GB are available. Take "
            "a smaller model or context, or export on a larger machine. To try anyway, raise memory_gb (--memory-gb)"
        )


def _calibration_windows(tokenizer: Tokenizer, text: str) -> list[list[int]]:
    """Each window is a short chat, so that the special tokens are calibrated too."""
    turn, tokens = tokenizer.turn(None, is_first=True), tokenizer.encode(text)
    opening, closing = turn.before + tokenizer.encode(turn.lead), tokenizer.encode(turn.trail) + turn.after
    if len(tokens) < _WINDOW:
        raise ValueError(f"the calibration text has {len(tokens)} tokens, and needs at least {_WINDOW}")
    starts = np.linspace(0, len(tokens) - _WINDOW, min(len(tokens) // _WINDOW, _MOST_WINDOWS), dtype=int)
    windows = (tokens[start : start + _WINDOW] for start in starts)
    return [opening + window[: _WINDOW // 4] + closing + window[_WINDOW // 4 :] for window in windows]


def load(
    source: str | os.PathLike[str],
    *,
    context: int = 1024,
    chunk: int | None = None,
    scheme: str = "float",
    calibration: str | None = None,
    max_error: float | None = None,
    memory_gb: float | None = None,
    **options: Any,
) -> Model:
    """Reads a model. It is quantized and compiled when it is first used.

    Args:
        source: A folder, a GGUF file, or on Hugging Face the name OWNER/MODEL or OWNER/MODEL/FILE.gguf.
        context: The most tokens that a conversation can hold.
        chunk: How many tokens of a prompt one step reads; by default 128, or half of a small context.
        scheme: One of SCHEMES.
        calibration: Text like that of the conversations, of which about 4,000 tokens are used. "w8" and "w4" need none.
        max_error: As for `jax_qnn.quantize`: sensitive layers get more bits until this is met. "auto" needs it.
        memory_gb: The memory that compiling may take; by default all that is available.
        **options: Those of `jax_qnn.jit`, such as `soc` and `tune`.
    """
    if scheme not in SCHEMES:
        raise ValueError(f"unknown scheme {scheme!r}; the valid ones are {', '.join(SCHEMES)}")
    if scheme == "float" and (calibration is not None or max_error is not None):
        raise ValueError("calibration and max_error are for quantizing, so they need a scheme (--scheme)")
    if scheme not in ("float", "w8", "w4") and calibration is None:
        raise ValueError(f"{scheme} needs calibration text, like that of the conversations (--calibration FILE)")
    if context < 2:
        raise ValueError(f"the context must be 2 or more, not {context}")
    chunk = min(128, context // 2) if chunk is None else chunk
    if not 1 <= chunk <= context:
        raise ValueError(f"the chunk must be from 1 to the context, {context}, not {chunk}")
    source = os.fspath(source)
    checkpoint = _open(source)
    config, tokenizer = checkpoint.config, checkpoint.tokenizer
    if context > config.longest_context:
        raise ValueError(f"{source} was trained for a context of up to {config.longest_context:,}, not {context:,}")
    _check_memory(source, config, context, memory_gb)
    turns = [tokenizer.turn(None, is_first=is_first) for is_first in (True, False)]
    windows = [] if calibration is None else _calibration_windows(tokenizer, calibration)
    for tokens in (*(tokenizer.encode_turn(turn, "") for turn in turns), *windows):
        check_tokens(config, tokens)
    return Model(config, tokenizer, checkpoint.read_params(), context, chunk, scheme, windows, max_error, options)
