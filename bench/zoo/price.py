"""Compile one torch module on each side, and read the cost model's figures."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import onnxruntime as ort
import onnxruntime_qnn as qnn
import psutil
import torch
import torchax
from torch import nn

import jax_qnn
from bench.peer.run import LOG_ERRORS_ONLY, QNN_OPTIONS
from bench.zoo.models import Inputs, for_onnx
from tests.support.meter import Meter

OPSET = 20  # the first with Gelu


@dataclasses.dataclass(frozen=True)
class Price:
    cycles: int
    uncosted: int
    cpu_seconds: float  # of compiling, with the worker processes


def _cpu_seconds() -> float:
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children(recursive=True)))


@functools.cache
def _qnn_devices() -> list[ort.OrtEpDevice]:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(LOG_ERRORS_ONLY)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def on_peer(meter: Meter, model: nn.Module, inputs: Inputs) -> Price:
    """The time is that of creating a session, without torch.onnx.export."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")  # work on the CPU would cost no cycles
    options.add_provider_for_devices(_qnn_devices(), {"backend_path": str(meter.library), **QNN_OPTIONS})
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder, "model.onnx")
        torch.onnx.export(for_onnx(model), inputs, path, opset_version=OPSET, dynamo=False)
        start = _cpu_seconds()
        with meter.watch() as seen:
            ort.InferenceSession(path, options, enable_fallback=False)
    cycles = sum(seen.compiled_cycles)
    return Price(cycles, sum(map(meter.uncosted_kernels, seen.compiled_cycles)), _cpu_seconds() - start)


def in_jax(model: nn.Module, inputs: Inputs) -> tuple[Callable[..., jax.Array], list[np.ndarray]]:
    """Return the model as a function that closes over its weights, and its arguments."""
    weights, apply = torchax.extract_jax(model)
    return lambda *arguments: apply(weights, arguments), [tensor.numpy() for tensor in inputs]


def on_ours(meter: Meter, f: Callable[..., jax.Array], arguments: list[np.ndarray]) -> Price:
    """An export holds the whole model in one graph. Its time includes JAX's tracing."""
    start = _cpu_seconds()
    with tempfile.TemporaryDirectory() as folder:
        manifest = jax_qnn.export(f, *arguments, path=Path(folder, "model.bin"), verify="off")
    cycles = manifest["functions"][0]["estimated_cycles"]
    return Price(cycles, meter.uncosted_kernels(cycles), _cpu_seconds() - start)
