"""The cost of a steady call of a tiny host-only function, beside XLA:CPU in the same run: python -m bench.dispatch"""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_qnn

CALLS, ROUNDS = 2000, 25


def _wait(f: Callable[..., Any], *args: Any) -> None:
    f(*args).block_until_ready()


def _read(f: Callable[..., Any], *args: Any) -> None:
    np.asarray(f(*args))


def _cases(device: Any, jit: Callable[..., Any]) -> dict[str, Callable[[], None]]:
    host = np.arange(8, dtype=np.float32)
    x = jax.device_put(host, device)
    add = jit(lambda x: x + 1)
    return {
        "x + 1": functools.partial(_wait, add, x),
        "x + 1, read by numpy": functools.partial(_read, add, x),
        "x + a numpy array": functools.partial(_wait, jit(jnp.add), x, host),
        "softmax": functools.partial(_wait, jit(jax.nn.softmax), x),
        "sum of 16 arguments": functools.partial(_wait, jit(lambda *xs: sum(xs)), *[x] * 16),
    }


def _microseconds(*calls: Callable[[], None]) -> list[float]:
    """The best round of each. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for i, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            best[i] = min(best[i], (time.perf_counter() - start) / CALLS * 1e6)
    return best


def main() -> None:
    cpu, qnn = jax.devices("cpu")[0], jax.devices("qnn")[0]
    columns = _cases(cpu, jax.jit), _cases(qnn, jax.jit), _cases(qnn, jax_qnn.jit)
    print(f"Microseconds a call, with JAX {jax.__version__}")
    print(f"{'':24}{'XLA:CPU':>10}{'jax.jit':>10}{'ratio':>7}{'jax_qnn.jit':>13}{'ratio':>7}")
    for name in columns[0]:
        xla, plain, ours = _microseconds(*(column[name] for column in columns))
        print(f"{name:24}{xla:10.1f}{plain:10.1f}{plain / xla:7.2f}{ours:13.1f}{ours / xla:7.2f}")


if __name__ == "__main__":
    main()
