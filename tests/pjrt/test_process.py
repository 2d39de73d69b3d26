"""We live in other people's processes: threads, fork, Ctrl+C, exit, and memory that stays flat."""

import concurrent.futures
import gc
import signal
import textwrap
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn

ENDLESS = """
import jax, jax_qnn, numpy as np
endless = jax_qnn.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, lambda x: x * 1 + 0, x))(np.int32(1))
"""


def test_dispatch_returns_before_the_work_is_done_and_exit_cancels_it(run_python):
    result = run_python(ENDLESS + "later = [endless + i for i in range(5)]; print(later[-1].is_ready())")
    assert (result.stdout, result.stderr) == ("False\n", "")


@pytest.mark.parametrize("wait", ["endless.block_until_ready()", "np.asarray(endless)", "jax_qnn.sync()"])
def test_ctrl_c_interrupts_a_wait_for_an_endless_loop(start_python, wait):
    announce = "import threading; threading.Timer(0.3, print, ['waiting'], {'flush': True}).start()\n"
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start_python(restore + ENDLESS + announce + wait)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=60)
    assert stderr.rstrip().endswith("KeyboardInterrupt")
    assert process.returncode == -signal.SIGINT


def test_ctrl_c_ends_the_loops_and_waits_of_a_function_with_a_callback(start_python):
    code = """
        import signal, jax, jax_qnn
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def f(x):
            x = jax.experimental.io_callback(lambda x: print("running", flush=True) or x, x, x)
            return jax.lax.while_loop(lambda x: x > 0, abs, x)

        def wait_for_an_argument():
            endless = jax_qnn.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, abs, x))(1)
            compiled = jax.jit(f).lower(endless).compile()
            print("running", flush=True)
            compiled(endless)

        for attempt in lambda: jax_qnn.jit(f)(1), lambda: jax_qnn.profile(f, 1), wait_for_an_argument:
            try:
                attempt()
            except KeyboardInterrupt:
                print("interrupted", flush=True)
        print(jax_qnn.jit(f)(0))
    """
    process = start_python(code)
    watchdog = threading.Timer(60, process.kill)
    watchdog.start()
    try:
        for attempt in "a call", "a profile", "a wait":
            assert process.stdout.readline() == "running\n", attempt
            time.sleep(0.3)  # to be out of Python
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "interrupted\n", attempt
        assert (process.stdout.read(), process.stderr.read()) == ("running\n0\n", "")
    finally:
        watchdog.cancel()


def test_a_forked_child_gets_errors_and_a_spawned_one_works(run_python):
    code = """
        import multiprocessing, os, signal, warnings
        import jax, jax_qnn, numpy as np

        def double(x):
            return int(jax_qnn.jit(lambda x: x * 2)(x))

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(double, [21]), flush=True)
            ENDLESS
            warnings.simplefilter("ignore")
            if os.fork() == 0:
                signal.alarm(60)
                for use in (lambda: double(1), endless.block_until_ready, lambda: np.asarray(endless), jax_qnn.sync):
                    try:
                        use()
                    except RuntimeError as error:
                        print("after fork()" in str(error), flush=True)
                os._exit(0)
            os.wait()
    """
    script = textwrap.dedent(code).replace("ENDLESS", ENDLESS.strip().splitlines()[-1])
    assert run_python(script).stdout.split() == ["42", "True", "True", "True", "True"]


def test_eight_threads_compile_and_call_at_once(qnn):
    shared = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, v: v * 2, x), donate_argnums=0)

    def work(thread):
        own = jax.jit(lambda x: x + thread)
        size = 4 if thread % 2 else 1 << 18
        return [int(own(shared(jax.device_put(np.full(size, i), qnn))).max()) for i in range(20)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[8 * i + thread for i in range(20)] for thread in range(8)]


def test_calls_and_executables_give_back_their_memory(qnn):
    def bytes_in_use():
        jax_qnn.sync()
        jax.clear_caches()
        gc.collect()
        return qnn.memory_stats()["bytes_in_use"]

    before = bytes_in_use()
    for size in (10, 1 << 18):
        table = np.arange(size, dtype=np.float32)
        f = jax_qnn.jit(lambda x, table=table: jnp.sin(x) + table)
        np.asarray(f(f(table)))
    del f
    assert bytes_in_use() <= before


@pytest.mark.slow
def test_resident_memory_is_flat_over_many_jits_and_calls(run_python):
    code = """
        import gc, os, jax, jax_qnn, numpy as np

        def usage():
            jax_qnn.sync(), jax.clear_caches(), gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages, len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

        def work(jits, rounds, calls):
            x = jax.device_put(np.ones(8, np.float32), jax.devices("qnn")[0])
            for i in range(jits):
                jax.jit(lambda x: x * i + 1)(x)
            for i in range(rounds):
                weights = np.full((1024, 3072), i, np.float32)
                jax_qnn.jit(lambda x: x @ weights, placement="host")(np.ones(1024, np.float32)).block_until_ready()
                jax.clear_caches()
            inline, queued = jax.jit(lambda x: x + 1), jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, v: v + 1, x))
            for i in range(calls // 2):
                x = queued(inline(x.block_until_ready()))

        work(20, 3, 100)
        print(*usage())
        work(2000, 200, 100_000)
        print(*usage())
    """
    start, end = ([int(word) for word in line.split()] for line in run_python(code).stdout.splitlines())
    print("pages, descriptors, threads:", start, end)
    assert end[0] <= 1.1 * start[0]
    assert end[1:] == start[1:]
