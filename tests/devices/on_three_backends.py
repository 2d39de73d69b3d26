"""One process with the simulator, the real QnnCpu, and adreno.c for the GPU: `make test-backends`."""

import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from bench.workloads import LAYERS, WORKLOADS
from bench.workloads.compare import error
from devices.snapdragon import build, wheel_folder
from support.on_npu import normal, on_cpu

pytestmark = pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")

FLOAT32_TOLERANCE = 2e-5


@pytest.fixture(scope="module", autouse=True)
def libraries():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("libQnnHtp.so", "libQnnCpu.so"):
            Path(folder, name).symlink_to(wheel_folder() / name)
        build("adreno.c", Path(folder, "libQnnGpu.so"))
        os.environ.update(
            JAX_QNN_LIBRARY_DIR=folder, JAX_QNN_CACHE_DIR="off", STAND_IN_CPU=str(wheel_folder() / "libQnnCpu.so")
        )
        yield


def distance_on(backend, f, *args):
    """Strict placement fails unless QNN runs every op, and with no verification its result is what comes back."""
    got = jax_qnn.jit(f, backend=backend, placement="strict", verify="off", tune="off")(*args)
    return error(got, on_cpu(f, *args))


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("name", [*LAYERS, "resnet18"])
def test_a_workload(name, backend):
    work = WORKLOADS[name]()
    distance = distance_on(backend, work.fn, work.params, *work.inputs)
    print(f"{name}, backend={backend}: {distance:.1e} from XLA:CPU")
    assert distance < FLOAT32_TOLERANCE


def test_one_function_on_all_three():
    def f(x):
        return jax.nn.softmax(x @ x.T)

    htp, gpu, cpu = (distance_on(backend, f, normal(0, 16, 16) / 4) for backend in ("htp", "gpu", "cpu"))
    assert max(gpu, cpu) < FLOAT32_TOLERANCE < htp < 5e-3


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.ceil(3 * x),
        lambda x: jnp.sqrt(x * x + 1).sum((0, 2)),
        lambda x: jnp.einsum("abkm,abkn->abmn", jnp.tanh(x), jnp.sin(x)),
        lambda x: jnp.where(jnp.concatenate([x > 0, x > 1]).T, 1.0, 2.0),
    ],
)
def test_forms_that_the_gpu_lacks_are_rewritten(f):
    assert distance_on("gpu", f, normal(0, 2, 3, 4, 5)) < FLOAT32_TOLERANCE


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_what_qnncpu_does_to_nan_and_inf_does_not_reach_the_user(backend):
    x = np.array([[np.nan, 1], [np.inf, 2]], np.float32)
    with pytest.warns(jax_qnn.QnnWarning, match="NaN"):
        got = np.asarray(jax_qnn.jit(lambda x: jax.nn.relu(x + 0.5), backend=backend, placement="all")(x))
        jax_qnn.sync()
    np.testing.assert_array_equal(got, x + 0.5)
