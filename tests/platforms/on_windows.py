"""Runs in Windows's Python, on the installed wheel and QnnHtp.dll's simulator: `make test-wine`."""

import os
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from bench.workloads import LAYERS
from bench.workloads.compare import error
from platforms.common import check_float16_conversion, run_harnesses

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(tempfile.mkdtemp()) / "Jos\u00e9 \u6771\u4eac"
os.environ["JAX_QNN_CACHE_DIR"] = str(CACHE)
SNAPDRAGON = {"PROCESSOR_IDENTIFIER": "ARMv8 (64-bit) Family 8 Model 1, Qualcomm Technologies Inc"}


def python(code, **variables):
    command = [sys.executable, "-c", code]
    ran = subprocess.run(command, env=os.environ | variables, input="", capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return ran


def test_the_wheel_is_what_runs():
    assert (sys.platform, Path(jax_qnn.__file__).parents[1].name) == ("win32", "site-packages")
    assert jax.devices("qnn")[0].device_kind.endswith("(simulated)")
    assert jax.devices()[0].platform == "cpu"
    assert jax_qnn.get_target_device_info()["library_dir"].endswith("amd64")


def test_the_program_of_the_readme(capsys):
    runpy.run_path(str(ROOT / "examples" / "dense.py"), run_name="__main__")
    assert "(128, 512) 512.0" in capsys.readouterr().out
    assert list(CACHE.glob("*.jaxqnn"))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_runs_on_the_simulator(name):
    work = LAYERS[name]()
    layer = jax_qnn.jit(work.fn, placement="strict", verify="off", tune="quick" if name == "dense_512" else "off")
    distance = error(layer(work.params, *work.inputs), jax.jit(work.fn)(work.params, *work.inputs))
    print(f"{name}: {distance:.1e} from XLA:CPU")
    assert 1e-5 < distance < 5e-3  # float16's rounding shows that it was not the host


def test_workers_compile_and_nothing_is_printed():
    code = "import jax_qnn, numpy; jax_qnn.jit(lambda x: x @ x, placement='strict')(numpy.eye(8)).block_until_ready()"
    quiet = python(code, JAX_QNN_CACHE_DIR="off")
    assert (quiet.stdout, quiet.stderr) == ("", "")
    told = python(code, JAX_QNN_CACHE_DIR="off", JAX_QNN_LOG="info").stderr
    assert "loaded QnnHtp.dll" in told
    assert "compiling in this process" not in told


def test_on_a_snapdragon_the_arm64ec_libraries_are_chosen():
    """They cannot load here, which also shows what a user sees when a library is unusable."""
    code = "import jax\ntry: jax.devices('qnn')\nexcept RuntimeError as e: print(e)\nprint(jax.numpy.ones(2).sum())"
    told = python(code, **SNAPDRAGON).stdout
    assert "no usable QnnHtp.dll" in told
    assert "libs\\arm64ec" in told
    assert told.endswith("2.0\n")


def test_on_a_snapdragon_the_libraries_folder_goes_first_on_the_path():
    code = (
        "import ctypes, jax; jax.devices(); path = ctypes.create_unicode_buffer(32768); "
        "ctypes.windll.kernel32.GetEnvironmentVariableW('PATH', path, len(path)); print(path.value.split(';')[0])"
    )
    assert python(code, **SNAPDRAGON).stdout.endswith("libs\\arm64ec\n")


def test_the_runner_chooses_its_libraries_as_the_plugin_does(tmp_path):
    x = np.ones((8, 8), np.float32)
    jax_qnn.export(lambda x: x @ x, x, path=tmp_path / "model.bin", tune="off", frozen_argnums=())
    np.save(tmp_path / "x.npy", x)
    command = [Path(sysconfig.get_path("scripts"), "jax-qnn-run.exe"), "model.bin", "x.npy"]

    def run(**variables):
        environment = os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, check=False
        )

    assert "on the simulator of SC8380XP" in run().stdout
    on_snapdragon = run(**SNAPDRAGON)
    assert on_snapdragon.returncode == 1  # they cannot load here
    assert "libs\\arm64ec" in on_snapdragon.stderr


def test_errors_warnings_and_callbacks_reach_python():
    x = np.ones((8, 8), np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"on_windows\.py.*placement=strict"):
        jax_qnn.jit(lambda x: jnp.sort(x @ x), placement="strict")(x).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="unknown value"):
        jax.jit(jnp.sin, compiler_options={"qnn_power": "much"})(jax.device_put(x, jax.devices("qnn")[0]))
    with pytest.warns(jax_qnn.QnnWarning, match="NaN"):
        assert np.isnan(jax_qnn.jit(lambda x: x @ x, placement="all")(x * np.nan)).all()
        jax_qnn.sync()
    assert jax_qnn.jit(lambda x: jax.pure_callback(np.negative, x, x) * 2)(x)[0, 0] == -2


def test_float16_conversion():
    check_float16_conversion(jax.devices("qnn")[0])


def test_a_sample_of_the_harnesses(monkeypatch):
    monkeypatch.setenv("JAX_QNN_PLACEMENT", "all")
    passed, on_npu = run_harnesses(one_in=200, may_use_npu=True)
    assert passed > 100
    assert on_npu > 10
