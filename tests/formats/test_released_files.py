"""Each folder here holds what record.py wrote with that release. Its files never change."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_qnn
from formats.models import MODELS, example
from support.on_npu import assert_close, call, normal, weights
from support.quantized import NPU_ERROR, error, run_on_npu

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/report.json"))
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)

# Another processor may round a few values to the next level. Another grid or scheme would move them all.
SHARE_OF_QUANTIZATION_ERROR = 0.25


def recorded_cases():
    for folder in RELEASES:
        for name in MODELS:
            for line in (folder / f"{name}.results.jsonl").read_text().splitlines():
                recorded = json.loads(line)
                yield pytest.param(folder, name, recorded, id=f"{folder.name}-{name}-{recorded['case']}")


def test_the_first_release_is_among_them():
    assert "0.2.0" in [folder.name for folder in RELEASES]


@pytest.mark.parametrize(("folder", "name", "recorded"), list(recorded_cases()))
def test_a_calibration_and_overrides_give_the_same_layers_and_results(folder, name, recorded):
    model, x = MODELS[name], example(MODELS[name], 0)
    g = jax_qnn.quantize(model, folder / f"{name}.calibration.json", **recorded["keywords"])
    got = g(x)
    assert g.layers == recorded["layers"]
    want = np.reshape(recorded["result"], got.shape)
    assert error(got, want) < SHARE_OF_QUANTIZATION_ERROR * error(jax.jit(model)(x), want)


@each_release
@pytest.mark.parametrize("name", MODELS)
def test_a_calibration_runs_on_the_npu(npu, folder, name):
    g = jax_qnn.quantize(MODELS[name], folder / f"{name}.calibration.json", "w8a16")
    run_on_npu(npu, g, example(MODELS[name], 0), limit=NPU_ERROR[16])


@each_release
def test_a_report_keeps_its_figures(folder):
    text = (folder / "report.json").read_text()
    stored, report = json.loads(text), jax_qnn.Report.from_json(text)
    assert (report.graphs, report.cycles) == (2, stored["cycles"])
    assert [layer.op for layer in report.host_ops] == ["sort"]
    rewritten = json.loads(report.to_json())
    for records in ("graphs", "layers"):
        for old, new in zip(stored[records], rewritten[records], strict=True):
            assert {field: new[field] for field in old} == old
    assert "sort" in str(report) and "sort" in report._repr_html_()


@each_release
def test_an_executable_runs_with_its_options(npu, qnn, folder):
    executable = qnn.client.deserialize_executable((folder / "matmul.executable").read_bytes(), [qnn])
    x, w = normal(0, 4, 8), weights(1, 8, 8)

    def run(*arguments):
        [[result]] = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
        return result

    got, seen, warned = call(npu, run, *jax.device_put((x, w), qnn))
    assert (seen.launches, warned) == (1, [])
    assert_close(got, x @ w)


@each_release
def test_a_changed_bit_anywhere_in_an_executable_is_detected(qnn, folder):
    good = (folder / "matmul.executable").read_bytes()
    for position in range(good.index(b"JAXQNNEX"), len(good)):
        bad = bytearray(good)
        bad[position] ^= 1 << (position % 8)
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"damaged|not an executable"):
            qnn.client.deserialize_executable(bytes(bad), [qnn])
