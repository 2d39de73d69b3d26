"""The demo runs, quietly, from the checkout and from a clean environment outside it."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from library.building import build_with_cmake
from support import readme

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples" / "dense.py"


def check_demo_output(result):
    devices, answer = result.stdout.splitlines()
    assert devices == "[QnnDevice(id=0)]"
    assert answer.startswith("(128, 512) ")
    assert float(answer.split()[-1]) == pytest.approx(512, abs=0.5)
    warning, _source_line = result.stderr.splitlines()
    assert "DeprecationWarning: backend and device argument on jit is deprecated" in warning


def test_the_demo_takes_one_launch(run_python, npu):
    with npu.watch() as seen:
        check_demo_output(run_python(DEMO.read_text()))
    assert seen.launches == 1


@pytest.fixture
def run(tmp_path):
    """Runs a command outside the checkout, with none of our variables but those that it is given."""
    environment = {n: v for n, v in os.environ.items() if not n.startswith(("JAX_", "QNN_", "PYTHONPATH"))}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def run(*command, **variables):
        result = subprocess.run(command, cwd=tmp_path, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run


def install_and_run_demo(run, npu, folder, *pip_arguments):
    """Nothing is pinned, so this gets the JAX that a new user would."""
    python = folder / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", folder / "venv")
    run(python, "-m", "pip", "install", "--no-compile", *pip_arguments)
    with npu.watch() as seen:
        result = run(python, "-c", readme.PROGRAM, QNN_METER=str(npu.folder), JAX_QNN_LIBRARY_DIR=str(npu.folder))
    readme.check_output(result.stdout)
    assert (seen.launches, result.stderr) == (1, "")
    check_demo_output(run(python, shutil.copy(DEMO, folder)))
    found_by_jax_alone = run(python, "-c", "import jax; print(jax.default_backend(), jax.devices('qnn'))")
    assert (found_by_jax_alone.stdout, found_by_jax_alone.stderr) == ("cpu [QnnDevice(id=0)]\n", "")


@pytest.mark.install
def test_a_wheel_built_from_the_source_archive_installs(run, npu, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("jax_qnn-*-py3-none-*.whl")
    assert not wheel.name.endswith("-any.whl")
    install_and_run_demo(run, npu, tmp_path, wheel)
    package = run(tmp_path / "venv/bin/python", "-c", "import jax_qnn; print(jax_qnn.get_cmake_dir())").stdout.strip()
    apps = build_with_cmake(ROOT / "examples/apps", tmp_path / "apps", f"-DJaxQnn_DIR={package}")
    export = (
        "import jax, jax_qnn; jax_qnn.export({'classify': (lambda x: jax.lax.top_k(x @ jax.numpy.eye(8), 5), %s)}, %s)"
    )
    run(tmp_path / "venv/bin/python", "-c", export % ("jax.numpy.arange(8.0)", "path='m.bundle', placement='all'"))
    (tmp_path / "frame").write_bytes(struct.pack("8f", 1, 2, 9, 4, 5, 6, 7, 8))
    assert "class 2: 9.0000\nclass 7: 8.0000\n" in run(apps / "classify", "m.bundle", "frame").stdout


@pytest.mark.install
def test_a_git_url_installs(run, npu, tmp_path):
    """Without optimization, which takes most of a build's time. The wheel above has it."""
    install_and_run_demo(run, npu, tmp_path, f"git+{ROOT.as_uri()}", "--config-settings=cmake.build-type=None")
