"""Runs in aarch64 Python, on the installed wheel and Qualcomm's libraries, with no Snapdragon: `make test-qemu`."""

import os
import platform
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from platforms.common import check_float16_conversion, run_harnesses


def test_without_a_snapdragon_the_error_is_clear_and_the_cpu_works(capfd):
    """It comes first, since asking for placement=host starts the backend."""
    assert (platform.machine(), Path(jax_qnn.__file__).parents[1].name) == ("aarch64", "site-packages")
    with pytest.raises(RuntimeError, match=r"(?s)libQnnHtp\.so: QNN could not start.*needs a Snapdragon") as caught:
        jax.devices("qnn")
    total = jnp.arange(4.0).sum()
    assert (total.device.platform, total) == ("cpu", 6)
    assert tuple(capfd.readouterr()) == ("", "")
    print(caught.value)


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("JAX_QNN_PLACEMENT", "host")
    return jax_qnn.jit(jnp.negative, placement="host")(1.0).device


def test_float16_conversion(host):
    check_float16_conversion(host)


def test_a_matmul_large_enough_for_every_kernel(host):
    a, b = np.random.default_rng(0).standard_normal((2, 131, 131), np.float32)
    np.testing.assert_allclose(jax.jit(jnp.matmul)(*jax.device_put((a, b), host)), a @ b, atol=1e-4)


def test_a_sample_of_the_harnesses(host):
    assert run_harnesses(one_in=200)[0] > (0 if "ONLY" in os.environ else 100)
