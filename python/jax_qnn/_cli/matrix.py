"""Runs 15 layers in 5 types and at 3 sizes on the NPU, and checks each against float32 on the host."""

import argparse
import dataclasses
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_qnn._cli.matrix_layers import SIZES, Case, cases
from jax_qnn._explain import explain
from jax_qnn._files import user_path
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._jit import jit
from jax_qnn._quantize import Calibration, quantize
from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._report import Report

_CALIBRATION_SAMPLES = 32
_REPEATS = 3


class _Type(NamedTuple):
    scheme: str | None
    tolerance: float
    """For the error by root mean square, relative to the result's."""


TYPES = {
    "float32": _Type(None, 0.003),
    "float16": _Type(None, 0.003),
    "16-bit": _Type("w8a16", 0.02),
    "8-bit": _Type("w8a8", 0.06),
    "4-bit": _Type("w4a8", 0.25),
}


@dataclasses.dataclass
class Cell:
    layer: str
    type: str
    size: str
    tolerance: float
    ran_on: str = "nothing"
    error: float | None = None
    repeats_exactly: bool = False
    compile_seconds: float | None = None
    cycles: int | None = None
    seconds: float | None = None
    note: str = ""

    @property
    def passed(self) -> bool:
        is_close = self.error is not None and self.error <= self.tolerance
        return self.ran_on == "npu" and self.repeats_exactly and is_close


def _place(report: Report) -> tuple[str, str]:
    """Where the layer ran, and why not all on the NPU. Indices are always prepared on the host."""
    left = [op for op in report.host_ops if not op.type.startswith(("int", "uint", "bool"))]
    if not left:
        return "npu" if report.graphs else "host", ""
    return "mixed" if report.graphs else "host", f"{left[0].op}: {str(left[0].reason).splitlines()[0]}"


def _timed(f: Callable[[Any], Any], x: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    y = np.asarray(f(x))
    return y, time.perf_counter() - start


def _measure(cell: Cell, f: Callable[[Any], Any], x: Any, expected: Any, options: dict[str, Any]) -> None:
    # Without verification, a wrong result shows here and is not replaced by the host's.
    compiled = jit(f, placement="all", verify="off", **options)
    first, first_seconds = _timed(compiled, x)
    repeats = [_timed(compiled, x) for _ in range(_REPEATS)]
    report = explain(compiled, x)
    cell.ran_on, problem = _place(report)
    if report.changes:  # such as a call that the host had to take over
        cell.ran_on, problem = "host", report.changes[0].splitlines()[0]
    cell.note = problem or cell.note
    cell.error = float(np.linalg.norm(first.astype(np.float32) - expected) / np.linalg.norm(expected))
    cell.repeats_exactly = all(y.tobytes() == first.tobytes() for y, _ in repeats)
    cell.seconds = statistics.median(seconds for _, seconds in repeats)
    cell.compile_seconds, cell.cycles = max(first_seconds - cell.seconds, 0), report.cycles


def _cells(layer: str, size: str, case: Case, types: Sequence[str], options: dict[str, Any]) -> Iterator[Cell]:
    def closed_over(dtype: Any) -> Callable[[Any], Any]:
        with off_the_npu():
            weights = case.weights(dtype)
        return lambda x: case.apply(x, *weights)

    with off_the_npu():
        expected = np.asarray(jax.jit(closed_over(np.float32))(case.sample(0, np.float32)))
    calibration: Calibration | Iterator[Any] = (case.sample(1 + i, np.float32) for i in range(_CALIBRATION_SAMPLES))
    for name in types:
        scheme, tolerance = TYPES[name]
        cell = Cell(layer, name, size, tolerance)
        if name == "4-bit" and not case.has_weights:
            cell.tolerance, cell.note = TYPES["8-bit"].tolerance, "no weights, so 8-bit activations"
        dtype = np.float16 if name == "float16" else np.float32
        f = closed_over(dtype)
        try:
            if scheme:
                f = quantized = quantize(f, calibration, scheme, progress=False)
                calibration = quantized.calibration
            _measure(cell, f, case.sample(0, dtype), expected, options)
        except jax.errors.JaxRuntimeError as error:
            cell.note = str(error).splitlines()[0]
        yield cell


def _print_row(*texts: str) -> None:
    widths = (15, 7, 6, 7, 8, 9, 7, 10, 11, 8, 6, 0)
    print("  ".join(map(str.ljust, texts, widths)).rstrip(), flush=True)


def _print_cell(cell: Cell) -> None:
    def shown(number: float | None, form: str, factor: int = 1) -> str:
        return "-" if number is None else format(number * factor, form)

    _print_row(
        *(cell.layer, cell.type, cell.size, cell.ran_on, shown(cell.error, ".1e"), f"{cell.tolerance:g}"),
        "same" if cell.repeats_exactly else "differ",
        *(shown(cell.compile_seconds, ".0f", 1000), shown(cell.cycles, ","), shown(cell.seconds, ".2f", 1000)),
        *("ok" if cell.passed else "FAILED", cell.note),
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, choices in ("layers", list(cases("small"))), ("types", list(TYPES)), ("sizes", list(SIZES)):
        parser.add_argument(
            f"--{name}",
            nargs="+",
            choices=choices,
            default=choices,
            metavar="NAME",
            help=f"any of {', '.join(choices)}",
        )
    parser.add_argument("--soc", help="the chip to compile for")
    parser.add_argument("--json", type=user_path, metavar="FILE", help="also write the cells to this file")


def run(args: argparse.Namespace) -> int:
    """Returns 0 if every cell ran on the NPU, repeated exactly and was within its tolerance."""
    options = {"soc": args.soc}
    probe = explain(lambda x: -x, np.ones(1, np.float32), **options)
    device = jax.devices(PLATFORM)[0].device_kind
    clock = "the simulator's, and says nothing of a chip" if "simulated" in device else "measured on the device"
    print(f"For {probe.soc}. Cycles are estimates of the cost model of {probe.cost_soc}. Time is {clock}.")
    print("The error is the root mean square, relative to that of the float32 result on the host.\n")
    columns = "layer,type,size,ran on,error,tolerance,repeats,compile ms,est. cycles,time ms,result,note"
    _print_row(*columns.split(","))
    cells = []
    for layer in args.layers:
        for size in args.sizes:
            for cell in _cells(layer, size, cases(size)[layer], args.types, options):
                _print_cell(cell)
                cells.append(cell)
    passed = sum(cell.passed for cell in cells)
    print(f"\n{passed} of {len(cells)} cells ran on the NPU, repeated exactly and were within tolerance.")
    if args.json:
        records = [dataclasses.asdict(cell) | {"passed": cell.passed} for cell in cells]
        args.json.write_text(json.dumps({"version": 1, "soc": probe.soc, "device": device, "cells": records}, indent=2))
    return int(passed < len(cells))
