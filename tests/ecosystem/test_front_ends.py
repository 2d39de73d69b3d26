"""Keras and torchax models run on the NPU unchanged: make test-front-ends"""

import os
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_qnn
from support.on_npu import assert_close, call, check_on_npu, normal

pytestmark = pytest.mark.front_ends

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def keras(npu):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.utils.set_random_seed(0)
    with jax.default_device(jax.devices("qnn")[0]):
        yield keras


def on_cpu(model, x):
    with jax.default_device(jax.devices("cpu")[0]):
        variables = (
            [np.asarray(v) for v in group] for group in (model.trainable_variables, model.non_trainable_variables)
        )
        return np.asarray(jax.jit(model.stateless_call)(*variables, x)[0])


def small_network(keras):
    layers = keras.layers
    block = layers.Conv2D(64, 3), layers.BatchNormalization(), layers.ReLU(6)
    return keras.Sequential([keras.Input((16, 16, 32)), *block, layers.GlobalAveragePooling2D(), layers.Dense(10)])


def test_predict_costs_what_jit_does(npu, keras):
    model, x = small_network(keras), normal(0, 2, 16, 16, 32)
    for _ in range(2):
        y, predicted, warned = call(npu, lambda: model.predict(x, verbose=0))
    assert (predicted.launches, predicted.loads, warned) == (1, 0, [])
    assert predicted.cycles <= 1.05 * call(npu, jax_qnn.jit(lambda x: model(x)), x)[1].cycles
    assert_close(y, on_cpu(model, x))


def test_fit_trains_on_the_npu_and_predict_sees_the_new_weights(npu, keras):
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)])
    x = normal(0, 64, 256)
    model.compile(keras.optimizers.SGD(0.1 / 64), keras.losses.MeanSquaredError(reduction="sum"))
    model.predict(x, batch_size=64, verbose=0)
    losses, seen, warned = call(npu, lambda: model.fit(x, np.ones((64, 10)), 64, 4, verbose=0).history["loss"])
    assert seen.launches >= 4 and warned == [] and losses[-1] < losses[0] / 2
    assert_close(model.predict(x, batch_size=64, verbose=0), on_cpu(model, x))


def test_a_text_classifier_of_keras_hub_is_one_graph(npu, keras):
    import keras_hub

    backbone = keras_hub.models.BertBackbone(100, num_layers=2, num_heads=2, hidden_dim=128, intermediate_dim=256)
    model = keras_hub.models.BertTextClassifier(backbone, num_classes=4, preprocessor=None)
    tokens = np.random.default_rng(0).integers(0, 100, (1, 32), np.int32)
    x = {"token_ids": tokens, "segment_ids": 0 * tokens, "padding_mask": np.int32(np.arange(32) < 20)[None]}
    for _ in range(2):
        y, seen, warned = call(npu, model.predict_on_batch, x)
    assert (seen.launches, warned) == (1, [])
    assert_close(y, on_cpu(model, x), tolerance=1e-2)


def test_keras_hub_generates_quantized_with_one_launch_a_token(npu, keras):
    import keras_hub

    backbone = keras_hub.models.LlamaBackbone(
        512, num_layers=2, num_query_heads=9, num_key_value_heads=3, hidden_dim=576, intermediate_dim=1536
    )
    model = keras_hub.models.LlamaCausalLM(backbone, preprocessor=None)
    model.compile(sampler="greedy")
    is_given = (np.arange(32) < 28)[None]
    prompt = {
        "token_ids": is_given * np.random.default_rng(0).integers(1, 512, (1, 32), np.int32),
        "padding_mask": is_given,
    }
    quantized = jax_qnn.quantize(model.generate_step, [(prompt,)], "w8a16")
    step = jax_qnn.jit(quantized)
    model.generate_function = lambda inputs, stop_token_ids: step(inputs)
    for _ in range(2):
        got, seen, warned = call(npu, lambda: model.generate(prompt, stop_token_ids=None))
    assert (seen.launches, warned) == (1 + 4, [])
    assert {*quantized.layers.values()} <= {"w8a16", "float"} and seen.ops["Convert"] + seen.ops["Quantize"] > 0
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_array_equal(got["token_ids"], jax.jit(quantized)(prompt)["token_ids"])


def test_torch_layers_that_torchax_writes_as_gathers_and_loops(npu):
    import torch
    import torchax
    from torch import nn

    torch.manual_seed(0)
    resizes = nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(7), nn.Upsample(scale_factor=2)
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.GroupNorm(4, 16), *resizes, nn.Conv2d(16, 8, 3)).eval()
    weights, apply = torchax.extract_jax(model)
    check_on_npu(npu, lambda x: apply(weights, (x,)), normal(0, 2, 8, 12, 12), placement="all")


@pytest.mark.parametrize("name", ["keras_classifier", "torch_classifier"])
def test_an_example_passes_its_own_checks(npu, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with npu.watch() as seen:
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert seen.launches > 0
