"""As test_process.py, with Qualcomm's compiler and the NPU at work: Ctrl+C, exit, faults, threads and memory."""

import concurrent.futures
import contextlib
import gc
import os
import signal
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from support.meter import FAULTS
from support.on_npu import assert_close, call, normal, weights

pytestmark = pytest.mark.usefixtures("npu")

X, W = normal(0, 2, 8), weights(1, 8, 8)

# Layers of many shapes, so that the search has many questions.
MODEL = """
import signal, sys, time, jax, jax_qnn, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
sizes = range(64, 112, 8)
weights = [np.full(shape, 0.01, np.float32) for shape in zip(sizes, sizes[1:])]
def model(x):
    for w in weights:
        x = jax.numpy.tanh(x @ w)
    return x
x = np.ones((64, 64), np.float32)
"""


def wait_for_worker(process):
    """The first child of any of its threads that is Qualcomm's compiler."""
    while True:
        assert process.poll() is None, process.communicate()
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
                for child in children.read_text().split():
                    if Path(f"/proc/{child}/comm").read_text() == "jax-qnn-worker\n":
                        return int(child)
        time.sleep(0.05)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] not in "ZX"
    return False


@pytest.mark.parametrize(
    "wait",
    [
        "jax_qnn.jit(model, placement='all', tune='full')(x).block_until_ready()",
        "jax_qnn.explain(model, x, placement='all', tune='off')",
        "jax_qnn.jit(lambda x: jax.debug.print('{}', model(x)), placement='all', tune='off')(x)",
    ],
    ids=["search", "compile", "callback"],
)
def test_ctrl_c_interrupts_qualcomm_s_compiler(start_python, wait):
    process = start_python(MODEL + wait, JAX_QNN_CACHE_DIR="off")
    worker = wait_for_worker(process)
    os.kill(worker, signal.SIGSTOP)  # a compile that never ends, so the test needs no clock
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=60)
    assert stderr.rstrip().endswith("KeyboardInterrupt")
    assert process.returncode == -signal.SIGINT
    assert not is_running(worker)


LARGE_MODEL = """
import os, signal, threading, time, jax, jax_qnn, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
large = jax_qnn.jit(lambda w, x: x @ w, frozen_argnums=0, donate_argnums=1, tune="off", verify="off")
w, x = jax.device_put((np.eye(4096, dtype=np.float32), np.ones((1, 4096), np.float32)), jax.devices("qnn")[0])
"""


def test_other_functions_run_while_a_large_model_compiles(start_python, tmp_path):
    code = """
threading.Thread(target=large, args=(w, x)).start()
while not os.path.exists("stuck"): time.sleep(0.05)
queued = jax_qnn.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: 2 * x, x))
print(queued(1.0), flush=True)
"""
    process = start_python(LARGE_MODEL + code, JAX_QNN_CACHE_DIR="off")
    worker = wait_for_worker(process)
    os.kill(worker, signal.SIGSTOP)
    (tmp_path / "stuck").touch()
    assert process.stdout.readline() == "8.0\n"
    os.kill(worker, signal.SIGKILL)


def test_ctrl_c_ends_the_compile_of_a_large_model_and_donates_nothing(start_python):
    code = "try: large(w, x)\nexcept KeyboardInterrupt: print(x.is_deleted(), large(w, x).sum())"
    process = start_python(LARGE_MODEL + code, JAX_QNN_CACHE_DIR="off")
    os.kill(wait_for_worker(process), signal.SIGSTOP)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120) == ("False 4096.0\n", "")


def test_exit_during_a_search_ends_it_and_its_worker(start_python):
    code = MODEL + "signal.signal(signal.SIGTERM, lambda *_: sys.exit())\n"
    code += "y = jax_qnn.jit(model, placement='all', tune='full')(x)\nwhile True: time.sleep(0.1)"
    process = start_python(code, JAX_QNN_CACHE_DIR="off")
    worker = wait_for_worker(process)
    process.terminate()
    assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)
    deadline = time.monotonic() + 5  # between two compiles, it is the kernel that kills the worker, a moment later
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(worker)


def test_exit_with_one_launch_running_and_more_queued(run_python):
    code = """
        import time, jax, jax_qnn, numpy as np
        f = jax_qnn.jit(lambda x: jax.numpy.abs(x @ x), placement="strict", tune="off", verify="off")
        x = f(np.eye(64, dtype=np.float32)).block_until_ready()
        loop = lambda x: jax.lax.while_loop(lambda x: x[0, 0] < np.inf, lambda x: jax.numpy.tanh(x @ x + 1), x)
        endless = jax_qnn.jit(loop, placement="all", tune="off", verify="off")
        print(jax_qnn.explain(endless, x).graphs > 0)
        later = [endless(x), *(f(x) for _ in range(20))]
        time.sleep(0.2)
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.parametrize(
    "fault", [pytest.param(f, marks=pytest.mark.slow if f in ("hang compile", "bloat compile") else ()) for f in FAULTS]
)
def test_a_fault_of_qnn_gives_the_host_s_answer_and_says_so(npu, fault):
    w = W + FAULTS.index(fault) / 64  # a graph that the cache does not have
    f = jax_qnn.jit(lambda x: x @ w, placement="all", tune="off")
    with npu.fault(fault):
        got, _, warned = call(npu, f, X)
    assert_close(got, X @ w, tolerance=1e-6)
    assert warned or [op.reason for op in jax_qnn.explain(f, X).host_ops if op.op == "dot_general"]


@pytest.mark.slow
def test_a_compiler_that_takes_all_memory_is_stopped(npu):
    f = jax_qnn.jit(lambda x: x @ (W + 0.3), placement="strict", tune="off")
    with npu.fault("bloat compile"), pytest.raises(jax.errors.JaxRuntimeError, match=r"more than 2\.0 GB of memory"):
        f(X).block_until_ready()


def test_killing_the_compiler_costs_no_answer(start_python):
    code = MODEL + "weights = weights[:2]\nprint(jax_qnn.jit(model, placement='all', tune='off')(x)[0, 0])"
    process = start_python(code, JAX_QNN_CACHE_DIR="off")
    worker = wait_for_worker(process)
    while "libQnnHtp" not in Path(f"/proc/{worker}/maps").read_text():  # until it has its job
        time.sleep(0.002)
    os.kill(worker, signal.SIGKILL)
    stdout, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    assert float(stdout) == pytest.approx(np.tanh(0.72 * np.tanh(0.64)), rel=5e-3)


def test_eight_threads_compile_and_launch_at_once(npu):
    shared = jax_qnn.jit(lambda x: jnp.abs(x @ W), placement="strict", tune="off")

    def work(thread):
        own = jax_qnn.jit(lambda x: x @ (W * (1 + thread % 4)), placement="strict", tune="off")
        for i in range(3):
            x = normal(3 * thread + i, 2, 8)
            assert_close(own(shared(x)), np.abs(x @ W) @ W * (1 + thread % 4))

    with npu.watch() as seen, concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert seen.launches == 8 * 3 * 2


def test_frozen_weights_are_released_with_their_executable(npu, qnn):
    def bytes_in_use():
        jax_qnn.sync()
        gc.collect()
        return qnn.memory_stats()["bytes_in_use"]

    before = bytes_in_use()
    f = jax_qnn.jit(lambda x, w: x @ w, frozen_argnums=1, placement="strict", tune="off")
    w = weights(2, 8, 1024)
    assert call(npu, f, X, w)[1].launches == 1
    assert bytes_in_use() >= before + w.nbytes
    del f
    assert bytes_in_use() <= before
