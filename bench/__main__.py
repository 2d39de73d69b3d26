"""Measure the plugin beside ONNX Runtime's QNN provider, with the same meter, and print Markdown tables.

Cycles are the estimates of Qualcomm's cost model for the SA8255, and not measurements on silicon. Times are this
machine's, without the time inside the simulator.
"""

import argparse
import statistics
from collections.abc import Iterable, Sequence

from bench import fresh, steady
from bench.bound import least_cycles
from bench.workloads import LAYERS, MODELS, SHAPES, WORKLOADS
from tests.support.meter import Meter

GROUPS = {"layers": LAYERS, "shapes": SHAPES, "models": MODELS}

Row = dict[str, object]

STEADY_LEGEND = """\
A steady call. `ratio` is the peer's cycles over ours, so above 1 is ahead. `bound` is what the weights' bytes or the
multiply-adds need at the best rates seen. `uncosted` counts the kernels that the cost model takes as free. `host ms`
is the time outside QNN. The error is against XLA:CPU, and `top` says whether the largest logit is in the same place."""
FRESH_LEGEND = """\
Fresh processes. `cold s` is the first call with an empty cache, `peer s` is the creation of ONNX Runtime's session, and
`warm s` is the first call of a second process. Memory is the sampled peak of the private memory of a process and its
workers; ours includes JAX."""


def steady_row(ours: steady.Call, peer: fresh.Start | None, bound: int) -> Row:
    seen = ours.seen
    return {
        "launches": seen.launches,
        "cycles": f"{seen.cycles:,}",
        "peer": f"{peer.seen.cycles:,}" if peer else "-",
        "ratio": f"{peer.seen.cycles / seen.cycles:.2f}" if peer and seen.cycles else "-",
        "bound": f"{bound:,}",
        "DDR MB": f"{seen.read / 1e6:.1f}",
        "uncosted": seen.uncosted,
        "peer's": peer.seen.uncosted if peer else "-",
        "host ms": f"{seen.host_seconds * 1e3:.2f}",
        "XLA:CPU ms": f"{ours.cpu_seconds * 1e3:.2f}",
        "error": f"{ours.error:.1e}",
        "top": "same" if ours.same_top else "differs",
    }


def fresh_row(cold: fresh.Start, warm: fresh.Start, peer: fresh.Start) -> Row:
    return {
        "cold s": f"{cold.seconds:.2f}",
        "peer s": f"{peer.seconds:.2f}",
        "cold / peer": f"{cold.seconds / peer.seconds:.1f}",
        "warm s": f"{warm.seconds:.2f}",
        "cold / warm": f"{cold.seconds / warm.seconds:.1f}",
        "compiles": cold.seen.compiles,
        "warm compiles": warm.seen.compiles,
        "peak MB": f"{cold.peak_bytes / 1e6:,.0f}",
        "peer MB": f"{peer.peak_bytes / 1e6:,.0f}",
        "peak / peer": f"{cold.peak_bytes / peer.peak_bytes:.2f}",
    }


def print_cells(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_row(name: str, row: Row, legend: str | None) -> None:
    """A legend starts a new table."""
    if legend:
        print(f"\n{legend}\n")
        print_cells(["workload", *row])
        print_cells(["---"] * (len(row) + 1))
    print_cells([name, *row.values()])


def measure(meter: Meter, names: Sequence[str], args: argparse.Namespace) -> None:
    ratios, starts = {}, {}
    for name in names:
        work = WORKLOADS[name]()
        peer = None if args.no_peer else fresh.peer(meter, work)
        if peer and not args.steady:
            starts[name] = fresh_row(*fresh.cold_and_warm(meter, work, args.closed_over), peer)
        if args.fresh:
            continue
        ours = steady.measure(meter, work, args.closed_over)
        print_row(name, steady_row(ours, peer, least_cycles(work)), STEADY_LEGEND if name == names[0] else None)
        if peer and ours.seen.cycles:
            ratios[name] = peer.seen.cycles / ours.seen.cycles
    for group, members in GROUPS.items():
        if found := [ratios[name] for name in members if name in ratios]:
            mean = statistics.geometric_mean(found)
            print(f"\nGeometric mean of the ratios of {len(found)} of the {len(members)} {group}: {mean:.2f}")
    for name, row in starts.items():
        print_row(name, row, FRESH_LEGEND if name == names[0] else None)


def main() -> None:
    valid = [*GROUPS, *WORKLOADS]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all by default; any of {', '.join(valid)}")
    parser.add_argument("--closed-over", action="store_true", help="close over the weights instead of passing them")
    parser.add_argument("--steady", action="store_true", help="skip start-up time and memory")
    parser.add_argument("--fresh", action="store_true", help="measure only start-up time and memory")
    parser.add_argument("--no-peer", action="store_true", help="measure only our steady calls")
    args = parser.parse_args()
    chosen = args.names or list(GROUPS)
    if unknown := [name for name in chosen if name not in valid]:
        parser.error(f"unknown name {unknown[0]}; the valid ones are {', '.join(valid)}")
    meter = Meter()
    names = [member for name in chosen for member in GROUPS.get(name, [name])]
    measure(meter, list(dict.fromkeys(names)), args)


if __name__ == "__main__":
    main()
