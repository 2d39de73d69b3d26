"""One conversation: its tokens, and the cache that holds them."""

import operator
from collections.abc import Iterator, Sequence

import numpy as np

from .llama import Cache, empty_cache
from .model import Model, check_tokens, chunk_of
from .sampling import Sampler


class ContextFullError(ValueError):
    """The conversation has no room for a message, or for the rest of an answer."""


class Conversation:
    """Conversations with one model share its compiled steps. `device="cpu"` runs them with XLA, as a reference."""

    def __init__(
        self, model: Model, system: str | None = None, sampler: Sampler | None = None, device: str = "npu"
    ) -> None:
        if device not in ("npu", "cpu"):
            raise ValueError(f"unknown device {device!r}; the valid ones are npu, cpu")
        self.model, self.sampler = model, sampler or Sampler()
        self.tokens: list[int] = []
        """All that was said, in the model's chat format. An answer's stop token comes with the next message."""
        self._first, self._later = (model.tokenizer.turn(system, is_first=is_first) for is_first in (True, False))
        self._step = model.step_on_npu if device == "npu" else model.step_on_cpu
        self._cache: Cache | None = None
        self._cached = 0  # how many of the tokens it holds

    def reset(self) -> None:
        self.tokens, self._cached = [], 0

    def say(self, message: str, max_tokens: int | None = None) -> Iterator[str]:
        """Adds a message, and yields the answer's text as it comes. It may be abandoned at any point."""
        tokenizer = self.model.tokenizer
        prompt = tokenizer.encode_turn(self._later if self.tokens else self._first, message)
        return tokenizer.stream(self.generate(prompt, max_tokens))

    def generate(self, prompt: Sequence[int], max_tokens: int | None = None) -> Iterator[int]:
        """The same for tokens, which are added as they are. A prompt that is refused changes nothing."""
        prompt, context = [operator.index(token) for token in prompt], self.model.context
        check_tokens(self.model.config, prompt)
        if not prompt:
            raise ValueError("the prompt is empty")
        if max_tokens is not None and max_tokens < 1:
            raise ValueError(f"max_tokens must be 1 or more, not {max_tokens}")
        if len(self.tokens) + len(prompt) >= context:
            raise ContextFullError(
                f"the context is full: it has room for {context - len(self.tokens)} more of its {context} tokens, and "
                f"the message takes {len(prompt)} before any answer. Shorten it, start anew, or take a longer context"
            )
        self.tokens += prompt
        return self._answer(max_tokens or context)

    def _answer(self, max_tokens: int) -> Iterator[int]:
        for _ in range(max_tokens):
            token = self.sampler(self._read_new_tokens(), len(self.tokens))
            if token in self.model.tokenizer.stops:
                return
            if len(self.tokens) == self.model.context:
                raise ContextFullError(
                    f"the context is full, at {self.model.context} tokens, so the answer is cut short. "
                    "Start anew, or take a longer context"
                )
            self.tokens.append(token)
            yield token

    def _read_new_tokens(self) -> np.ndarray:
        """Brings the cache up to date, and returns the logits of the next token."""
        # A step consumes its cache. If one fails or is interrupted, the next call starts from an empty one.
        cache, cached = self._cache or empty_cache(self.model.config, self.model.context), self._cached
        self._cache, self._cached = None, 0
        cached = min(cached, len(self.tokens) - 1)
        while cached < len(self.tokens):
            size = 1 if cached == len(self.tokens) - 1 else self.model.chunk
            start = min(cached, self.model.context - size)  # at the end of the cache, a chunk reads some tokens again
            logits, cache = self._step(*chunk_of(self.tokens, start, size), cache)
            cached = start + size
        last: np.ndarray = np.asarray(logits)[0, 0]
        self._cache, self._cached = cache, len(self.tokens)
        return last
