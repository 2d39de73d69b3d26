"""What the tests under Wine and QEMU share."""

import contextlib
import os
import re
import types
import warnings

import jax
import numpy as np

import jax_qnn
from conformance.cases import arguments_and_reference, judge, select
from conformance.run import KNOWN


def _judge(harness, may_use_npu):
    """There is no meter here, so the plugin's report says whether the NPU's tolerance applies."""
    graphs = 0
    if may_use_npu and harness.filter("cpu") and (reference := arguments_and_reference(harness, None)):
        graphs = jax_qnn.explain(lambda *inputs: harness.dyn_fun(*inputs), *reference[0]).graphs
    seen = contextlib.nullcontext(types.SimpleNamespace(launches=graphs))
    return judge(harness, None, types.SimpleNamespace(watch=lambda: seen))


def run_harnesses(one_in, may_use_npu=False):
    """Returns how many of a fixed sample match XLA:CPU, and how many of those used the NPU.

    In the environment, ONE_IN sets its density, and ONLY is a regular expression for its names.
    """
    passed, on_npu, failures = 0, 0, {}
    # Their module turns JAX's settings into flags when it is imported, and a default device cannot be one.
    harnesses = select(os.environ.get("ONLY", ""), int(os.environ.get("ONE_IN", one_in)))
    with warnings.catch_warnings(), jax.default_device(jax.devices("cpu")[0]):
        warnings.simplefilter("ignore")
        for harness in harnesses:
            outcome = _judge(harness, may_use_npu)
            if outcome.get("skipped"):
                continue
            if not outcome["failure"]:
                passed, on_npu = passed + 1, on_npu + outcome["npu"]
            elif not any(re.match(known["names"], harness.fullname) for known in KNOWN):
                failures[harness.fullname] = outcome["failure"]
    print(f"{passed} harnesses match XLA:CPU, {on_npu} of them on the NPU, and {len(failures)} do not")
    assert not failures, "\n".join(f"{name}: {failure}" for name, failure in failures.items())
    return passed, on_npu


def check_float16_conversion(device):
    """Every float16, and floats on and around each tie, in lengths that leave the vector loops a remainder."""
    halves = np.arange(1, 1 << 16, dtype=np.uint16).view(np.float16)
    wide = jax.jit(lambda x: x.astype(np.float32))(jax.device_put(halves, device))
    np.testing.assert_array_equal(wide, halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    floats = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520, np.nan]], dtype="f")
    floats = floats[~(np.abs(floats) < 1e-37)]
    with np.errstate(over="ignore"):
        want = floats.astype(np.float16)
    np.testing.assert_array_equal(jax.jit(lambda x: x.astype(np.float16))(jax.device_put(floats, device)), want)
