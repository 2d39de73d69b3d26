"""What the owner of a Snapdragon runs, on the installed wheel. It prints what it measures.

    python -m pytest -rA -c tests/platforms/pytest.ini tests/platforms/on_device.py

Any warning of the plugin, such as a refused vote or a retreat to the host, fails a test.
"""

import os
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import jax_qnn
from bench.workloads import LAYERS
from bench.workloads.compare import error
from bench.workloads.nn import on_cpu
from platforms.common import check_float16_conversion, run_harnesses

MODES = (
    "burst sustained_high_performance high_performance balanced low_balanced high_power_saver power_saver "
    "low_power_saver extreme_power_saver default"
)


def check_and_time(work, **options):
    """With strict placement and no verification, the result is QNN's own."""
    layer = jax_qnn.jit(work.fn, placement="strict", verify="off", **options)
    arguments = jax.device_put((work.params, *work.inputs), jax.devices("qnn")[0])
    distance = error(layer(*arguments), on_cpu(work.fn, work.params, *work.inputs))
    seconds, until = [], time.perf_counter() + 0.2
    while time.perf_counter() < until:
        start = time.perf_counter()
        jax.block_until_ready(layer(*arguments))
        seconds.append(time.perf_counter() - start)
    jax_qnn.sync()
    print(f"{distance:.1e} from XLA:CPU, {np.median(seconds) * 1e6:.0f} us a call")
    assert distance < 5e-3


def test_the_npu_is_found_and_is_the_default_device():
    device = jax.devices("qnn")[0]
    print(device.device_kind, device.client.platform_version, jax_qnn.get_target_device_info())
    assert "Hexagon" in device.device_kind
    assert "simulated" not in device.device_kind
    assert jax.devices()[0] == device


def test_workers_start_memory_is_shared_and_a_launch_is_timed():
    code = "import jax, numpy; x = numpy.eye(256, dtype='f'); jax.jit(lambda x: x @ x)(x).block_until_ready()"
    variables = os.environ | {"JAX_QNN_LOG": "info", "JAX_QNN_CACHE_DIR": "off"}
    told = subprocess.run(
        [sys.executable, "-c", code], env=variables, capture_output=True, text=True, check=True
    ).stderr
    print(told)
    assert "a launch takes" in told
    assert "no shared memory" not in told
    assert "compiling in this process" not in told


@pytest.mark.parametrize("backend", ["htp", "gpu"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(name, backend):
    check_and_time(LAYERS[name](), backend=backend)


@pytest.mark.parametrize("mode", MODES.split())
def test_a_power_mode(mode):
    check_and_time(LAYERS["dense_512"](), power=mode, tune="off")


def test_float16_conversion():
    check_float16_conversion(jax.devices("qnn")[0])


def test_a_sample_of_the_harnesses(monkeypatch):
    monkeypatch.setenv("JAX_QNN_PLACEMENT", "all")
    assert run_harnesses(one_in=20, may_use_npu=True)[1] > 10
