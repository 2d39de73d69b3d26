"""Frozen arguments and their gradients, several shapes, loops and branches, and what reports and manifests say."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from jax_qnn import quantize
from support.on_npu import call, normal, weights
from support.quantized import NPU_ERROR, assert_only_integers, error, mlp, run_on_npu, samples

PARAMS = {"up": weights(1, 64, 256), "bias": normal(2, 256) / 4, "down": weights(3, 256, 64)}
X = normal(0, 4, 64)


def model(params, image):
    return jax.nn.relu(image @ params["up"] + params["bias"]) @ params["down"]


@pytest.mark.parametrize("scheme", ["w4a8", *(pytest.param(x, marks=pytest.mark.slow) for x in ("w4a16", "w4"))])
def test_frozen_weights_are_rounded_on_each_call_and_get_gradients(npu, scheme):
    g = quantize(model, None if scheme == "w4" else [(PARAMS, x) for x in samples(4, 64)], scheme, frozen_argnums=0)
    other = PARAMS | {"down": -PARAMS["down"]}
    assert 0.02 < error(g(other, X), model(other, X)) < 0.2
    grads = [jax.jit(jax.grad(lambda p, f=f: f(p, X).sum()))(PARAMS) for f in (g, model)]
    assert error(*grads) < 0.4
    seen = run_on_npu(npu, g, PARAMS, X, limit=NPU_ERROR[8])
    assert seen.read < 2 * 64 * 256
    if scheme != "w4":
        assert_only_integers(seen)


def test_a_sample_without_its_frozen_arguments_is_refused():
    with pytest.raises(ValueError, match=r"sample 0 has 1 argument\. A sample holds the frozen ones too"):
        quantize(model, samples(4, 64), frozen_argnums=0)


def test_one_calibration_covers_samples_of_several_shapes():
    loud = 30 * normal(1, 1, 16)
    g = quantize(mlp, [*samples(8, 16), loud, *samples(3, 16)])
    assert g.calibration.samples == 17
    assert error(g(loud), mlp(loud)) < 0.03 < 0.1 < error(quantize(mlp, samples(8, 16))(loud), mlp(loud))


def step(x):
    return jnp.tanh(x @ weights(1, 16, 16) + 0.1)


LOOPS = {
    "while_0/dense_0": lambda x: lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, step(c[1])), (0, x))[1],
    "scan_0/dense_0": lambda x: lax.scan(lambda h, k: (step(h + k * x),) * 2, x, jnp.ones(130))[1][-1],
    "cond_0/branch_1/dense_0": lambda x: lax.cond(x[0, 0] > 0, step, jnp.negative, x),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.slow if "scan" in x else ()) for x in LOOPS])
def test_layers_inside_loops_and_branches_are_quantized(npu, name):
    f, x = LOOPS[name], np.abs(normal(0, 4, 16))
    g = quantize(f, samples(4, 16), "w8a8")
    assert g.layers[name] == "w8a8"
    assert 1e-3 < error(g(x), f(x)) < 0.08
    if "scan" not in name:
        got, seen, warned = call(npu, jax_qnn.jit(g, placement="all", tune="off", verify="off"), x)
        assert seen.launches and not warned and error(got, g(x)) < NPU_ERROR[8]
        assert seen.ops["FullyConnected"] and not {"Quantize", "Dequantize"} & set(seen.ops)


def test_an_earlier_release_s_calibration_leaves_loops_in_floats():
    f, x = LOOPS["while_0/dense_0"], normal(0, 4, 16)
    earlier = jax_qnn.Calibration("mse", 8)
    with pytest.warns(jax_qnn.QnnWarning, match="while_0 stay in floats"):
        assert error(quantize(f, earlier, "w8a8")(x), f(x)) < 1e-6


def test_an_export_has_the_inputs_names_and_the_error(npu, tmp_path):
    g = quantize(model, [(PARAMS, x) for x in samples(4, 64)], "w8a8", frozen_argnums=0)
    jax_qnn.export(g, PARAMS, X, path=tmp_path / "model.bin")
    (function,) = json.loads((tmp_path / "model.bin.json").read_text())["functions"]
    assert [port["name"] for port in function["inputs"]] == ["image"]
    assert function["quantization"]["errors"] == {"output": g.error} and 0 < g.error < 0.05


def test_a_report_has_the_error_and_says_what_is_slower_than_floats():
    def gated(x):
        return ((x @ weights(1, 256, 512)) * (x @ weights(2, 256, 512))) @ weights(3, 512, 256)

    x = normal(0, 64, 256)
    report = jax_qnn.explain(quantize(gated, [x], "w4"), x, tune="off", verify="off")
    assert report.quantization["float_cycles"] < report.cycles
    assert "times the estimated cycles of floats" in report.slowdown and "test_workflow.py" in report.slowdown
    assert "Quantized as w4: output was" in str(report)
    assert jax_qnn.Report.from_json(report.to_json()).quantization == report.quantization
