"""A slow first call says so on a terminal, and nowhere else."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import time, jax, jax_qnn, numpy as np

@jax_qnn.jit(tune="off")
def slow(x, w):
    jax.debug.callback(lambda: time.sleep(2.5))
    return x @ w

slow(np.ones((72, 256), "f4"), np.ones((256, 256), "f4")).block_until_ready()
"""


@pytest.mark.skipif(os.name != "posix", reason="it needs a pseudo-terminal")
def test_a_terminal_gets_a_line_that_is_wiped_again(npu):
    reader, terminal = os.openpty()
    subprocess.run([sys.executable, "-c", PROGRAM], stderr=terminal, check=True, timeout=120)
    shown = os.read(reader, 1 << 16).decode()
    os.close(terminal)
    os.close(reader)
    assert "Compiling and checking jit_slow (2 s)" in shown
    assert shown.endswith(" \r") and "\n" not in shown


def test_a_pipe_gets_nothing(npu, run_python):
    assert run_python(PROGRAM).stderr == ""
