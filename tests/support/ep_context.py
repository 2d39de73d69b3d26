"""Runs an exported ONNX model or context binary in ONNX Runtime, a client of QNN that we did not write."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np


def run_in_onnx_runtime(path, manifest, inputs):
    """The outputs of the one function. ONNX Runtime gets only the file, and the manifest's names and shapes."""
    from jax_qnn._export.ep_context import wrap_in_onnx

    model = Path(path).with_suffix(".onnx")
    if model != Path(path):
        wrap_in_onnx(shutil.copyfile(path, model), {"qairt_version": ""} | manifest)
    request = pickle.dumps((model, manifest, [np.asarray(x) for x in inputs]))
    # In a process of its own, since it starts and stops QNN's backend as if it had the library to itself.
    result = subprocess.run([sys.executable, "-P", __file__], input=request, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return pickle.loads(Path(path).with_suffix(".results").read_bytes())


def _run(model, manifest, inputs):
    import onnxruntime
    import onnxruntime_qnn

    (function,) = manifest["functions"]
    onnxruntime.disable_telemetry_events()
    provider = onnxruntime_qnn.get_ep_name()
    onnxruntime.register_execution_provider_library(provider, onnxruntime_qnn.get_library_path())
    folder = os.environ.get("JAX_QNN_LIBRARY_DIR") or Path(onnxruntime_qnn.__file__).parent
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider][:1],
        {"backend_path": str(Path(folder, "libQnnHtp.so")), "soc_model": str(manifest["chip"]["id"])},
    )
    feeds = {
        port["name"]: np.asarray(x, port["tensor"]["dtype"]).reshape(port["tensor"]["shape"])
        for port, x in zip(function["inputs"], inputs, strict=True)
    }
    results = onnxruntime.InferenceSession(model, options).run([port["name"] for port in function["outputs"]], feeds)
    return [result.reshape(port["shape"]) for result, port in zip(results, function["outputs"], strict=True)]


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)
    arguments[0].with_suffix(".results").write_bytes(pickle.dumps(_run(*arguments)))
