"""Building a workload's ONNX twin, and opening it on QNN."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import onnxruntime as ort
import onnxruntime_qnn as qnn

from bench.peer import decoders, encoders
from bench.peer.graph import Graph
from bench.workloads import PyTree, Workload, gpt2, layers, minilm, resnet, smollm
from tests.support.meter import SOC_ID

Feeds = dict[str, np.ndarray]

MIRRORS: dict[Callable[..., PyTree], Callable[..., PyTree]] = {
    layers.dense: encoders.dense,
    layers.conv: encoders.conv,
    layers.attention: encoders.attention,
    minilm.encode: encoders.minilm_encode,
    resnet.classify: encoders.resnet_classify,
    gpt2.prefill: decoders.gpt2_prefill,
    gpt2.decode: decoders.gpt2_decode,
    smollm.decode: decoders.smollm_decode,
}
QNN_OPTIONS = {"soc_model": str(SOC_ID), "vtcm_mb": "8", "htp_graph_finalization_optimization_mode": "3"}
LOG_ERRORS_ONLY = 3


def build(work: Workload) -> tuple[bytes, Feeds]:
    """Return the serialised ONNX model and its feeds. Inputs and outputs are the JAX function's leaves, in order."""
    g = Graph()
    results = MIRRORS[work.fn](g, work.params, *jax.tree.map(g.input, work.inputs))
    return g.model(results, jax.eval_shape(work.fn, work.params, *work.inputs)).SerializeToString(), g.feeds


@functools.cache
def qnn_devices() -> list[ort.OrtEpDevice]:
    """Register the provider with ONNX Runtime."""
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(LOG_ERRORS_ONLY)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def open_on_qnn(model: bytes | Path, library: Path) -> ort.InferenceSession:
    """Compile `model` with the QNN backend at `library`."""
    options = ort.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    options.add_provider_for_devices(qnn_devices(), {"backend_path": str(library), **QNN_OPTIONS})
    return ort.InferenceSession(model, options, enable_fallback=False)  # never retry quietly on the CPU
