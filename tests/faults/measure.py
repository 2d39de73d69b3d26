"""Runs a program with its workaround and then without, in a process of its own, since the simulator may crash."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import jax_qnn
from faults.programs import PROGRAMS
from faults.rows import ROOT
from support.meter import Meter
from support.on_npu import FLOAT16_TOLERANCE, call, on_cpu
from support.quantized import NPU_ERROR, error

TOLERANCES = {
    "float": FLOAT16_TOLERANCE,
    "w8": NPU_ERROR[None],
    "w8a8": NPU_ERROR[8],
    "w8a16": NPU_ERROR[16],
    "w4a16": NPU_ERROR[16],
}
CLEARLY_WRONG = 3  # times the tolerance
CRASHES = signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE


@dataclasses.dataclass
class Run:
    release: int  # of QAIRT: 51 for 2.51
    graph: str  # as QNN gets it
    cycles: int | None
    uncosted: int
    outcome: str = "crashes"  # until the call returns; then "right", "wrong", "does not compile", or what else happened


def measure(program, packages=None):
    """The two runs. `packages` is a folder with another release of onnxruntime-qnn."""
    folders = packages, os.environ.get("PYTHONPATH"), ROOT / "python", ROOT / "tests"
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": path, "TMPDIR": folder}
        command = [sys.executable, "-m", "faults.measure", program.name]
        child = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=600)
        files = [Path(folder, f"{name}.json") for name in ("with", "without")]
        if (child.returncode and -child.returncode not in CRASHES) or not files[-1].exists():
            raise RuntimeError(f"{program.name} ended with {child.returncode}:\n{child.stderr}")
        return [Run(**json.loads(file.read_text())) for file in files]


def outcome_of(meter, compiled, f, program):
    got, seen, warned = call(meter, compiled, *program.args)
    if len(warned) == 1 and "a result of this NPU graph is NaN, inf or beyond 65504" in warned[0]:
        return "wrong"
    if warned or seen.launches != 1:
        return f"{seen.launches} launches, with the warnings {warned}"
    want = on_cpu(f, *program.args)
    off = np.abs(got - want).max() / np.abs(want).max() if program.scheme == "float" else error(got, want)
    if off <= TOLERANCES[program.scheme]:
        return "right"
    return "wrong" if off > CLEARLY_WRONG * TOLERANCES[program.scheme] else f"{off:.2g} off"


def record(meter, f, program, name, skipped):
    """Writes NAME.json before the call, and again if the process survives it."""
    release = int(re.search(r"v2\.(\d+)", jax.devices("qnn")[0].client.platform_version)[1])
    compiled = jax_qnn.jit(f, placement="all", verify="off", tune=program.tune, skip_workarounds=skipped, dump=name)
    report = jax_qnn.explain(compiled, *program.args)
    graph = max(Path(name).glob("*-0/*-graph0-*.qnn")).read_text()  # after the last pass
    run = Run(release, graph, report.cycles, sum(each.uncosted_kernels for each in report.graph_details))
    file = Path(f"{name}.json")
    file.write_text(json.dumps(vars(run)))
    if any("QNN could not compile the graph" in op.reason for op in report.host_ops):
        run.cycles, run.outcome = None, "does not compile"
    elif report.host_ops:
        run.outcome = f"on the host: {report.host_ops[0].reason}"
    else:
        run.outcome = outcome_of(meter, compiled, f, program)
    file.write_text(json.dumps(vars(run)))


def main():
    [program] = [program for program in PROGRAMS if program.name == sys.argv[1]]
    meter, f = Meter(), program.f
    if program.scheme != "float" and not program.is_quantized:
        f = jax_qnn.quantize(f, [program.args], program.scheme, progress=False)
    record(meter, f, program, "with", skipped="")
    record(meter, f, program, "without", skipped=program.fault)


if __name__ == "__main__":
    main()
