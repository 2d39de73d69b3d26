"""Compiles a program, and reads what Qualcomm's cost model says of it. Nothing is launched."""

import dataclasses
import tempfile
from pathlib import Path

import jax_qnn
from cycles.programs import ARGUMENTS

ALLOWED_RISE = 0.02


@dataclasses.dataclass(frozen=True)
class Price:
    cycles: int
    uncosted: int  # kernels that the cost model counts as free
    graphs: int
    host_ops: int


def price_of(program, meter):
    f, args = program.model, ARGUMENTS[program.model]
    if program.scheme != "float":
        f = jax_qnn.quantize(f, [args], program.scheme, progress=False)
    if program.through == "explain":
        return explained_price(f, args, program.options)
    return exported_price(f, args, program.options, meter)


def explained_price(f, args, options):
    report = jax_qnn.explain(f, *args, verify="off", **options)
    uncosted = sum(graph.uncosted_kernels for graph in report.graph_details)
    return Price(report.cycles or 0, uncosted, report.graphs, len(report.host_ops))


def exported_price(f, args, options, meter):
    """A manifest does not give the uncosted kernels, so they are those of the compile that had its cycles."""
    with tempfile.TemporaryDirectory() as folder:
        [function] = jax_qnn.export(f, *args, path=Path(folder, "model.bin"), verify="off", **options)["functions"]
    cycles = function["estimated_cycles"]
    return Price(cycles, meter.uncosted_kernels(cycles), graphs=1, host_ops=0)


def regressions(held, now):
    """How `now` is worse than `held`. Uncosted kernels and the host would each hide work from the cycles."""
    found = []
    if now.graphs != 1:
        found.append(f"it has {now.graphs} NPU graphs, not one")
    if now.cycles >= held.cycles * (1 + ALLOWED_RISE):
        found.append(f"its cycles rose from {held.cycles:,} to {now.cycles:,}")
    if now.uncosted > held.uncosted:
        found.append(f"its uncosted kernels rose from {held.uncosted} to {now.uncosted}")
    if now.host_ops > held.host_ops:
        found.append(f"its host ops rose from {held.host_ops} to {now.host_ops}")
    return found
