"""The tables of a report, for a terminal or a browser."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jax_qnn._report import wording
from jax_qnn._report.modules import Module, Row, folded
from jax_qnn._report.scopes import LOOP
from jax_qnn._report.silicon import CHIP_OF_PART
from jax_qnn._report.wording import duration, error, percent, size, whole

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_COST_TITLES = {
    "cycles estimated": "est. cycles",
    "cycles measured": "measured cycles",
    "microseconds measured": "time",
}


@dataclasses.dataclass(frozen=True)
class Column:
    title: str
    texts: list[str]
    numbers: Sequence[float | None] | None = None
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
        self.figures(title, [getattr(record, field) for record in self.records], shown)

    def figures(self, title: str, numbers: Sequence[float | None], shown: Callable[[Any], str]) -> None:
        if any(number is not None for number in numbers):
            self.columns.append(Column(title, ["" if n is None else shown(n) for n in numbers], numbers))


def _numbered(title: str, length: int) -> Column:
    return Column(title, list(map(str, range(length))), list(range(length)))


def module_rows(report: "Report", most: int) -> list[Row]:
    """The host's ops have no cycles, so they count by their number and time, and more where they split the graph."""
    root, layers = report.modules, report.layers
    on_host = max(len(report.host_ops), 100)
    host_time = sum(layer.microseconds or 0 for layer in report.host_ops) or 1
    splitting = [set(split.layers) for split in report.splits]

    def weight(module: Module) -> float:
        if not root.cost:
            return len(module.layers) / max(len(layers), 1)
        hosted = [layers[i] for i in module.layers if layers[i].graph is None]
        of_host = len(hosted) / on_host + sum(layer.microseconds or 0 for layer in hosted) / host_time
        has_split = any(not split.isdisjoint(module.layers) for split in splitting)
        return module.cost / root.cost + 0.2 * (of_host + has_split)

    def opens(module: Module) -> bool:
        """Where others have a cost, a module without one opens only to show its loop, which is one row."""
        if module.cost or module.name.endswith(LOOP):
            return bool(module.cost)
        return not root.cost or any(child.name.endswith(LOOP) for child in module.children)

    return folded(root, most, weight, opens)


def module_label(module: Module) -> str:
    return module.name + (f" x{module.repeats}" if module.repeats > 1 else "")


def module_table(report: "Report", rows: Sequence[Row]) -> Table:
    total, unit = report.modules.cost, report.cost_unit
    modules = [row.module for row in rows]
    b = _Builder([[report.layers[i] for i in module.layers] for module in modules])
    b.columns.append(Column("module", ["  " * row.depth + module_label(row.module) for row in rows]))
    costs = [module.cost or None for module in modules]
    b.figures(_COST_TITLES[unit], costs, duration if unit == "microseconds measured" else whole)
    b.figures("share", costs, lambda cost: percent(cost / total))
    if unit != "microseconds measured":
        times = [sum(x.microseconds or 0 for x in layers if x.graph is None) or None for layers in b.records]
        b.figures("host time", times, duration)
    b.figures("own error", [max(x.own_error or 0 for x in layers) or None for layers in b.records], error)
    b.text("precision", wording.precisions)
    b.text("runs on", wording.places)
    b.figures("ops", list(map(len, b.records)), whole)
    sources = {wording.short_source(layer) for layer in report.layers}
    if len(sources) > 1:
        b.text(
            "source", lambda layers: wording.short_source(max(layers, key=lambda x: x.multiply_adds or x.cycles or 0))
        )
    note = (
        "Shares are rough: layers got them by their work, after each was priced as a graph of its own. "
        "The row of repeats, such as x12, holds their sum."
    )
    notes = [note] if total and unit == "cycles estimated" else []
    if len(sources) == 1 and sources != {"unknown"}:
        notes = [" ".join([*notes, f"All come from {sources.pop()}."])]
    return Table("Modules", b.columns, notes)


def graph_table(report: "Report", *, is_brief: bool = False) -> Table:
    b = _Builder(report.graph_details)
    b.figure("est. cycles", "cycles", whole)
    if not is_brief:
        b.text("range", lambda g: g.cycles and f"{whole(g.cycles_low)} to {whole(g.cycles_high)}")
    bounds = report.bounds
    b.figures("bound", [bound.cycles if bound else None for bound in bounds], whole)
    ratios = [
        g.cycles / bound.cycles if bound and bound.cycles else None for g, bound in zip(b.records, bounds, strict=True)
    ]
    b.figures("over it", ratios, "{:.1f}x".format)
    if any(bounds):
        b.columns.append(Column("set by", [bound.limit if bound else "" for bound in bounds]))
    b.figure("measured cycles", "measured_cycles", whole)
    b.figure("measured time", "measured_microseconds", duration)
    b.figure("launches", "launches", whole)
    if report.backend == "htp":
        b.figure("DDR", "ddr_bytes", size)
        b.figure("spill", "spill_bytes", size)
        if not is_brief:
            b.figure("fill", "fill_bytes", size)
            b.text("fits", lambda g: "yes" if g.fits else "no")
        b.figure("uncosted", "uncosted_kernels", whole)
    b.figure("error", "error", error)
    notes = []
    if report.cycles_basis:
        bound = "The bound is what the products alone need. " if any(bounds) else ""
        notes.append(f"{bound}DDR is the traffic to main memory. Uncosted kernels count as free.")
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
    b.figures("in its graph", [round(cycles) or None for cycles in report.layer_cycles], whole)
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
            f"A layer's cycles are {report.cycles_basis} for it alone, as a graph that reads and writes main memory. "
            "Those in its graph are its rough share of that graph's, which the modules add up."
        )
    return Table("Layers", [_numbered("#", len(report.layers)), *b.columns], notes)


def _time_on_own_chip(report: "Report") -> float | None:
    return next((time.milliseconds for time in report.chip_times if time.chip == CHIP_OF_PART.get(report.soc)), None)


def chip_table(reports: Mapping[str | int, "Report"]) -> Table:
    b = _Builder(list(reports.values()))
    b.text("soc", lambda report: report.soc)
    b.figure("graphs", "graphs", whole)
    b.figures("host ops", [len(report.host_ops) for report in b.records], whole)
    b.figure("cycles", "cycles", whole)
    b.figures("est. time", list(map(_time_on_own_chip, b.records)), wording.milliseconds)
    b.figure("spill", "spill_bytes", size)
    b.figure("DDR", "ddr_bytes", size)
    b.text("cycles are", lambda report: report.cycles_basis)
    note = "Spill and DDR traffic are the compiler's estimates for each chip itself. Nothing here is measured."
    return Table("Chips", [Column("chip", list(map(str, reports))), *b.columns], [note])
