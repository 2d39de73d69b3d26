"""Chunks, turns, sampling and the command line, on the host."""

import collections
import dataclasses
import io
import sys

import numpy as np
import pytest

from chat.checkpoints import write_folder
from examples import chat
from examples.chat import llama
from examples.chat.__main__ import main
from examples.chat.model import chunk_of

CONTEXT = 64


@pytest.fixture(scope="module")
def model(folder):
    return chat.load(folder, context=CONTEXT, chunk=12, placement="host")


def continuation(model, tokens, count):
    """Each token comes from one pass over all before it, with an empty cache."""
    tokens = list(tokens)
    for _ in range(count):
        logits, _ = model.step_on_npu(*chunk_of(tokens, 0, CONTEXT), llama.empty_cache(model.config, CONTEXT))
        tokens.append(int(np.argmax(np.asarray(logits))))
    return tokens[-count:]


@pytest.mark.parametrize("lengths", [[1], [12], [13], [30, 5], [50, 6], [61]])
def test_chunks_give_the_tokens_of_one_pass(model, lengths):
    """In the last two, a chunk would pass the end of the cache."""
    conversation = chat.Conversation(model)
    for length in lengths:
        prompt = list(range(10, 10 + 3 * length, 3))
        expected = continuation(model, conversation.tokens + prompt, 3)
        assert list(conversation.generate(prompt, 3)) == expected


def test_an_answer_ends_at_a_stop_token(model, monkeypatch):
    first, second = continuation(model, [20, 30], 2)
    monkeypatch.setattr(model.tokenizer, "stops", [second])
    conversation = chat.Conversation(model)
    assert list(conversation.generate([20, 30])) == [first]
    assert conversation.tokens == [20, 30, first]


def test_a_conversation_goes_on_after_an_abandoned_answer_and_an_interrupted_step(model):
    conversation = chat.Conversation(model)
    next(conversation.generate([20, 30, 40]))

    def interrupted(*inputs):
        model.step_on_npu(*inputs)
        raise KeyboardInterrupt

    conversation._step = interrupted
    with pytest.raises(KeyboardInterrupt):
        next(conversation.generate([50]))
    conversation._step = model.step_on_npu
    expected = continuation(model, [*conversation.tokens, 60], 2)
    assert list(conversation.generate([60], 2)) == expected


def test_a_full_context(model):
    conversation, answer = chat.Conversation(model), []
    with pytest.raises(chat.ContextFullError, match="room for 64 more of its 64 tokens, and the message takes 64"):
        conversation.generate([20] * CONTEXT)
    assert conversation.tokens == []
    with pytest.raises(chat.ContextFullError, match="the context is full, at 64 tokens, so the answer is cut short"):
        answer.extend(conversation.generate(range(20, 81)))
    assert answer == conversation.tokens[61:] == continuation(model, range(20, 81), 3)
    conversation.reset()
    assert list(conversation.generate([20, 30], 2)) == continuation(model, [20, 30], 2)


@pytest.mark.parametrize("token", [-1, 400, 2**40])
def test_a_token_outside_the_vocabulary(model, token):
    conversation = chat.Conversation(model)
    with pytest.raises(ValueError, match=f"token {token} is outside the model's vocabulary, which is 0 to 399"):
        conversation.generate([20, token])
    assert conversation.tokens == []


def test_a_tokenizer_with_more_tokens_than_the_model(tmp_path):
    conversation = chat.Conversation(chat.load(write_folder(tmp_path, vocab_size=350), context=64, chunk=8))
    with pytest.raises(ValueError, match=r"token 35\d is outside the model's vocabulary, which is 0 to 349"):
        conversation.say("Café Café")


@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ({"temperature": 1, "top_k": 0}, [0.1, 0.5, 0.15, 0.25]),
        ({"temperature": 0.5, "top_k": 2}, [0, 0.8, 0, 0.2]),
        ({"temperature": 1, "top_k": 0, "top_p": 0.8}, [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
    ],
)
def test_tokens_are_drawn_with_their_chances(settings, chances):
    sampler, logits = chat.Sampler(**settings), np.log(np.float32([0.1, 0.5, 0.15, 0.25]))
    draws = [sampler(logits, position) for position in range(600)]
    counts = collections.Counter(draws)
    assert sorted(counts) == np.flatnonzero(chances).tolist()
    np.testing.assert_allclose([counts[token] / 600 for token in range(4)], chances, atol=0.05)
    assert [sampler(logits, position) for position in range(30)] == draws[:30]
    assert [dataclasses.replace(sampler, seed=1)(logits, position) for position in range(30)] != draws[:30]


@pytest.mark.parametrize("settings", [{"temperature": -1}, {"temperature": np.nan}, {"top_p": 0}, {"top_k": -1}])
def test_a_bad_sampler(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        chat.Sampler(**settings)


def test_the_command_line(model, folder, monkeypatch, capsys):
    conversation = chat.Conversation(model)
    first, second = ("".join(conversation.say(message, 3)) for message in ("the river", "the mill"))
    lines = f"\ufeffthe river\r\n{'x' * CONTEXT}\r\n\r\nthe mill\r\n/new\r\nthe river"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert main([str(folder), f"--context={CONTEXT}", "--chunk=12", "--max-tokens=3"]) == 1
    printed = capsys.readouterr()
    assert printed.out == f"{first}\n{second}\n{first}\n"
    assert printed.err.startswith("error: the context is full")
    assert main([str(folder), "--context=64", "--memory-gb=0"]) == 1
    assert "is too large for memory" in capsys.readouterr().err
