"""chat.c says what conversation.py does. These bundles run on the host, and test_pretrained.py's on the NPU."""

import random

import pytest

from chat.checkpoints import TEXT, byte_level, sentence_piece, write_folder
from chat.gguf_files import write_gguf
from examples import chat

pytestmark = pytest.mark.chat


def export(source, folder, context=64, **settings):
    model = chat.load(source, context=context, chunk=12, placement="host")
    chat.export_bundle(model, folder / "chat.bundle", **settings)
    return model, folder / "chat.bundle"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    return export(write_folder(folder, "llama3", vocab_size=350), folder)


def turns_of(conversation, messages, max_tokens):
    prompts, answers, tokenizer = [], [], conversation.model.tokenizer
    for message in messages:
        if message == "/new":
            conversation.reset()
            continue
        prompts.append(tokenizer.encode_turn(tokenizer.turn(None, is_first=not conversation.tokens), message))
        answers.append(list(conversation.generate(prompts[-1], max_tokens)))
    return prompts, answers


def odd_messages(count):
    parts = [*TEXT.split(), *" \t'.,-é7\u00a0\u3000\u4e2d\U0001f6a3\u0663", "  ", "1234", "'LL", "<|im_end|>", "</s>"]
    parts += ["<think>", " the", " river", "{{x}}", "%s"]
    rng = random.Random(0)
    return ["".join(rng.choices(parts, k=8)) + rng.choice(["a", "a ", "a\u3000"]) for _ in range(count)]


@pytest.mark.parametrize(
    ("vocabulary", "pre"),
    [
        (byte_level, None),
        (byte_level, "llama-bpe"),
        (byte_level, "qwen2"),
        (sentence_piece, None),
        (sentence_piece, "-"),
    ],
)
def test_it_tokenizes_as_python_does(run_c_program, tmp_path, vocabulary, pre):
    write_folder(tmp_path, "llama3", vocabulary=vocabulary)
    model, bundle = export(write_gguf(tmp_path, pre=pre) if pre else tmp_path, tmp_path, context=256)
    messages = odd_messages(60)
    messages[2::3] = ["/new"] * 20
    said = run_c_program(messages, bundle, "-v", "-n", 2)
    assert (said.numbers("prompt"), said.numbers("answer")) == turns_of(chat.Conversation(model), messages, 2)
    assert said.status == 0


@pytest.mark.parametrize(("vocabulary", "system"), [(byte_level, "Row <|im_end|>"), (sentence_piece, None)])
def test_it_draws_and_prints_as_python_does(run_c_program, tmp_path, vocabulary, system):
    sampler = chat.Sampler(temperature=0.9, top_k=20, top_p=0.9, seed=3)
    model, bundle = export(write_folder(tmp_path, vocabulary=vocabulary), tmp_path, 128, system=system, sampler=sampler)
    for options, own in [([], sampler), (["-t", 2, "-p", 1, "-s", 5], chat.Sampler(2, 20, 1, 5))]:
        conversation = chat.Conversation(model, system, own)
        texts = ["".join(conversation.say(message, 12)) for message in ("the river", "the mill")]
        said = run_c_program(["the river", "the mill"], bundle, "-v", "-n", 12, *options)
        (first, second), answers = said.numbers("prompt"), said.numbers("answer")
        assert first + answers[0] + second + answers[1] == conversation.tokens
        assert said.stdout == "".join(f"{text}\n" for text in texts)


def test_a_byte_order_mark_and_crlf_change_nothing(run_c_program, exported):
    clean = run_c_program(["the river", "the mill"], exported[1], "-v", "-n", 3)
    assert run_c_program(b"\xef\xbb\xbfthe river\r\n\r\nthe mill", exported[1], "-v", "-n", 3) == clean
    assert len(clean.numbers("answer")) == 2


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b"x" * 64, "the context is full: it has room for 41 more of its 64 tokens"),
        ("Café Café".encode(), "is outside the model's vocabulary, which is 0 to 349"),
        (b"a\x04", "the byte 0x04 is outside the vocabulary"),
        (b"caf\xe9", "UTF-8"),
    ],
)
def test_a_refused_message_changes_nothing(run_c_program, exported, line, error):
    said = run_c_program(b"the river\n" + line + b"\nthe mill\n", exported[1], "-v", "-n", 3)
    assert error in said.stderr
    assert said.status == 1
    assert said.numbers("answer") == turns_of(chat.Conversation(exported[0]), ["the river", "the mill"], 3)[1]


def test_an_answer_that_fills_the_context(run_c_program, exported):
    said, conversation = run_c_program(["x" * 44], exported[1], "-v"), chat.Conversation(exported[0])
    with pytest.raises(chat.ContextFullError):
        list(conversation.say("x" * 44))
    assert "the context is full, at 64 tokens, so the answer is cut short" in said.stderr
    assert (said.status, said.numbers("prompt")[0] + said.numbers("answer")[0]) == (1, conversation.tokens)


@pytest.mark.parametrize(("options", "error"), [(["-n", "0"], "-n takes a number from 1"), (["-t"], "usage")])
def test_a_bad_command_line(run_c_program, exported, options, error):
    said = run_c_program([], exported[1], *options)
    assert (said.status, error in said.stderr) == (2, True)
