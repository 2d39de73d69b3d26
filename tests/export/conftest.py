"""Exports functions, and runs them with jax-qnn-run."""

import itertools
import os
import subprocess

import jax
import numpy as np
import pytest

import jax_qnn
from jax_qnn import _native
from support.on_npu import assert_close, on_cpu

RUNNER = _native.PLUGIN_PATH.with_name("jax-qnn-run")


@pytest.fixture(scope="session")
def run():
    """Runs jax-qnn-run. Its simulator takes the binary's chip, unless `--soc` names one."""

    def run(*words):
        environment = {name: value for name, value in os.environ.items() if name != "JAX_QNN_SOC"}
        return subprocess.run([RUNNER, *words], capture_output=True, text=True, env=environment, timeout=1800)

    return run


@pytest.fixture
def run_exported(run, npu, tmp_path):
    """The outputs of one function of an exported binary, from one launch on `inputs`."""
    counter = itertools.count()

    def run_exported(path, function, *inputs):
        folder = tmp_path / f"run{next(counter)}"
        folder.mkdir()
        files = [folder / f"input{i}.npy" for i in range(len(inputs))]
        for file, array in zip(files, inputs, strict=True):
            np.save(file, array)
        with npu.watch() as seen:
            result = run(path, *files, "--function", function["name"], "--output", folder)
        assert (result.returncode, result.stderr, seen.launches) == (0, "", 1)
        return [np.load(folder / f"{output['name']}.npy") for output in function["outputs"]]

    return run_exported


@pytest.fixture
def check_export(run_exported, tmp_path):
    """Exports `f` on the first of `calls`, and holds the binary to the CPU on each. Returns the manifest's entry."""

    def check(f, *calls, tolerance=5e-3, **options):
        path = tmp_path / "model.bin"
        options = {"tune": "off", "frozen_argnums": ()} | options
        (function,) = jax_qnn.export(f, *calls[0], path=path, **options)["functions"]
        for args in calls:
            got = run_exported(path, function, *jax.tree.leaves(args))
            assert_close(got, jax.tree.leaves(on_cpu(f, *args)), tolerance)
        return function

    return check
