"""The host executor beside XLA:CPU, in one run: python -m bench.host [speed] [programs] [first] [scan] [memory]"""

import argparse
import functools
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_qnn  # noqa: F401  (registers the platform)
from bench.host_programs import PROGRAMS
from bench.steady import bind, put
from bench.workloads import LAYERS, MODELS, Workload

PLATFORMS = ("cpu", "qnn")
ROUNDS, ROUND_SECONDS = 7, 0.05
Row = tuple[str, float, float]  # a name, XLA:CPU's figure and ours


def _best_seconds(calls: list[Callable[[], Any]]) -> list[float]:
    """The quickest call of each. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(ROUNDS):
        for i, call in enumerate(calls):
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                jax.block_until_ready(call())
                best[i] = min(best[i], time.perf_counter() - start)
    return best


def _steady_seconds(work: Workload) -> list[float]:
    return _best_seconds([functools.partial(bind(work, name), *put(work.inputs, name)) for name in PLATFORMS])


def speed(workloads: dict[str, Callable[[], Workload]]) -> Iterable[Row]:
    for name, make in workloads.items():
        xla, ours = _steady_seconds(make())
        yield name, xla * 1e3, ours * 1e3


def first_call() -> Iterable[Row]:
    """Tracing and lowering, which JAX does alike for both, are included. A new constant defeats every cache."""
    functions: dict[str, Callable[..., Any]] = {
        "x * c + 1": lambda c, x: x * c + 1,
        "softmax": lambda c, x: jax.nn.softmax(x * c),
        "dense and tanh": lambda c, x: jnp.tanh(x @ x + c),
        "sort": lambda c, x: jnp.sort(x + c),
        "scan": lambda c, x: jax.lax.scan(lambda h, row: (h * c + row, h), x[0], x),
    }
    for name, f in functions.items():
        seconds: dict[str, list[float]] = {platform: [] for platform in PLATFORMS}
        for constant in range(2, 17):
            for platform in PLATFORMS:
                x = put(np.ones((16, 16), np.float32), platform)
                start = time.perf_counter()
                jax.block_until_ready(jax.jit(functools.partial(f, constant))(x))
                seconds[platform].append(time.perf_counter() - start)
        yield name, statistics.median(seconds["cpu"]) * 1e3, statistics.median(seconds["qnn"]) * 1e3


def scan_steps() -> Iterable[Row]:
    def recur(w: jax.Array, xs: jax.Array) -> Any:
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), xs[0], xs)

    for steps in (100, 1000, 10000):
        work = Workload(recur, np.eye(64, dtype=np.float32), (np.ones((steps, 64), np.float32),))
        xla, ours = _steady_seconds(work)
        yield f"{steps} steps", xla / steps * 1e6, ours / steps * 1e6


def _peak_megabytes(path: str, platform: str) -> None:
    """Runs in a process of its own. The peak counts from when the weights are on the device."""
    work = pickle.loads(Path(path).read_bytes())
    f, inputs = bind(work, platform), put(work.inputs, platform)
    del work
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    for _ in range(5):
        jax.block_until_ready(f(*inputs))
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(int(kilobytes) / 1024)


def memory(workloads: dict[str, Callable[[], Workload]]) -> Iterable[Row]:
    script = "import sys, bench.host; bench.host._peak_megabytes(*sys.argv[1:])"
    for name, make in workloads.items():
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(pickle.dumps(make()))
            xla, ours = (subprocess.check_output([sys.executable, "-c", script, file.name, p]) for p in PLATFORMS)
        yield name, float(xla), float(ours)


def _print_table(title: str, rows: Iterable[Row]) -> None:
    print(f"\n{title:36}{'XLA:CPU':>10}{'qnn':>10}{'ratio':>8}")
    ratios = []
    for name, xla, ours in rows:
        ratios.append(ours / xla)
        print(f"{name:36}{xla:10.2f}{ours:10.2f}{ratios[-1]:8.2f}", flush=True)
    if ratios:
        print(f"{'geometric mean':56}{statistics.geometric_mean(ratios):8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="all of them by default")
    parser.add_argument("-k", dest="pattern", default="", help="only the workloads and programs that match")
    options = parser.parse_args()
    os.environ["JAX_QNN_PLACEMENT"] = "host"
    workloads, programs = (
        {name: make for name, make in table.items() if re.search(options.pattern, name)}
        for table in (LAYERS | MODELS, PROGRAMS)
    )
    tables = {
        "speed": ("Workloads, ms a call", speed(workloads)),
        "programs": ("Other programs, ms a call", speed(programs)),
        "first": ("First call of a new function, ms", first_call()),
        "scan": ("A scan, microseconds a step", scan_steps()),
        "memory": ("Peak resident memory, MB", memory(workloads)),
    }
    if unknown := set(options.tables) - set(tables):
        parser.error(f"no table named {', '.join(unknown)}; there are {', '.join(tables)}")
    print(f"JAX {jax.__version__}, {os.cpu_count()} processors")
    for name in options.tables or tables:
        _print_table(*tables[name])


if __name__ == "__main__":
    main()
