"""An export among programs that we did not write. AI Hub's client is the real one, but no test reaches the service."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from support.ep_context import run_in_onnx_runtime
from support.on_npu import assert_close, normal, on_cpu, weights

pytestmark = pytest.mark.clients

ROOT = Path(__file__).parents[2]
PARAMS = {"words": normal(0, 20, 32), "w": weights(1, 32, 32)}
IDS, MASK = np.array([[3, 19, 0, 0]], np.int32), np.array([[1, 1, 0, 0]], np.int32)


def encode(params, ids, mask):
    x = params["words"][ids]
    with jax.named_scope("attention"):
        scores = jnp.where(mask[:, None] > 0, x @ params["w"] @ x.swapaxes(1, 2) / 6, -1e30)
        return jax.nn.softmax(scores) @ x


def test_onnx_runtime_runs_the_binary(tmp_path, npu, run_exported):
    path = tmp_path / "model.bin"
    manifest = jax_qnn.export(encode, PARAMS, IDS, MASK, path=path)
    with npu.watch() as seen:
        got = run_in_onnx_runtime(path, manifest, [IDS, MASK])
    assert seen.launches == 1
    trimmed = [
        (got[0].view(np.uint32) & ~np.uint32(3)).view(np.float32)
    ]  # of the HTP's noise, as every launch of ours is
    np.testing.assert_array_equal(trimmed, run_exported(path, manifest["functions"][0], IDS, MASK))
    assert_close(got[0].astype(np.float32), on_cpu(encode, PARAMS, IDS, MASK))


def test_onnx_runtime_runs_the_onnx_model(tmp_path, npu):
    def classify(frame):
        return jax.nn.softmax((frame / 255) @ PARAMS["w"])

    path, frame = tmp_path / "model.onnx", np.random.default_rng(0).integers(0, 256, (3, 32), np.uint8)
    manifest = jax_qnn.export(classify, frame, path=path, input_names=["input.1"], output_names=["probabilities"])
    assert manifest["functions"][0]["inputs"][0]["tensor"]["dtype"] == "uint8"
    with npu.watch() as seen:
        (got,) = run_in_onnx_runtime(path, manifest, [frame])
    assert seen.launches == 1
    assert_close(got, on_cpu(classify, frame))


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_the_manuals_command_builds_the_runner_from_libc_alone(tmp_path, compiler):
    (line,) = [line for line in (ROOT / "docs/export.md").read_text().splitlines() if line.startswith("$CC ")]
    command = line.replace("-O2", "-O0").replace("-o jax-qnn-run", '-o "$OUT"')
    runner = tmp_path / "runner"
    subprocess.run(["make", "xxhash-header", f"PYTHON={sys.executable}"], check=True, cwd=ROOT)
    subprocess.run(command, shell=True, check=True, cwd=ROOT, env=os.environ | {"CC": compiler, "OUT": str(runner)})
    manifest = ROOT / "tests/export/manifest_v1.json"
    assert "input ids" in subprocess.check_output([runner, manifest, "--manifest", manifest, "--info"], text=True)


@pytest.fixture
def service(tmp_path):
    """A client with the real one's signatures. Its jobs run the uploaded binary in ONNX Runtime, and make up times."""
    import qai_hub
    from qai_hub import client as real
    from qai_hub import public_api_pb2 as messages

    client, job = (mock.create_autospec(kind, instance=True) for kind in (qai_hub.Client, qai_hub.InferenceJob))
    job.url = "the-url"
    attributes = ["chipset:sm8650", "hexagon:v75", "htp-supports-fp16:true"]
    client.get_devices.return_value = [qai_hub.Device("Samsung Galaxy S24", "14", attributes)]
    client.get_frameworks.return_value = [qai_hub.Framework("QAIRT", version) for version in ("2.9", "9.10", "9.2")]
    job.wait.return_value = qai_hub.JobStatus(qai_hub.JobStatus.State.SUCCESS)

    def submit(model, device, inputs, name, **_):
        assert real._determine_model_type(model) == qai_hub.SourceModelType.QNN_CONTEXT_BINARY
        qai_hub.Client._check_data_entries(qai_hub.Client, inputs)
        ports = [{"name": n, "tensor": {"dtype": x.dtype.name, "shape": x.shape}} for n, (x,) in inputs.items()]
        output = {"name": "output", "shape": [1, 4, 32], "tensor": {"dtype": "float32", "shape": [1, 4, 32]}}
        check = {"name": "check_0", "tensor": {"dtype": "float32", "shape": [1]}}
        function = {"name": name, "inputs": ports, "outputs": [output], "checks": [check]}
        arrays = [x for (x,) in inputs.values()]
        job.download_output_data.return_value = {
            "output_0": run_in_onnx_runtime(model, {"chip": {"id": 57}, "functions": [function]}, arrays)
        }
        profile = messages.ProfileDetail(major_version=1, execution_time=250)
        for row in ["Input", *(f"node_{i}:OpId_{i + 17} (cycles)" for i in range(60))]:
            unit = messages.ComputeUnit.COMPUTE_UNIT_NPU
            profile.layer_details.add(name=row, compute_unit=unit, execution_time=2, execution_cycles=1000)
        job.download_profile.return_value = real._profile_pb_to_python_dict(profile)
        return job

    client.submit_inference_job.side_effect = submit
    return client, job


def test_ai_hub_times_are_merged_into_the_report(service):
    client, _ = service
    report = jax_qnn.hub.profile(encode, PARAMS, IDS, MASK, device="Samsung Galaxy S24", soc="8 Gen 3", client=client)
    call = client.submit_inference_job.call_args.kwargs
    assert (call["device"].name, list(call["inputs"]), call["profile"]) == ("Samsung Galaxy S24", ["ids", "mask"], True)
    assert call["options"] == "--qairt_version 9.2"
    (graph,) = report.graph_details
    assert (graph.measured_microseconds, graph.measured_cycles, report.host_ops) == (250, 61_000, [])
    assert 0 < graph.error < 5e-3
    product = next(layer for layer in report.layers if layer.weight_dtype)
    assert "attention" in product.scope and product.compute_unit == "NPU" and product.cycles
    assert product.measured_cycles == 500 * product.microseconds >= 1000
    assert "250.0 us measured on Samsung Galaxy S24 in AI Hub" in str(report)
    assert "cycles measured" in report.costliest[0].what


def test_a_job_that_fails_in_ai_hub(service):
    import qai_hub

    client, job = service
    job.wait.return_value = qai_hub.JobStatus(qai_hub.JobStatus.State.FAILED, "QAIRT is too old")
    with pytest.raises(RuntimeError, match="the-url failed in AI Hub: QAIRT is too old"):
        jax_qnn.hub.profile(encode, PARAMS, IDS, MASK, device=qai_hub.Device("any"), soc=57, client=client)
