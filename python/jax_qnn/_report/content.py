"""What a report says, whether to a terminal or to a browser."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jax_qnn._report import wording
from jax_qnn._report.records import CYCLES_PER_MICROSECOND, Finding, Graph
from jax_qnn._report.wording import count, duration, error, size, whole

if TYPE_CHECKING:
    from jax_qnn._report.report import Report


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    texts: list[str]
    numbers: list[float | None] | None = None
    """What to sort by, in a column of figures."""


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    notes: list[str]


class _Builder:
    """Makes columns of `records`, and leaves out those with nothing in them."""

    def __init__(self, records: Sequence[Any]) -> None:
        self.records = records
        self.columns: list[Column] = []

    def text(self, title: str, of: Callable[[Any], str | None]) -> None:
        texts = [of(record) or "" for record in self.records]
        if any(texts):
            self.columns.append(Column(title, texts))

    def figure(self, title: str, field: str, shown: Callable[[Any], str]) -> None:
        numbers = [getattr(record, field) for record in self.records]
        if any(number is not None for number in numbers):
            self.columns.append(Column(title, ["" if n is None else shown(n) for n in numbers], numbers))


def _numbered(title: str, length: int) -> Column:
    return Column(title, list(map(str, range(length))), list(range(length)))


def _total(graphs: Sequence[Graph], field: str) -> float | None:
    figures = [getattr(graph, field) for graph in graphs]
    return None if not figures or None in figures else float(sum(figures))


def headline(report: "Report") -> str:
    target = f"for {report.soc}" if report.backend == "htp" else f"on QNN's {report.backend.upper()} backend"
    graphs = count(report.graphs, "NPU graph" if report.backend == "htp" else "graph")
    return f"{graphs} {target}, {count(len(report.host_ops), 'op')} on the host"


def _quantization(scheme: str, errors: Mapping[str, float], float_cycles: int | None, **_: Any) -> str:
    worst = max(errors, key=errors.__getitem__, default=None)
    accuracy = (
        f"{worst} was {errors[worst]:.2%} off the float function's on the samples" if worst else "no error was measured"
    )
    return f"Quantized as {scheme}: {accuracy}" + (
        f"; untuned floats take {float_cycles:,} cycles" if float_cycles else ""
    )


def summary(report: "Report") -> Iterator[str]:
    graphs = report.graph_details
    if report.cycles is not None:
        proxy = "" if report.cost_soc == report.soc else f", a proxy standing in for {report.soc}"
        time = duration(report.cycles / CYCLES_PER_MICROSECOND)
        yield f"{report.cycles:,} cycles: an estimate by Qualcomm's cost model of {report.cost_soc}{proxy} ({time})"
    elif graphs:
        yield "No estimate of cycles: there is no cost model for this target"
    if (on_npu := _total(graphs, "measured_microseconds")) is not None:
        yield f"{duration(on_npu)} measured on {report.measured_on or 'the NPU'}, for one launch of each graph"
    if (launches := _total(graphs, "launch_microseconds")) is not None:
        yield f"{duration(launches)} measured for a call's launches, by the host's clock"
    if (simulated := _total(graphs, "simulator_microseconds")) is not None:
        yield f"No NPU time was measured: the simulator took {duration(simulated)}, which says nothing of a device"
    if report.host_microseconds is not None:
        yield f"{duration(report.host_microseconds)} measured for a call's steps on the host"
    if any(graph.is_out_of_range for graph in graphs):
        yield "These arguments take a graph out of the NPU's range, so a call rescales it or runs it on the host"
    if report.has_stray_nans:
        yield "As planned, a result has NaN or inf where the host has none, so a call moves an op to the host"
    elif errors := [each for each in (report.error, *(graph.error for graph in graphs)) if each is not None]:
        where = "simulator" if report.is_simulated else "device"
        yield f"Error {error(max(errors))} of the largest magnitude, measured on the {where} against the host"
    if report.quantization:
        yield _quantization(**report.quantization)
    if report.slowdown:
        yield report.slowdown
    if report.frozen:
        more = f" and {len(report.frozen) - 6} more" if len(report.frozen) > 6 else ""
        yield f"Frozen: {', '.join(report.frozen[:6])}{more}"
    yield from (f"Changed: {change}" for change in report.changes)


def sections(report: "Report") -> dict[str, list[Finding]]:
    found = {
        "Costliest layers": report.costliest,
        "On the host": report.host_findings,
        "Precision": report.precision_losses,
        "Memory": report.memory_findings,
    }
    return {title: findings for title, findings in found.items() if findings}


def graph_table(report: "Report") -> Table:
    b = _Builder(report.graph_details)
    b.figure("est. cycles", "cycles", whole)
    b.text("bounds", lambda g: g.cycles and f"{whole(g.cycles_low)} to {whole(g.cycles_high)}")
    b.figure("est. us", "microseconds", "{:,.1f}".format)
    b.text("bounds", lambda g: g.cycles and f"{g.microseconds_low:,.1f} to {g.microseconds_high:,.1f}")
    b.figure("measured cycles", "measured_cycles", whole)
    b.figure("measured time", "measured_microseconds", duration)
    b.figure("launches", "launches", whole)
    if report.backend == "htp":
        b.figure("DDR", "ddr_bytes", size)
        b.figure("spill", "spill_bytes", size)
        b.figure("fill", "fill_bytes", size)
        b.text("fits", lambda g: "yes" if g.fits else "no")
        b.figure("uncosted", "uncosted_kernels", whole)
    b.figure("error", "error", error)
    notes = []
    if report.cycles_basis:
        notes.append(
            f"Cycles are {report.cycles_basis}, and microseconds assume 1.5 GHz. Bytes are the compiler's estimate for "
            f"{report.soc}. The cost model counts uncosted kernels as free."
        )
    return Table("Graphs", [_numbered("graph", report.graphs), *b.columns], notes)


def layer_table(report: "Report") -> Table:
    b = _Builder(report.layers)
    b.text("source", wording.short_source)
    b.text("scope", wording.short_scope)
    b.text("op", lambda layer: layer.op)
    b.text("shape", lambda layer: layer.type.removeprefix(layer.dtype))
    b.text("asked", lambda layer: layer.dtype)
    b.text("used", lambda layer: layer.dtype if layer.graph is None else layer.used_dtype)
    b.text("weights", lambda layer: layer.weight_dtype)
    b.text("runs on", wording.place)
    b.text("unit", lambda layer: layer.compute_unit)
    b.figure("est. cycles", "cycles", whole)
    b.figure("measured cycles", "measured_cycles", whole)
    b.figure("measured time", "microseconds", duration)
    b.figure("error", "error", error)
    b.figure("own error", "own_error", error)
    b.text(
        "as, or because",
        lambda layer: layer.reason or ", ".join(layer.qnn_ops) + " (fused)" * layer.is_fused or "no kernel of its own",
    )
    notes = []
    if any(layer.cycles for layer in report.layers):
        notes.append(
            "The cost model gives no figure per layer, so each was priced as a graph of its own, which reads and "
            f"writes DDR. These cycles are {report.cycles_basis}; they rank the layers, and need not add up."
        )
    return Table("Layers", [_numbered("#", len(report.layers)), *b.columns], notes)


def chip_table(reports: Mapping[str | int, "Report"]) -> Table:
    b = _Builder(list(reports.values()))
    b.text("soc", lambda report: report.soc)
    b.figure("graphs", "graphs", whole)
    host_ops: list[float | None] = [len(report.host_ops) for report in reports.values()]
    b.columns.append(Column("host ops", list(map(whole, host_ops)), host_ops))
    b.figure("cycles", "cycles", whole)
    b.figure("spill", "spill_bytes", size)
    b.figure("DDR", "ddr_bytes", size)
    b.text("cycles are", lambda report: report.cycles_basis)
    note = "Spill and DDR traffic are the compiler's estimates for each chip itself. Nothing here is measured."
    return Table("Chips", [Column("chip", list(map(str, reports))), *b.columns], [note])
