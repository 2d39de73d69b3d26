"""Seconds from Ctrl+C to KeyboardInterrupt, and to the end of the process: python -m bench.interrupt"""

import signal
import subprocess
import sys
import time

START = """
import signal, jax, jax_qnn, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
weights = [np.full((size, size + 8), 0.001, np.float32) for size in range(512, 1000, 8)]
def model(x):
    for w in weights:
        x = jax.numpy.tanh(x @ w)
    return x
x = np.ones((256, 512), np.float32)
result = {work}
try:
    print(flush=True)
    result.block_until_ready()
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""
WORK = {
    "a search": "jax_qnn.jit(model, tune='full', cache_dir='off')(x)",
    "a compile": "jax_qnn.jit(model, tune='off', cache_dir='off')(x)",
    "an endless loop": "jax_qnn.jit(lambda x: jax.lax.while_loop(lambda x: x > 0, abs, x))(1)",
}
SECONDS_OF_WORK = 3


def main() -> None:
    print(f"{'during':18}{'raised':>8}{'ended':>8}")
    for name, work in WORK.items():
        with subprocess.Popen([sys.executable, "-c", START.format(work=work)], stdout=subprocess.PIPE) as child:
            assert child.stdout and child.stdout.readline()
            time.sleep(SECONDS_OF_WORK)
            start = time.perf_counter()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == b"interrupted\n"
            raised = time.perf_counter() - start
            assert child.wait() == 0
        print(f"{name:18}{raised:8.2f}{time.perf_counter() - start:8.2f}", flush=True)


if __name__ == "__main__":
    main()
