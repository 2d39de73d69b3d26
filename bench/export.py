"""Holds each workload's report to the meter, and its export to JAX, in jax-qnn-run and in ONNX Runtime.

python -m bench.export [--no-clients] [NAME ...]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bench.workloads import LAYERS, MODELS, WORKLOADS, PyTree, Workload
from bench.workloads.compare import error
from tests.support.ep_context import run_in_onnx_runtime
from tests.support.meter import Meter

HEADER = (
    "| workload | graphs | launches | report's cycles | meter's cycles | export's cycles | MB | error against the host "
    "| jax-qnn-run against JAX | ONNX Runtime against jax-qnn-run |"
)


def run_in_runner(path: Path, manifest: dict[str, Any], inputs: list[PyTree]) -> list[np.ndarray]:
    from jax_qnn import _native

    files = [path.with_name(f"input{i}.npy") for i in range(len(inputs))]
    for file, array in zip(files, inputs, strict=True):
        np.save(file, array)
    runner = _native.PLUGIN_PATH.with_name("jax-qnn-run")
    subprocess.run([runner, path, *files, "--output", path.parent], check=True, stdout=subprocess.DEVNULL)
    return [np.load(path.with_name(f"{port['name']}.npy")) for port in manifest["functions"][0]["outputs"]]


def measure(meter: Meter, work: Workload, folder: Path, tries_clients: bool) -> list[str]:
    import jax_qnn

    f, args = jax_qnn.jit(work.fn), jax.device_put((work.params, *work.inputs), jax.devices("qnn")[0])
    report = jax_qnn.explain(f, *args)
    jax.block_until_ready(f(*args))  # verification may launch a second form of the graph
    with meter.watch() as seen:
        in_jax = jax.block_until_ready(f(*args))
    path = folder / "model.bin"
    manifest = jax_qnn.export(work.fn, *args, path=path)
    (function,) = manifest["functions"]
    counts = [report.graphs, seen.launches, report.cycles, seen.cycles, function["estimated_cycles"]]
    cells = [*(f"{count:,}" for count in counts), f"{manifest['bytes'] / 1e6:.1f}", f"{function['verified_error']:.1e}"]
    if not tries_clients:
        return [*cells, "-", "-"]
    inputs = jax.tree.leaves(work.inputs)
    in_runner = run_in_runner(path, manifest, inputs)
    in_peer = run_in_onnx_runtime(path, manifest, inputs)
    return [*cells, f"{error(in_runner, in_jax):.1e}", f"{error(in_peer, in_runner):.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--no-clients", action="store_true", help="skip jax-qnn-run and ONNX Runtime")
    args = parser.parse_args()
    meter = Meter()
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for name in args.names or [*LAYERS, *MODELS]:
        with tempfile.TemporaryDirectory() as folder:
            cells = measure(meter, WORKLOADS[name](), Path(folder), not args.no_clients)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
