"""SmolLM2-135M-Instruct gives the CPU's greedy tokens from Python, from the C program, and in Qualcomm's Genie."""

import dataclasses
import math

import pytest

import jax_qnn
from examples import chat

pytestmark = [pytest.mark.chat, pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")]

QUESTION, CHUNK, MOST = "What is the capital of France?", 32, 16


@pytest.fixture(scope="module")
def model():
    return chat.load("HuggingFaceTB/SmolLM2-135M-Instruct", context=128, chunk=CHUNK, tune="off")


@pytest.fixture(scope="module")
def expected(model):
    """The prompt, the CPU's answer, and the steps that they take: the chunks, then one for each token."""
    prompt = model.tokenizer.encode_turn(model.tokenizer.turn(None, is_first=True), QUESTION)
    answer = list(chat.Conversation(model, device="cpu").generate(prompt, MOST))
    assert "".join(model.tokenizer.stream(answer)) == "The capital of France is Paris."
    return prompt, answer, math.ceil(len(prompt) / CHUNK) + len(answer)


def test_python(npu, model, expected):
    prompt, answer, steps = expected
    # Without verification, the host can neither stand in for a launch nor repair a graph.
    conversation = chat.Conversation(dataclasses.replace(model, options=model.options | {"verify": "off"}))
    with npu.watch() as seen:
        text = "".join(conversation.say(QUESTION, MOST))
        jax_qnn.sync()
    print(f"{text!r}: {seen.launches} launches, {seen.cycles:,} estimated cycles")
    assert conversation.tokens == prompt + answer
    assert seen.launches == steps


def test_the_c_program(npu, model, expected, run_c_program, tmp_path):
    prompt, answer, steps = expected
    manifest = chat.export_bundle(model, tmp_path / "chat.bundle")
    with npu.watch() as seen:
        said = run_c_program([QUESTION], tmp_path / "chat.bundle", "-v", "-n", MOST)
    text = said.stdout.splitlines()[-1]  # the simulator prints a line of its own
    print(f"{text!r}: {seen.launches} launches, {seen.cycles:,} estimated cycles, {manifest['bytes']:,} bytes")
    assert (said.status, text) == (0, "The capital of France is Paris.")
    assert (said.numbers("prompt"), said.numbers("answer")) == ([prompt], [answer])
    assert (seen.launches, said.numbers("launches"), said.numbers("host runs")) == (steps, [[steps]], [[0]])


def test_genie(npu, model, expected, ask_genie, tmp_path):
    _, answer, steps = expected
    manifest = chat.export_genie(model, tmp_path, share_weights=False)
    with npu.watch() as seen:
        tokens = ask_genie(tmp_path, QUESTION, MOST)
    cycles = {function["name"]: function["estimated_cycles"] for function in manifest["functions"]}
    print(f"{tokens}: {seen.launches} launches, estimated cycles {cycles}, {manifest['bytes']:,} bytes")
    assert tokens == answer
    assert seen.launches == steps
