"""Compares placement=all with placement=host on random programs.

python -m differential.compare --count 5000
"""

import argparse
import collections
import functools
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import jax_qnn
from differential.program import Program
from support.meter import Meter

BENIGN_TOLERANCE = 2e-2  # of the largest magnitude, or of 1
HOSTILE_TOLERANCE = 5e-2  # of the largest magnitude, as verification promises
ROUNDING = 2.0**-10
FLOAT16 = np.finfo(np.float16)


def error(got, want, least_scale):
    """The largest difference over the largest magnitude; infinite if NaNs or infinities differ."""
    worst = 0.0
    for a, b in zip(got, want, strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        finite = np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True) or not np.isfinite(a[finite]).all():
            return np.inf
        difference = np.abs(a[finite] - b[finite]).max(initial=0)
        worst = max(worst, difference / np.abs(b[finite]).max(initial=least_scale))
    return worst


def jittered(rng, x):
    return x * np.float32(1 + ROUNDING * rng.uniform(-1, 1, x.shape))


def flushed(x):
    """An array that float16 can hold loses its tiny elements. One that is tiny as a whole should be rescaled."""
    size = jnp.abs(x)
    return jnp.where((size < float(FLOAT16.smallest_subnormal) / 2) & (size.max() >= FLOAT16.smallest_normal), 0, x)


def rounding_alone_explains(program, arguments, want, tolerance, least_scale):
    """Whether the host's own result moves as far when each step is rounded as float16 might."""
    for perturb in flushed, *(functools.partial(jittered, np.random.default_rng(i)) for i in range(4)):
        perturbed = jax_qnn.jit(functools.partial(program, perturb=perturb), placement="host")
        if error(perturbed(*arguments), want, least_scale) > tolerance:
            return True
    return False


def outcome_of(meter, program):
    """Benign programs run with verification off, which then cannot hide a fault of the lowering. Hostile ones get
    benign arguments first, so that the guards of a later call are tested too."""
    is_hostile = program.is_hostile
    calls = [program.benign_arguments(), program.hostile_arguments()][: 1 + is_hostile]
    tolerance, least_scale = (HOSTILE_TOLERANCE, 1e-37) if is_hostile else (BENIGN_TOLERANCE, 1.0)
    on_host = jax_qnn.jit(program.__call__, placement="host")
    on_npu = jax_qnn.jit(program.__call__, placement="all", tune="off", verify="first" if is_hostile else "off")
    with warnings.catch_warnings(), meter.watch() as seen:
        warnings.simplefilter("ignore", jax_qnn.QnnWarning)
        results = [jax.block_until_ready(on_npu(*arguments)) for arguments in calls]
        jax_qnn.sync()
    outcome = "right, with launches" if seen.launches else "right, on the host"
    for arguments, got in zip(calls, results, strict=True):
        want = on_host(*arguments)
        if (found := error(got, want, least_scale)) <= tolerance:
            continue
        assert is_hostile and rounding_alone_explains(program, arguments, want, tolerance, least_scale), (
            f"{found:.3g} off"
        )
        outcome = "too sensitive to judge"
    return outcome


def fuzz(meter, count, is_hostile, run_seed, announce=lambda replay: None):
    """Counts the outcomes. A wrong result's outcome is its own message."""
    outcomes = collections.Counter()

    @seed(run_seed)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def run(data):
        program = Program(lambda low, high: data.draw(st.integers(low, high)), is_hostile)
        replay = f"{' '.join(program.names)}: Program.replayed({program.choices}, {is_hostile})"
        announce(replay)
        try:
            outcomes[outcome_of(meter, program)] += 1
        except (AssertionError, jax.errors.JaxRuntimeError) as failure:
            outcomes[f"WRONG: {failure}: {replay}"] += 1

    run()
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=5000, help="half benign, half hostile")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print each program first, to find one that crashes")
    args = parser.parse_args()
    announce = (lambda replay: print(replay, file=sys.stderr, flush=True)) if args.verbose else lambda replay: None
    meter, is_wrong = Meter(), False
    for is_hostile in False, True:
        for text, count in fuzz(meter, args.count // 2, is_hostile, args.seed, announce).most_common():
            print(f"{'hostile' if is_hostile else 'benign'}: {count} {text}", flush=True)
            is_wrong |= text.startswith("WRONG")
    return is_wrong


if __name__ == "__main__":
    sys.exit(main())
