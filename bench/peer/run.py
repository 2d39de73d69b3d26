"""Time ONNX Runtime's creation of a session, then run it once. bench/fresh.py runs this in a new process."""

import pickle
import sys
import time
from pathlib import Path

import onnxruntime as ort
import onnxruntime_qnn as qnn

from tests.support.meter import SOC_ID

QNN_OPTIONS = {"soc_model": str(SOC_ID), "vtcm_mb": "8", "htp_graph_finalization_optimization_mode": "3"}
LOG_ERRORS_ONLY = 3


def main(model: str, feeds: str, library: str) -> None:
    ort.disable_telemetry_events()
    ort.set_default_logger_severity(LOG_ERRORS_ONLY)
    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    options = ort.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")  # work on the CPU would cost no cycles
    options.add_provider_for_devices(devices, {"backend_path": library, **QNN_OPTIONS})
    start = time.perf_counter()
    session = ort.InferenceSession(model, options, enable_fallback=False)
    print("\nseconds", time.perf_counter() - start, flush=True)
    session.run(None, pickle.loads(Path(feeds).read_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
