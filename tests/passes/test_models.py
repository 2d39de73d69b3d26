"""Whole models raise completely."""

import pytest

from support.passes import run_passes

UNRAISED = {"exponential", "rsqrt", "sqrt", "erf", "reduce", "while"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "raised"),
    [
        ("dense_512", {"dot_general": 1}),
        ("dense_1024", {"dot_general": 1}),
        ("conv_64", {"convolution": 1}),
        ("attention_128", {"attention": 1}),
        ("minilm", {"attention": 6, "layer_norm": 13, "gelu": 6, "multiply": 0}),
        ("resnet18", {"mean": 1, "subtract": 0}),
        ("gpt2_prefill", {"attention": 6, "layer_norm": 13, "gelu": 6, "multiply": 0}),
        ("gpt2_decode", {"attention": 6, "layer_norm": 13, "gelu": 6, "multiply": 0}),
        ("smollm_decode", {"attention": 30, "rms_norm": 61, "silu": 30}),
    ],
)
def test_a_workload(name, raised):
    from bench.workloads import WORKLOADS

    work = WORKLOADS[name]()
    outcome = run_passes(work.fn, work.params, *work.inputs, frozen=1)
    assert {op: outcome.ops[op] for op in raised} == raised
    assert not outcome.ops.keys() & UNRAISED
    outcome.assert_close()


@pytest.mark.ecosystem
@pytest.mark.parametrize(
    ("name", "raised"),
    [
        ("vit", {"attention": 2, "layer_norm": 5, "gelu": 2}),
        ("convnext", {"layer_norm": 6, "gelu": 3, "mean": 1}),
        ("mobilenet", {"hard_swish": 4, "mean": 4, "subtract": 0}),
        ("unet", {"layer_norm": 5, "silu": 5, "logistic": 1}),
        ("lstm", {"logistic": 72, "log_softmax": 1}),
        ("audio_encoder", {"attention": 1, "layer_norm": 2, "rms_norm": 1, "gelu": 2, "select": 0}),
    ],
)
def test_a_model_from_a_library(name, raised):
    from models import MODELS

    model = MODELS[name]()
    outcome = run_passes(model.fn, model.params, *model.inputs, frozen=1)
    assert {op: outcome.ops[op] for op in raised} == raised
    assert not outcome.ops.keys() & UNRAISED
    outcome.assert_close()
