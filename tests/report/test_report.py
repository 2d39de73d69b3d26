"""explain, profile and compare."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from jax_qnn import Layer
from support.on_npu import normal, on_cpu, weights

PARAMS, X = {"a": weights(0, 256, 1024), "b": weights(1, 1024, 256)}, normal(2, 16, 256)


def sorts_in_the_middle(params, x):
    with jax.named_scope("up"):
        x = jax.nn.relu(x @ params["a"])
    x = jnp.sort(x)
    with jax.named_scope("down"):
        return jnp.tanh(x @ params["b"])


FIRST_LINE = sorts_in_the_middle.__code__.co_firstlineno
F = jax_qnn.jit(sorts_in_the_middle, tune="off")


@pytest.fixture(autouse=True)
def _fresh_plan():
    F.clear_cache()


def test_the_report_is_what_the_meter_sees_and_names_the_sort(npu):
    report = jax_qnn.explain(F, PARAMS, X)
    with npu.watch() as seen:
        F(PARAMS, X).block_until_ready()
    assert (report.graphs, report.cycles, report.cycles_basis) == (seen.launches, seen.cycles, "estimated")
    assert (report.graphs, sum(g.read_bytes + g.fill_bytes for g in report.graph_details)) == (2, seen.read)
    (sort,) = report.host_ops
    assert (sort.op, sort.source, sort.reason) == ("sort", f"{__file__}:{FIRST_LINE + 3}", "it has no NPU kernel")
    (finding,) = report.host_findings
    assert f"sort at test_report.py:{FIRST_LINE + 3}" in finding.what and "between two NPU graphs" in finding.advice
    assert finding.what in str(report)


def test_each_layer_has_its_types_its_inputs_and_a_price(npu):
    report = jax_qnn.explain(F, PARAMS, X)
    up, relu, sort, down, tanh = report.layers
    assert [layer.inputs for layer in report.layers] == [(), (0,), (1,), (2,), (3,)]
    assert (up.dtype, up.shape, up.used_dtype, up.weight_dtype) == ("float32", (16, 1024), "float16", "float16")
    assert "up/" in up.scope and "FullyConnected" in up.qnn_ops
    assert relu.is_fused and (relu.cycles, sort.cycles) == (None, None)
    assert up.cycles == report.graph_details[0].cycles and down.cycles > tanh.cycles > 0
    assert up.compiled_weight_bytes == pytest.approx(up.weight_bytes, rel=0.05) == 256 * 1024 * 2
    assert {finding.layers[0] for finding in report.costliest[:2]} == {0, 3}
    assert [finding.layers for finding in report.precision_losses] == [[0, 1, 3, 4]]
    assert "each was priced as a graph of its own" in str(report)
    with npu.watch() as seen:
        assert jax_qnn.explain(F, PARAMS, X) == report
    assert seen.compiles == 0


def test_a_small_vtcm_spills_and_chips_stand_side_by_side():
    kernel = weights(0, 3, 3, 64, 64)

    def centred(x):
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        return y - y.mean((1, 2), keepdims=True)

    x = np.zeros((1, 128, 128, 64), np.float32)
    assert jax_qnn.explain(centred, x, tune="off").graph_details[0].fits
    chips = jax_qnn.explain(centred, x, tune="off", vtcm_mb=2, soc=["SA8255", "8 Gen 3"])
    for report in chips.values():
        assert report.spill_bytes > 0 and not report.graph_details[0].fits
        assert "graph 0 spills" in str(report)
    assert chips["8 Gen 3"].cycles_basis == "estimated on the proxy SA8255"
    assert [line.split()[0] for line in str(chips).splitlines()[:3]] == ["chip", "SA8255", "8"]
    assert json.loads(chips.to_json())["chips"]["8 Gen 3"]["soc"] == "SM8650"
    with pytest.raises(ValueError, match='unknown soc "Z80"'):
        jax_qnn.explain(centred, x, soc=["SA8255", "Z80"])


def test_profile_times_the_host_and_never_passes_the_simulator_off_as_the_npu(npu):
    with npu.watch() as seen:
        report = jax_qnn.profile(F, PARAMS, X)
    assert seen.launches >= 4
    assert 0 < report.host_ops[0].microseconds <= report.host_microseconds
    for graph in report.graph_details:
        assert graph.launches == 1 and graph.simulator_microseconds > 0
        assert (graph.launch_microseconds, graph.measured_microseconds, graph.measured_cycles) == (None, None, None)
    assert all(layer.microseconds is None for layer in report.layers if layer.graph is not None)
    assert "No NPU time was measured" in str(report)


def test_profile_runs_callbacks_and_donates_nothing(qnn):
    calls, x = [], jax.device_put(X, qnn)

    def f(x):
        jax.debug.callback(lambda y: calls.append(jax_qnn.jit(jnp.sum)(y)), x)
        return jnp.sort(x)

    report = jax_qnn.profile(f, x, donate_argnums=0)
    assert len(calls) >= 2 and not x.is_deleted()
    np.testing.assert_array_equal(x, X)
    assert "measured" in report.costliest[0].what


def test_compare_finds_each_layers_error(npu):
    report = jax_qnn.compare(F, PARAMS, X)
    up, relu, sort, down, tanh = report.layers
    assert all(1e-5 < layer.error < 5e-3 for layer in (up, relu, down, tanh, report.graph_details[0]))
    want = on_cpu(sorts_in_the_middle, PARAMS, X)
    from_host = on_cpu(lambda x: jnp.sort(jax.nn.relu(x @ PARAMS["a"])), X)  # what the second graph is given
    got = jax_qnn.jit(lambda params, x: jnp.tanh(x @ params["b"]), tune="off")(PARAMS, from_host)
    assert report.graph_details[1].error == pytest.approx(np.abs(got - want).max() / np.abs(want).max(), rel=0.02)
    assert (relu.own_error, sort.error) == (0, None)
    assert up.peak == pytest.approx(np.abs(X @ PARAMS["a"]).max(), rel=1e-4)
    with npu.fault("corrupt"):
        spoilt = jax_qnn.compare(F, PARAMS, X)
    assert spoilt.graph_details[0].error > 0.9
    assert "its own error is 2.0e+00" in spoilt.precision_losses[0].what


def test_compare_names_the_layer_that_leaves_the_range():
    report = jax_qnn.compare(lambda x: jnp.tanh(x @ PARAMS["a"] * x.max()), X * 300, placement="all", tune="off")
    assert "outside float16's range" in report.precision_losses[0].what
    assert report.layers[report.precision_losses[0].layers[0]].op == "multiply"


def test_tiny_weights_and_quantization_are_losses_of_precision():
    tiny = jax_qnn.explain(lambda x: x @ (PARAMS["a"] * 1e-4), X, tune="off")
    assert "its weights are at most" in tiny.precision_losses[0].what
    f = jax_qnn.quantize(lambda x: x @ PARAMS["a"], normal(3, 8, 16, 256), scheme="w8a8")
    report = jax_qnn.compare(f, X, tune="off")
    (product,) = [layer for layer in report.layers if layer.op == "dot_general"]
    assert (product.used_dtype, product.weight_dtype) == ("uint8", "int8")
    assert ["asked for float32 and got uint8" in loss.what for loss in report.precision_losses] == [True]
    assert 0 <= report.layers[-1].error < 0.02


def test_the_layers_are_those_that_the_chip_gets():
    f = jax_qnn.quantize(lambda x: (x @ PARAMS["a"][:, :32]) @ (x @ PARAMS["a"][:, 32:64]).T, [X], scheme="w8a16")
    report = jax_qnn.explain(f, X, soc="QCM6490", placement="all", tune="off")
    assert "Convert" in [op for layer in report.layers for op in layer.qnn_ops]  # to 8 bits, for the second operand


def stored():
    return jax_qnn.Report.from_json(Path(__file__).with_name("report_v1.json").read_text())


def test_weights_that_the_compiler_narrows_are_a_loss_of_precision():
    layer = Layer("dot_general", weight_dtype="float16", weight_bytes=2_000_000, compiled_weight_bytes=1_000_000)
    (loss,) = dataclasses.replace(stored(), layers=[layer]).precision_losses
    assert "Qualcomm's compiler kept 1.0 MB of its 2.0 MB of float16 weights" in loss.what


def test_an_error_that_no_layer_has_alone_is_a_loss_of_precision():
    assert "graph 1 has an error of 7.5e-03, but its layers apart at most 7.1e-04" in stored().precision_losses[0].what


def test_json_of_version_1_reads_and_a_newer_one_is_refused():
    report = stored()
    assert (report.graphs, [layer.op for layer in report.host_ops]) == (2, ["sort"])
    assert jax_qnn.Report.from_json(report.to_json()) == report
    with pytest.raises(ValueError, match="version 2"):
        jax_qnn.Report.from_json('{"version": 2}')


def test_a_name_cannot_steer_a_terminal_or_a_notebook():
    report = dataclasses.replace(stored(), layers=[Layer("add", scope='\x1b[2J"><img src=x>/add', reason="none")])
    assert "\x1b" not in str(report) and "\\x1b[2J" in str(report)
    assert report._repr_html_().count("<") == 2
