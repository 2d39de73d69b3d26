"""A tiny model takes one launch a step: from Python, from a bundle, and in Qualcomm's Genie."""

import dataclasses
import functools
import warnings

import jax
import numpy as np
import pytest

import jax_qnn
from chat.checkpoints import TEXT, write_folder
from examples import chat
from examples.chat import llama, run_genie
from examples.chat.checkpoint import count_weights
from examples.chat.genie import genie_inputs, genie_program
from examples.chat.model import chunk_of

pytestmark = pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")

QUESTION, COUNT = "What is the name of the river?", 8
STEPS = 2 + COUNT - 1  # the prompt takes two chunks

load = functools.partial(chat.load, context=64, chunk=16, tune="off")


@pytest.fixture(scope="module")
def model(wide_folder):
    return load(wide_folder)


def tokens_of(model, device):
    conversation = chat.Conversation(model, device=device)
    list(conversation.say(QUESTION, COUNT))
    jax_qnn.sync()
    return conversation.tokens


@pytest.fixture(scope="module")
def expected(model):
    tokens = tokens_of(model, "cpu")
    assert len(set(tokens[-COUNT:])) > COUNT // 2  # a model that repeats itself would hide a fault
    return tokens


def test_python(npu, model, expected):
    with npu.watch() as seen:
        assert tokens_of(dataclasses.replace(model, options=model.options | {"verify": "off"}), "npu") == expected
    assert seen.launches == STEPS


def test_a_bundle(npu, model, expected, tmp_path):
    chat.export_bundle(model, tmp_path / "chat.bundle")
    bundle, prompt = jax_qnn.load(tmp_path / "chat.bundle"), expected[:-COUNT]
    with npu.watch() as seen:
        for start in (0, 16):
            (logits,) = bundle(*chunk_of(prompt, start, 16), function="prefill")
        for position in range(len(prompt), len(expected)):
            assert bundle(logits, *chat.Sampler().settings, position, function="sample") == [expected[position]]
            (logits,) = bundle(*chunk_of(expected, position, 1)[:2], function="decode")
            assert (bundle.last_run.launches, bundle.last_run.host_runs) == (1, 0)
    assert seen.launches == STEPS + 1


def test_genie(npu, model, expected, ask_genie, tmp_path):
    chat.export_genie(model, tmp_path, share_weights=False)
    with npu.watch() as seen:
        assert ask_genie(tmp_path, QUESTION, COUNT) == expected[-COUNT:]
    assert seen.launches == STEPS


def test_what_genie_cannot_run(tmp_path):
    with pytest.raises(ValueError, match="no sliding window, so the context can be at most 6"):
        chat.export_genie(load(write_folder(tmp_path, "mistral")), tmp_path / "genie")
    assert not (tmp_path / "genie").exists()


@pytest.mark.chat
def test_a_binary_that_genie_must_not_get(folder, tmp_path):
    chat.export_genie(load(folder), tmp_path)
    with pytest.raises(ValueError, match="simulator cannot load shared weights"):
        run_genie.generate(tmp_path, [20], 1)
    (tmp_path / "model.bin").write_bytes((tmp_path / "model.bin").read_bytes()[::-1])
    with pytest.raises(ValueError, match="damaged"):
        run_genie.generate(tmp_path, [20], 1)


def test_an_export_for_genie_spares_the_checkpoint(model, wide_folder):
    with pytest.raises(ValueError, match="holds a checkpoint"):
        chat.export_genie(model, wide_folder)


def rms(x):
    return np.sqrt(np.mean(np.square(x)))


def logits_of(model, step, tokens):
    """Of a chunk, and of the token after it."""
    first, cache = step(*chunk_of(tokens, 0, 16), llama.empty_cache(model.config, model.context))
    second, _ = step(*chunk_of(tokens, 16, 1), cache)
    return np.concatenate([first, second])


@pytest.mark.chat
@pytest.mark.parametrize(("scheme", "error"), [("w8a16", 0.05), ("w4a16", 0.3), ("w8", 0.05), ("w4", 0.3)])
def test_a_scheme(npu, wide_folder, expected, scheme, error):
    """The bounds are those of docs/quantization.md: for the rounding on the samples, and for the NPU beside the CPU."""
    model = load(wide_folder, scheme=scheme, calibration=3 * TEXT, verify="off")
    assert 0 < model.program[0].error < error
    with npu.watch() as seen:
        got = logits_of(model, model.step_on_npu, expected)
        jax_qnn.sync()
    want = logits_of(model, model.step_on_cpu, expected)
    assert rms(got - want) < 0.05 * rms(want)
    assert seen.launches == 2
    assert seen.read / 2 < (int(scheme[1]) + 2) / 8 * count_weights(model.config)  # 2 bits for scales and the rest


def answer_of_genie_s_function(model, prompt):
    """On the CPU, a token at a time."""
    (f, weights), tokens = genie_program(model), list(prompt)
    cache = jax.tree.map(np.array, llama.empty_cache(model.config, model.context))
    for position in range(len(prompt) + COUNT - 1):
        logits, rows = f(weights, *genie_inputs(model.config, tokens, position, 1, cache))
        for (keys, values), (key, value) in zip(cache, rows, strict=True):
            keys[0, position], values[0, position] = key[:, 0, :, 0], value[:, 0, 0]
        if position == len(tokens) - 1:
            tokens.append(int(logits.argmax()))
    return tokens[-COUNT:]


@pytest.mark.chat
@pytest.mark.parametrize("scheme", ["w8a16", "w4a16"])
def test_quantized_exports(npu, wide_folder, scheme, run_c_program, ask_genie, tmp_path):
    model = load(wide_folder, scheme=scheme, calibration=3 * TEXT)
    tokens = tokens_of(model, "cpu")
    chat.export_bundle(model, tmp_path / "chat.bundle")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* times the estimated cycles of floats")  # so narrow a model, untuned
        chat.export_genie(model, tmp_path, share_weights=False)
    with npu.watch() as seen:
        said = run_c_program([QUESTION], tmp_path / "chat.bundle", "-v", "-n", COUNT)
        in_genie = ask_genie(tmp_path, QUESTION, COUNT)
    assert (said.numbers("answer"), said.numbers("host runs")) == ([tokens[-COUNT:]], [[0]])
    assert in_genie == answer_of_genie_s_function(model, tokens[:-COUNT])
    assert seen.launches == 2 * STEPS


@pytest.mark.chat
def test_max_error_gives_some_layers_more_bits(folder):
    quantized, _ = load(folder, scheme="w4a16", calibration=3 * TEXT, max_error=0.1).program
    assert quantized.error <= 0.1
    assert {"w4a16", "w8a16"} <= set(quantized.layers.values())
    assert "layer_1/down/dense_0" in quantized.layers
