"""ONNX Runtime's own quantization for its QNN provider, and a session that runs the result."""

import functools
import logging
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_qnn as qnn
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from bench.peer.models import build
from bench.peer.run import LOG_ERRORS_ONLY, QNN_OPTIONS
from bench.workloads import Workload

ACTIVATION_TYPES = {"w8a8": quantization.QuantType.QUInt8, "w8a16": quantization.QuantType.QUInt16}

Sample = tuple[np.ndarray, ...]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, names: list[str], samples: Iterable[Sample]) -> None:
        self._feeds = (dict(zip(names, sample, strict=True)) for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@functools.cache
def _devices() -> list[ort.OrtEpDevice]:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(LOG_ERRORS_ONLY)
    logging.getLogger().setLevel(logging.ERROR)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def quantized(work: Workload, samples: Iterable[Sample], scheme: str, library: Path) -> Callable[..., np.ndarray]:
    """Return the workload's ONNX twin, quantized as ONNX Runtime advises, and with weights per channel as ours are.

    As in our plugin, inputs are quantized and outputs dequantized on the CPU, which is the provider's default.
    """
    devices = _devices()
    serialized, feeds = build(work)
    with tempfile.TemporaryDirectory() as folder:
        floats, integers = Path(folder, "floats.onnx"), Path(folder, "integers.onnx")
        onnx.save(onnx.shape_inference.infer_shapes(serialized), floats)
        config = get_qnn_qdq_config(
            floats,
            _Reader(list(feeds), samples),
            activation_type=ACTIVATION_TYPES[scheme],
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
        )
        quantization.quantize(floats, integers, config)
        options = ort.SessionOptions()
        options.log_severity_level = LOG_ERRORS_ONLY
        options.add_provider_for_devices(devices, {"backend_path": str(library), **QNN_OPTIONS})
        session = ort.InferenceSession(integers, options, enable_fallback=False)
    return lambda *sample: session.run(None, dict(zip(feeds, sample, strict=True)))[0]
