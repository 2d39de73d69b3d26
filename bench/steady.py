"""A call of a function that has been called before, with new inputs and the same weights."""

import dataclasses
import functools
import time
from collections.abc import Callable

import jax
import numpy as np

from bench.workloads import PyTree, Workload
from bench.workloads.compare import error
from tests.support.meter import Meter, Seen

WARM_UP_CALLS, TIMED_CALLS = 2, 3


@dataclasses.dataclass
class Call:
    seen: Seen
    cpu_seconds: float
    error: float
    same_top: bool


def put(tree: PyTree, platform: str) -> PyTree:
    return jax.block_until_ready(jax.device_put(tree, jax.devices(platform)[0]))


def bind(work: Workload, platform: str, closed_over: bool = False) -> Callable[..., PyTree]:
    """Return the jitted function of the inputs alone."""
    if closed_over:
        return jax.jit(functools.partial(work.fn, work.params))
    return functools.partial(jax.jit(work.fn), put(work.params, platform))


def _nudged(inputs: PyTree, step: int) -> PyTree:
    """Change every input a little, so that only the weights are the same from call to call."""

    def nudge(x: np.ndarray) -> np.ndarray:
        if x.dtype == np.float32:
            return x * np.float32(1 - 0.02 * step)
        return np.roll(x, step, axis=-1) if x.size > 1 else np.asarray(x - step, x.dtype)

    return jax.tree.map(nudge, inputs)


def _top(result: PyTree) -> int:
    return int(np.argmax(np.asarray(jax.tree.leaves(result)[0])))


def measure(meter: Meter, work: Workload, closed_over: bool) -> Call:
    """Times are the median of a few calls, and the error is their worst."""
    ours, reference = bind(work, "qnn", closed_over), bind(work, "cpu")
    same_top = _top(ours(*put(work.inputs, "qnn"))) == _top(reference(*put(work.inputs, "cpu")))
    calls, cpu_seconds, errors = [], [], []
    for step in range(1, WARM_UP_CALLS + TIMED_CALLS + 1):
        inputs = _nudged(work.inputs, step)
        our_inputs, cpu_inputs = put(inputs, "qnn"), put(inputs, "cpu")
        with meter.watch() as seen:
            got = jax.block_until_ready(ours(*our_inputs))
        calls.append(seen)
        start = time.perf_counter()
        want = jax.block_until_ready(reference(*cpu_inputs))
        cpu_seconds.append(time.perf_counter() - start)
        errors.append(error(got, want))
    median = sorted(calls[WARM_UP_CALLS:], key=lambda call: call.host_seconds)[TIMED_CALLS // 2]
    return Call(median, float(np.median(cpu_seconds[WARM_UP_CALLS:])), float(np.max(errors)), same_top)
