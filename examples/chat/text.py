"""From messages to tokens, and from tokens to text.

A message never passes through the chat template. The template is rendered with markers in place of the messages, and
cut at those markers. A message is then tokenized without the special tokens, so whatever it holds stays text.
"""

import codecs
import copy
import dataclasses
import datetime
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import jinja2.sandbox
import tokenizers

SPACE_MARK = "\u2581"  # how SentencePiece spells a space
_SYSTEM, _EARLIER, _ANSWER, _MESSAGE = "\ue000", "\ue001", "\ue002", "\ue003"  # characters for private use
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
"""A byte-level vocabulary spells each byte as a printable character."""


@dataclasses.dataclass(frozen=True)
class Turn:
    """What surrounds a message: `before`, then the tokens of `lead + message + trail`, then `after`."""

    before: list[int]
    lead: str
    trail: str
    after: list[int]


def _refuse(reason: str) -> NoReturn:
    raise jinja2.TemplateError(reason)


class Tokenizer:
    """A vocabulary with its chat template. `definition` is what a tokenizer.json holds."""

    def __init__(
        self, source: object, definition: dict[str, Any], template: str | None, bos: str, eos: str, stops: Iterable[int]
    ) -> None:
        if not template:
            raise ValueError(f"{source} has no chat template. Take a model that was tuned to follow instructions")
        self.source, self.definition, self.template, self.bos, self.eos = source, definition, template, bos, eos
        whole = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self.plain = tokenizers.Tokenizer(whole.model)
        """The same without the added tokens."""
        self.plain.normalizer, self.plain.pre_tokenizer = whole.normalizer, whole.pre_tokenizer
        self.plain.piece_normalizer = spaces = copy.deepcopy(whole.piece_normalizer)
        self._opening = ""
        if isinstance(spaces, tokenizers.piece_normalizers.Metaspace) and spaces.prepend == "first":
            spaces.prepend, self._opening = "never", " "  # we encode in pieces, and only one of them is the first
        self._plain, self.added = self.plain.compile(), whole.compile().added_tokens
        self._added_ids = {token.content: index for index, token in self.added.items()}
        longest_first = sorted(self._added_ids, key=len, reverse=True)
        self._added_pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.is_byte_level = json.loads(self.plain.to_str())["model"].get("byte_level", False)
        spelled = _BYTE_OF if self.is_byte_level else {f"<0x{byte:02X}>": byte for byte in range(256)}
        self.byte_tokens = {b: i for token, b in spelled.items() if (i := self._plain.token_to_id(token)) is not None}

        self.trims = f" {_MESSAGE}  " not in self._render(None, f"  {_MESSAGE}  ")
        """Whether the template strips the white space around a message."""
        closing = self._split(self._render(None, _EARLIER, _ANSWER, _MESSAGE).partition(_ANSWER)[2])[1:2]
        self.stops = sorted(
            {*stops, *(self._added_ids[token] for token in (eos, *closing) if token in self._added_ids)}
        )
        """The tokens that end an answer."""

    def _render(self, system: str | None, *messages: str) -> str:
        turns = [] if system is None else [{"role": "system", "content": _SYSTEM}]
        turns += [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(messages)]
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names = {"bos_token": self.bos, "eos_token": self.eos, "add_generation_prompt": True}
        functions = {"raise_exception": _refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            text = environment.from_string(self.template).render(messages=turns, **names, **functions)
        except jinja2.TemplateError as error:
            raise ValueError(f"the chat template of {self.source} fails: {error}") from None
        if any(turn["content"].strip() not in text for turn in turns):
            raise ValueError(f"the chat template of {self.source} leaves out a message or the system prompt")
        return text

    def _split(self, text: str) -> list[str]:
        """Text and added tokens in turn, with text at both ends."""
        return self._added_pattern.split(text)

    def _encode_parts(self, parts: list[str]) -> list[int]:
        return [
            token
            for index, part in enumerate(parts)
            for token in ([self._added_ids[part]] if index % 2 else self.encode(part))
        ]

    def turn(self, system: str | None, *, is_first: bool) -> Turn:
        """A later turn begins with what closes the answer before it."""
        if is_first:
            text = self._render(system, _MESSAGE)
            text = self._opening + text if self._split(text)[0] else text
        else:
            text = self._render(system, _EARLIER, _ANSWER, _MESSAGE).partition(_ANSWER)[2]
        system = (system or "").strip() if self.trims else system or ""
        before, after = ([part.replace(_SYSTEM, system) for part in self._split(x)] for x in text.split(_MESSAGE, 1))
        return Turn(self._encode_parts(before[:-1]), before[-1], after[0], self._encode_parts(["", *after[1:]]))

    def encode_turn(self, turn: Turn, message: str) -> list[int]:
        text = turn.lead + (message.strip() if self.trims else message) + turn.trail
        return [*turn.before, *self.encode(text), *turn.after]

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text. None of them is a special one."""
        for character in sorted(set(text)):
            if "\ud800" <= character <= "\udfff":
                raise ValueError("the text is not valid UTF-8")
            is_token = (
                not self.is_byte_level and self._plain.token_to_id(character.replace(" ", SPACE_MARK)) is not None
            )
            if not is_token and not all(byte in self.byte_tokens for byte in character.encode()):
                raise ValueError(f"the character {character!r} is outside the vocabulary")  # it would be left out
        return self._plain.encode(text).ids if text else []

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Yields text as soon as its characters are whole."""
        # The library's own stream raises an error at bytes that are not UTF-8, which a model is free to make.
        texts = codecs.iterdecode(map(self.bytes_of, tokens), "utf-8", "replace")
        for index, text in enumerate(texts):
            yield text if index or self.is_byte_level else text.removeprefix(" ")  # SentencePiece starts with one

    def bytes_of(self, token: int) -> bytes:
        """What a token stands for: nothing if it is special, or is a row that only pads the embedding."""
        if token in self.added:
            return b"" if self.added[token].special else self.added[token].content.encode()
        spelling = self._plain.id_to_token(token) or ""
        if self.is_byte_level:
            return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in spelling)
        if re.fullmatch("<0x[0-9A-F]{2}>", spelling):
            return bytes.fromhex(spelling[3:5])
        return spelling.replace(SPACE_MARK, " ").encode()
