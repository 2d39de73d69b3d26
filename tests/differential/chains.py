"""Compares chains of up to three layers, at the sizes of real models, on the NPU and the host, with verification off.

Qualcomm's compiler picks and joins kernels by their sizes, so these meet faults that small random programs do not.
"""

import argparse
import faulthandler
import random
import sys

import jax
import numpy as np

import jax_qnn
from differential.layers import chained, draw_layer, draw_shape
from support.meter import Meter
from support.on_npu import call, normal
from support.quantized import error, samples

# By root mean square, since a gradient jumps where rounding moves a maximum or the sign under a Relu.
TOLERANCES = {"forward": 0.01, "gradient": 0.1, "w8a8": 0.1, "w8a16": 0.01, "w4": 0.01}


def draw_chain(seed):
    rng = random.Random(seed)
    while True:
        layers, shape = [draw_layer(rng) for _ in range(rng.choice((1, 2, 2, 3, 3)))], draw_shape(rng)
        try:
            jax.eval_shape(chained(layers), np.zeros(shape, np.float32))
        except (AssertionError, TypeError, ValueError, ZeroDivisionError):
            continue
        return layers, shape


def in_mode(f, shape, mode):
    if mode == "gradient":
        return jax.grad(lambda x: ((y := f(x)) * normal(5, *y.shape)).sum())
    return f if mode == "forward" else jax_qnn.quantize(f, samples(*shape, count=2), mode)


def failure_of(meter, layers, shape, mode):
    """None if the NPU is right."""
    f, x = in_mode(chained(layers), shape, mode), normal(0, *shape)
    want = np.asarray(jax_qnn.jit(f, placement="host")(x))
    got, _, warned = call(meter, jax_qnn.jit(f, placement="all", verify="off", tune="off"), x)
    if warned:
        return warned[0]
    is_noise = np.abs(want).max() < 0.01
    return None if is_noise or error(got, want) <= TOLERANCES[mode] else f"{error(got, want):.2f} off"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mode", choices=TOLERANCES, default="forward")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first chain")
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--verbose", action="store_true", help="print each seed first, to find one that crashes")
    args = parser.parse_args()
    faulthandler.enable()
    meter, failures = Meter(), 0
    for seed in range(args.first, args.first + args.count):
        if args.verbose:
            print(seed, file=sys.stderr, flush=True)
        layers, shape = draw_chain(seed)
        if failure := failure_of(meter, layers, shape, args.mode):
            failures += 1
            print(f"{seed}: {failure}: {shape}", *((f.func.__name__, f.keywords) for f in layers), flush=True)
        if seed % 100 == 0:
            jax.clear_caches()
    print(f"{args.mode}: {args.count - failures} of {args.count} chains are right")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
