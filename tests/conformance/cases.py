"""Run harnesses in this process, and print one line of JSON before and after each."""

import contextlib
import hashlib
import json
import pickle
import re
import sys
import warnings
import zlib
from pathlib import Path

import jax
import numpy as np

import jax_qnn  # noqa: F401  (registers the platform)
from support.meter import Meter

from .compare import INVARIANTS, as_numpy, difference

# The groups whose results are sums, or come from a factorization.
SUMS = re.compile(
    "dot|conv_general|reduce_sum|reduce_window|reduce$|cum|scatter|fft|select_and_scatter|einsum|"
    "cholesky|qr|svd|eig|lu|solve|schur|hessenberg|tridiagonal|householder"
)


def select(pattern, one_in):
    """Return the harnesses whose names match, thinned by a hash of the name. Every group keeps at least one."""
    # Importing them starts the backends, so it waits until the meter is in place.
    from jax._src.internal_test_util.test_harnesses import all_harnesses

    groups, chosen = set(), []
    for harness in all_harnesses:
        is_drawn = harness.group_name not in groups or zlib.crc32(harness.fullname.encode()) % one_in == 0
        if is_drawn and re.search(pattern, harness.fullname):
            groups.add(harness.group_name)
            chosen.append(harness)
    return chosen


def jitted(harness):
    return jax.jit(lambda *inputs: harness.dyn_fun(*inputs))


def run_on(platform, function, args):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        result = function(*args)
    if any(leaf.devices() != {device} for leaf in jax.tree.leaves(result)):
        raise RuntimeError(f"the result is not on {device}")
    return as_numpy(result)


def cached_reference(function, args, cache):
    """The key is the program and its input, which most harnesses have in common between x64 off and on."""
    lowered = function.lower(*args)
    if not cache or "jax.const" in (text := lowered.as_text()):  # the text leaves out such a constant
        return run_on("cpu", function, args)
    key = hashlib.sha1((jax.__version__ + text).encode())
    for arg in as_numpy(args):
        key.update(arg.tobytes())
    file = Path(cache) / key.hexdigest()
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(run_on("cpu", function, args)))
    return pickle.loads(file.read_bytes())


def arguments_and_reference(harness, cache):
    """Return None if XLA:CPU cannot run the harness."""
    try:
        args = harness.dyn_args_maker(np.random.RandomState(zlib.crc32(harness.fullname.encode())))
        return args, cached_reference(jitted(harness), args, cache)
    except OSError:
        raise
    except Exception:
        return None


def judge(harness, cache, meter):
    reference = arguments_and_reference(harness, cache) if harness.filter("cpu") else None
    if not reference:
        return {"skipped": True}
    args, want = reference
    try:
        with meter.watch() if meter else contextlib.nullcontext() as seen:
            got = run_on("qnn", jitted(harness), args)
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"[:300]}
    if invariants := INVARIANTS.get(harness.group_name):
        got, want = invariants(got), invariants(want)
    on_npu = bool(seen and seen.launches)
    return {"failure": difference(got, want, sums=bool(SUMS.match(harness.group_name)), on_npu=on_npu), "npu": on_npu}


def main(pattern, one_in, start, cache, counts_launches):
    warnings.simplefilter("ignore")
    meter = Meter() if counts_launches else None
    harnesses = select(pattern, one_in)[start:]
    jax.config.update("jax_default_device", jax.devices("cpu")[0])
    print(json.dumps({"version": jax.__version__}), flush=True)
    for harness in harnesses:
        print(json.dumps({"starting": harness.fullname}), flush=True)
        print(json.dumps({"name": harness.fullname} | judge(harness, cache, meter)), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
