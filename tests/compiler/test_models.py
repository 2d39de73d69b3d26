"""Models from Flax's and Equinox's own layers are each one launch."""

import pytest

import jax_qnn
from support.on_npu import check_on_npu

pytestmark = pytest.mark.ecosystem


@pytest.mark.parametrize("name", ["vit", "convnext", "mobilenet", "unet", "lstm", "audio_encoder"])
def test_a_model_is_one_launch_with_all_its_products(npu, name):
    from models import MODELS

    model = MODELS[name]()
    check_on_npu(npu, model.fn, model.params, *model.inputs, tolerance=2e-2, verify="first")
    report = jax_qnn.explain(model.fn, model.params, *model.inputs, tune="off")
    assert not {op.op for op in report.host_ops} & {"dot_general", "convolution", "attention"}
