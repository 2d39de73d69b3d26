"""Each family and each kind of file gives the logits that transformers does, and a bad one gives a clear error."""

import json
import re

import jax
import numpy as np
import pytest

from chat import record
from chat.checkpoints import LLAMA3_ROPE, VARIANTS, write_folder
from chat.gguf_files import write_gguf
from examples import chat
from examples.chat import llama
from examples.chat.model import chunk_of
from library.building import ROOT

RECORDED = json.loads(record.FILE.read_text())


def load(source, **settings):
    return chat.load(source, **{"context": 32, "chunk": 8} | settings)


def assert_same_model(got, want, tolerance=0.0):
    assert vars(got.config) | {"rope_divisors": None} == pytest.approx(vars(want.config) | {"rope_divisors": None})
    np.testing.assert_allclose(*(llama.rope_frequencies(each.config) for each in (got, want)), rtol=1e-6)
    assert jax.tree.structure(got.params) == jax.tree.structure(want.params)
    for a, b in zip(jax.tree.leaves(got.params), jax.tree.leaves(want.params), strict=True):
        a, b = a.astype(np.float32), b.astype(np.float32)
        assert abs(a - b).max() <= tolerance * abs(b).max()


def edit(file, **changes):
    settings = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({name: value for name, value in settings.items() if value is not None}))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_logits_of_transformers(tmp_path, variant):
    model = load(write_folder(tmp_path, variant), placement="host")  # which compiles far sooner than XLA
    cache = llama.empty_cache(model.config, model.context)
    for start in (0, 14):  # the second chunk ends in padding
        logits, cache = model.step_on_npu(*chunk_of(record.TOKENS, start, 14), cache)
    np.testing.assert_allclose(np.asarray(logits)[0, 0, record.KEPT], RECORDED[variant], atol=5e-5)


@pytest.mark.parametrize(("dtype", "shards", "tolerance"), [("float32", 1, 0), ("float16", 3, 2**-11)])
def test_types_and_shards(folder, tmp_path, dtype, shards, tolerance):
    assert_same_model(load(write_folder(tmp_path, "llama3", dtype, shards)), load(folder), tolerance)


def test_the_rope_parameters_of_transformers_5(folder, tmp_path):
    file = write_folder(tmp_path, "llama3") / "config.json"
    edit(file, rope_scaling=None, rope_theta=None, rope_parameters=LLAMA3_ROPE | {"rope_theta": 1000})
    assert load(tmp_path).config == load(folder).config


@pytest.mark.parametrize(
    ("variant", "kind", "tolerance"),
    [
        ("llama", "BF16", 0),
        ("llama3", "Q8_0", 1 / 200),
        ("linear", "Q4_0", 1 / 7),
        ("biases", "F32", 0),
        ("qwen2", "F16", 2**-11),
        ("qwen3", "F32", 0),
    ],
)
def test_a_gguf_file_holds_the_same_model(tmp_path, variant, kind, tolerance):
    assert_same_model(load(write_gguf(write_folder(tmp_path, variant), kind)), load(tmp_path), tolerance)


def test_files_with_a_byte_order_mark_and_crlf(folder, tmp_path):
    settings = json.loads((write_folder(tmp_path, "llama3") / "tokenizer_config.json").read_text())
    (tmp_path / "chat_template.jinja").write_text(settings["chat_template"])
    edit(tmp_path / "tokenizer_config.json", chat_template=None)
    for file in [*tmp_path.glob("*.json"), tmp_path / "chat_template.jinja"]:
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    got, want = load(tmp_path), load(folder)
    assert_same_model(got, want)
    assert got.tokenizer.turn("Be brief.", is_first=True) == want.tokenizer.turn("Be brief.", is_first=True)


def test_every_stop_token_counts(tmp_path):
    (write_folder(tmp_path, eos_token_id=0) / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    assert load(tmp_path).tokenizer.stops == [0, 2, 7, 9]


def test_an_unknown_family(tmp_path):
    write_folder(tmp_path, model_type="gemma2")
    for source in (tmp_path, write_gguf(tmp_path)):
        with pytest.raises(
            ValueError, match=r"is a model of the family 'gemma2', and the known ones are llama, .*qwen3"
        ):
            load(source)


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(tmp_path):
    edit(write_folder(tmp_path) / "config.json", hidden_size=16384, intermediate_size=53248, num_hidden_layers=126)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(
        MemoryError, match=r"too large for memory: compiling its 431,2\d\d million weights.* GB are available"
    ):
        load(tmp_path)


def test_the_memory_can_be_given(folder):
    with pytest.raises(MemoryError, match=r"and 0\.0 GB are available"):
        load(folder, memory_gb=0.001)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope scaling of type 'yarn'"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu', and only 'silu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "is quantized already"),
        ({"hidden_size": None}, "lacks 'hidden_size'"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, "has more layers than the 1 of its configuration"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"model_type": "qwen2"}, "lacks the tensor model.layers.0.self_attn.q_proj.bias"),
        ({"intermediate_size": 64}, "has shape (256, 128), but the configuration calls for (64, 128)"),
        ({"max_position_embeddings": 16}, "trained for a context of up to 16, not 32"),
    ],
)
def test_a_configuration_that_cannot_be_run(tmp_path, changes, message):
    edit(write_folder(tmp_path) / "config.json", **changes)
    with pytest.raises(ValueError, match=re.escape(message)):
        load(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "model.gguf", "config.json", "tokenizer.json"])
def test_a_file_that_is_cut_short(tmp_path, name):
    write_gguf(write_folder(tmp_path))
    file = tmp_path / name
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=rf"{name} is (not JSON|.*cut short)"):
        load(file if name == "model.gguf" else tmp_path)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="is no folder or file"):
        load(tmp_path / "absent.gguf")
    (write_folder(tmp_path, shards=2) / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="model-00002-of-00002"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chunk": 33}, "the chunk must be from 1 to the context"),
        ({"scheme": "w3"}, "unknown scheme 'w3'"),
        ({"calibration": "text"}, "they need a scheme"),
        ({"scheme": "w4a16"}, "needs calibration text"),
        ({"scheme": "w8a16", "calibration": "short"}, "needs at least 128"),
    ],
)
def test_bad_settings(folder, settings, message):
    with pytest.raises(ValueError, match=message):
        load(folder, **settings)


def test_the_example_imports_nothing_else_of_the_repository():
    source = "".join(file.read_text() for file in (ROOT / "examples/chat").glob("*.py"))
    imported = set(re.findall(r"^\s*(?:from|import) ([\w.]+)", source, re.MULTILINE))
    assert "jax_qnn" in imported
    assert not [name for name in imported if re.match(r"bench|tests|support|examples|\.\.|jax_qnn\._", name)]
