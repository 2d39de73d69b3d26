"""Fixtures for all tests. The CPU stays JAX's default backend, and serves as the reference."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import pytest

import jax_qnn  # noqa: F401  (registers the platform)
from support import flax_nnx

ROOT = Path(__file__).resolve().parent.parent


def pytest_configure():
    flax_nnx.allow_import()


@pytest.fixture(scope="session")
def qnn():
    return jax.devices("qnn")[0]


@pytest.fixture(scope="session")
def cpu():
    return jax.devices("cpu")[0]


@pytest.fixture
def start_python(tmp_path):
    """Starts `code` as a script in a new interpreter. Each keyword sets a variable, or with None removes it."""
    processes = []

    def start(code, **variables):
        script = tmp_path / f"script{len(processes)}.py"
        script.write_text(textwrap.dedent(code))
        merged = os.environ | {"PYTHONPATH": str(ROOT / "python")} | variables
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen([sys.executable, script], env=environment, cwd=tmp_path, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def run_python(start_python):
    """Runs `code` as `start_python` does, checks that it succeeds, and returns its `stdout` and `stderr`."""

    def run(code, **variables):
        process = start_python(code, **variables)
        stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == 0, stdout + stderr
        return subprocess.CompletedProcess(process.args, 0, stdout, stderr)

    return run
