"""A pytest plugin that points the meter, and every function, at QnnCpu or at adreno.c, which stands in for the GPU.

    JAX_QNN_BACKEND=gpu pytest -p devices.other_backend tests/lower

The onnxruntime_qnn that Python finds must have QnnCpu, which 2.3.0 was the last to ship.
"""

import os

import pytest

from devices.snapdragon import build, wheel_folder
from support.npu import METER


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    meter = config.stash[METER]
    backend = os.environ["JAX_QNN_BACKEND"]
    real, cpu = meter.folder / "real", wheel_folder() / "libQnnCpu.so"
    real.unlink()
    if backend == "gpu":
        os.environ["STAND_IN_CPU"] = str(cpu)
        build("adreno.c", real)
    else:
        real.symlink_to(cpu)
    meter.library.replace(meter.folder / f"libQnn{backend.capitalize()}.so")
