"""Whether memory, descriptors and threads stay flat in a long-running process: python -m bench.long_running SCENARIO

The start is taken after a short run of the same scenario, which loads the libraries and starts the thread pools.
Each of the simulator's threads keeps about 5 MiB from its first launch, and they take turns, so a scenario that
launches starts after 16 launches. `--first 1` shows that step.
"""

import argparse
import contextlib
import dataclasses
import functools
import gc
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import jax_qnn
from tests.support.meter import Meter

DISTINCT_WEIGHTS = 4  # later rounds find their graph in the disk cache, which keeps the run short
CALLS_A_LAUNCH = 20


def jits(count: int, keeps: bool = False) -> None:
    """Distinct functions, which are either dropped after their call or all kept until the end."""
    x = jax.device_put(np.ones(8, np.float32), jax.devices("qnn")[0])
    kept = []
    for i in range(count):
        f = jax.jit(lambda x, i=i: x * i + 1)
        assert np.asarray(f(x))[0] == i + 1
        if keeps:
            kept.append(f)


def weights(count: int) -> None:
    """Rounds of compile, run and delete, with 12 MiB of frozen weights on the NPU."""
    for i in range(count):
        scale = 1 + i % DISTINCT_WEIGHTS
        w = np.full((1024, 3072), scale / 1024, np.float32)
        f = jax_qnn.jit(lambda w, x: x @ w, frozen_argnums=0, placement="all", tune="off")
        np.testing.assert_allclose(f(w, np.ones((1, 1024), np.float32)), scale, rtol=0.01)


def calls(count: int) -> None:
    """Calls that run on the caller's thread, on the queue, and now and then on the NPU."""
    inline = jax_qnn.jit(lambda x: x + 1)
    queued = jax_qnn.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, v: v - 0.5, x))
    on_npu = jax_qnn.jit(jnp.abs, placement="all")
    x: Any = np.ones(8, np.float32)
    for i in range(count):
        x = (queued if i % 2 else inline)(x).block_until_ready()
        if i % CALLS_A_LAUNCH == 1:
            x = on_npu(x)
    np.testing.assert_allclose(x, 1, rtol=0.01)


# Each has the count of its first run, and of the measured one.
SCENARIOS: dict[str, tuple[Callable[[int], None], int, int]] = {
    "jits": (jits, 2, 2000),
    "kept-jits": (functools.partial(jits, keeps=True), 2, 2000),
    "weights": (weights, 16, 200),
    "calls": (calls, 16 * CALLS_A_LAUNCH, 100_000),
}


@dataclasses.dataclass
class Usage:
    resident_mib: float
    array_bytes: int
    descriptors: int
    threads: int


def settled_usage() -> Usage:
    """Once JAX has let go of its executables, and the compiler's idle workers have ended."""
    jax_qnn.sync()
    jax.clear_caches()
    gc.collect()
    process = psutil.Process()
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.children():
            time.sleep(0.1)
    time.sleep(2)
    array_bytes = jax.devices("qnn")[0].memory_stats()["bytes_in_use"]
    return Usage(process.memory_info().rss / 2**20, array_bytes, process.num_fds(), process.num_threads())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("--count", type=int, help="instead of the scenario's own")
    parser.add_argument("--first", type=int, help="the count of the run before the start")
    arguments = parser.parse_args()
    run, first_count, count = SCENARIOS[arguments.scenario]
    count = arguments.count or count
    meter = Meter()
    run(arguments.first or first_count)
    start = settled_usage()
    with meter.watch() as seen:
        run(count)
    end = settled_usage()
    print(f"{count:,} {arguments.scenario}, with {seen.loads:,} graphs loaded and {seen.launches:,} launches")
    for name, before in dataclasses.asdict(start).items():
        print(f"{name:14}{before:8.0f} ->{getattr(end, name):8.0f}")
    print(f"resident memory changed by {end.resident_mib / start.resident_mib - 1:+.1%}")


if __name__ == "__main__":
    main()
