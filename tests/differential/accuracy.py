"""Looks for silently wrong results: random programs under the default placement and verification, each called several
times on data of other sizes, and judged by tpu.py. Some are tuned, some get random answers to the tuner's questions,
and some are quantized or exported.
"""

import argparse
import collections
import faulthandler
import functools
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jax_qnn
from differential.stages import ROWS, WIDTH, Arithmetic, draw_stages, run_stages
from differential.tpu import OFF_ON_A_TPU_TOO, PROMISED, as_tpu, errors_of, verdict
from jax_qnn import _native
from support.meter import Meter
from support.on_npu import call, normal, on_cpu

# How often each is drawn. Tuning costs ten compiles, and only picks among the answers that are drawn at random too.
MODES = {"tuned": 2, "random answers": 24, "first guesses": 8, "quantized": 3, "exported": 3}

DATA = {
    "normal": lambda x: x,
    "ones": np.ones_like,
    "zeros": np.zeros_like,
    "a little larger": lambda x: 3.5 * x,
    "larger": lambda x: 30 * x,
    "smaller": lambda x: x / 1000,
    "quiet rows": lambda x: x * np.where(np.arange(ROWS) % 2, 0.01, 1).astype(np.float32)[:, None],
    "pixels": lambda x: np.clip(128 + 60 * x, 0, 255).round(),
}


def judge_calls(meter, f, stages, calls, options):
    jitted, launches, warned, limit = jax_qnn.jit(f, **options), 0, False, None
    for name, x in calls:
        got, seen, said = call(meter, jitted, x)
        launches, warned = launches + seen.launches, warned or bool(said)
        limit = verdict(got, stages, x) or limit
        if limit and limit.startswith("WRONG"):
            return f"{limit}, on {name} data"
    if limit or warned:
        return limit or "right, after a warning"
    return "right, on the NPU" if launches else "right, on the host"


def judge_quantized(meter, f, stages, seed, options):
    """Quantizing asks for more rounding than a TPU's, so the yardstick is how far that has moved the result."""
    x = normal(seed, ROWS, WIDTH)
    scheme = ("w8a8", "w8a16", "w8", "w4")[seed % 4]
    g = jax_qnn.quantize(f, [x], scheme, progress=False)
    got, seen, said = call(meter, jax_qnn.jit(g, **options), x)
    want = on_cpu(g, x)
    with np.errstate(all="ignore"):  # by a quantile, since one element at a pole would outweigh the rest
        off, by_rounding, size = (
            np.quantile(errors_of(y, want), 0.9, method="lower") for y in (got, on_cpu(f, x), 0 * want)
        )
        on_tpu = np.quantile(errors_of(run_stages(stages, as_tpu(1), x), on_cpu(f, x)), 0.9, method="lower")
    if off > max(PROMISED * size, 3 * by_rounding, on_tpu):
        return f"WRONG: {off:.3g} off beside {size:.3g}, in {scheme}"
    return "right, after a warning" if said else "right, on the NPU" if seen.launches else "right, on the host"


def judge_export(f, stages, calls, options):
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        folder = Path(name)
        try:
            (function,) = jax_qnn.export(f, calls[0][1], path=folder / "model.bin", **options)["functions"]
        except ValueError:
            return "refused"
        jax_qnn.sync()
        if any(each.category is jax_qnn.QnnWarning for each in said):
            return "warned of"
        limit = None
        for kind, x in calls[:2]:
            np.save(folder / "x.npy", x)
            command = [_native.PLUGIN_PATH.with_name("jax-qnn-run"), "model.bin", "x.npy", "--output", "."]
            ran = subprocess.run(command, cwd=folder, capture_output=True)
            if ran.returncode not in (0, 1):
                return f"WRONG: jax-qnn-run ended with {ran.returncode}"
            if ran.stderr:
                return "refused when it ran" if ran.returncode else "warned of when it ran"
            got = np.load(folder / f"{function['outputs'][0]['name']}.npy")
            limit = verdict(got, stages, x) or limit
            if limit and limit.startswith("WRONG"):
                return f"{limit}, on {kind} data"
    return limit or "right, on the NPU"


def outcome_of(meter, seed):
    """The mode, the outcome, and what is needed to understand a wrong one."""
    rng = random.Random(seed)
    stages, (mode,) = draw_stages(rng), rng.choices(list(MODES), list(MODES.values()))
    names = [rng.choice(["normal", "normal", "ones", "zeros"]), *rng.choices(list(DATA), k=2)]
    calls = [(name, DATA[name](normal(seed + i, ROWS, WIDTH))) for i, name in enumerate(names)]
    f = functools.partial(run_stages, stages, Arithmetic(jnp, jnp.matmul))
    options = {"tuned": {}, "first guesses": {"tune": "off"}}.get(mode, {"schedule_seed": str(seed)})
    if mode == "quantized":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jax_qnn.QnnWarning)  # of what quantizing costs
            outcome = judge_quantized(meter, f, stages, seed, options)
    elif mode == "exported":
        outcome = judge_export(f, stages, [("normal", normal(seed, ROWS, WIDTH)), *calls[1:]], options)
    else:
        outcome = judge_calls(meter, f, stages, calls, options)
    return mode, outcome, f"{names} {[(stage.name, *stage.settings.values()) for stage in stages]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--verbose", action="store_true", help="print each seed first, to find one that crashes")
    args = parser.parse_args()
    faulthandler.enable()
    meter, outcomes = Meter(), collections.Counter()
    for seed in range(args.first, args.first + args.count):
        if args.verbose:
            print(seed, file=sys.stderr, flush=True)
        mode, outcome, program = outcome_of(meter, seed)
        if outcome.startswith(("WRONG", OFF_ON_A_TPU_TOO)):
            print(f"{seed}: {mode}: {outcome}: {program}", flush=True)
        outcomes[mode, "WRONG" if outcome.startswith("WRONG") else outcome] += 1
        if seed % 100 == 0:
            jax.clear_caches()
    for (mode, outcome), count in sorted(outcomes.items()):
        print(f"{mode}: {count} {outcome}")
    return any(outcome == "WRONG" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
