"""Price torch architectures through torchax, beside ONNX Runtime's QNN provider, and print a Markdown table.

Both sides start from one module with random weights. Cycles are the estimates of Qualcomm's cost model for the SA8255.
The mean counts each ratio as 2 at most, since a peer that stumbles proves little.
"""

import argparse
import logging
import statistics
import warnings

import jax
import torch

from bench.bound import least_cycles_of
from bench.zoo import price
from bench.zoo.models import MODELS, build
from tests.support.meter import Meter

LARGEST_RATIO = 2
COLUMNS = "Model", "Cycles", "Peer", "Ratio", "Bound", "Uncosted", "Compile, CPU s"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"all by default; any of {', '.join(MODELS)}")
    names = parser.parse_args().names or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"unknown model {unknown[0]}; the valid ones are {', '.join(MODELS)}")
    warnings.filterwarnings("ignore", module="torch|transformers|bench.zoo")
    logging.getLogger().setLevel(logging.ERROR)
    torch.set_num_threads(1)
    torch.backends.mha.set_fastpath_enabled(False)  # neither exporter knows its fused op
    meter, ratios, times = Meter(), [], []
    print(f"| {' | '.join(COLUMNS)} |", "|---" + "|--:" * (len(COLUMNS) - 1) + "|", sep="\n")
    for name in names:
        model, inputs = build(MODELS[name])
        peer = price.on_peer(meter, model, inputs)
        f, arguments = price.in_jax(model, inputs)
        ours = price.on_ours(meter, f, arguments)
        ratios.append(peer.cycles / ours.cycles)
        times.append(ours.cpu_seconds / peer.cpu_seconds)
        print(
            f"| {name} | {ours.cycles:,} | {peer.cycles:,} | {ratios[-1]:.2f} "
            f"| {least_cycles_of(jax.make_jaxpr(f)(*arguments).jaxpr):,} | {ours.uncosted} / {peer.uncosted} "
            f"| {ours.cpu_seconds:.1f} / {peer.cpu_seconds:.1f} |",
            flush=True,
        )
    mean = statistics.geometric_mean(min(ratio, LARGEST_RATIO) for ratio in ratios)
    print(f"\nGeometric mean of the ratios: {mean:.2f}. The least: {min(ratios):.2f}.")
    print(f"Median of our compile time over the peer's: {statistics.median(times):.1f}.")


if __name__ == "__main__":
    main()
