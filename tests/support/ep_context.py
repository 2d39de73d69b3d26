"""Runs an exported binary in ONNX Runtime, a client of QNN that we did not write, through an EPContext node."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np


def run_in_onnx_runtime(path, manifest, inputs):
    """The outputs of the one function. ONNX Runtime gets only the file, and the manifest's names and shapes."""
    request = pickle.dumps((Path(path), manifest, [np.asarray(x) for x in inputs]))
    # In a process of its own, since it starts and stops QNN's backend as if it had the library to itself.
    result = subprocess.run([sys.executable, "-P", __file__], input=request, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return pickle.loads(Path(path).with_suffix(".results").read_bytes())


def _run(path, manifest, inputs):
    import onnxruntime
    import onnxruntime_qnn
    from onnx import helper

    def described(port):
        tensor = port["tensor"]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor["dtype"]))
        return helper.make_tensor_value_info(port["name"], kind, tensor["shape"])

    (function,) = manifest["functions"]
    ins, outs = function["inputs"], function["outputs"] + function["checks"]
    node = helper.make_node(
        "EPContext",
        [port["name"] for port in ins],
        [port["name"] for port in outs],
        name=function["name"],
        domain="com.microsoft",
        embed_mode=0,
        ep_cache_context=Path(path).name,
        source="QNN",
    )
    graph = helper.make_graph([node], "exported", list(map(described, ins)), list(map(described, outs)))
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = Path(path).with_suffix(".onnx")
    model.write_bytes(helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString())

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
        for port, x in zip(ins, inputs, strict=True)
    }
    results = onnxruntime.InferenceSession(model, options).run([port["name"] for port in function["outputs"]], feeds)
    return [result.reshape(port["shape"]) for result, port in zip(results, function["outputs"], strict=True)]


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)
    arguments[0].with_suffix(".results").write_bytes(pickle.dumps(_run(*arguments)))
