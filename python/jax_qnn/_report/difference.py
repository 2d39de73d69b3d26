"""What changed from one report to another."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jax_qnn._files import write_text
from jax_qnn._report import content, html, terminal, wording
from jax_qnn._report.modules import Module, folded, module_tree
from jax_qnn._report.records import Finding, Layer
from jax_qnn._report.scopes import module_path
from jax_qnn._report.tables import Column, Table, module_label

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_MOST_ROWS, _MOST_FINDINGS = 20, 3


class ModuleChange(NamedTuple):
    """Each pair is before and after. A module that a report lacks has no cycles there, and empty texts."""

    path: str
    cycles: tuple[float, float]
    precision: tuple[str, str]
    runs_on: tuple[str, str]


def _ratio(before: float | None, after: float | None) -> str:
    return f"{after / before:.2f}x" if before and after is not None else ""


def _arrow(before: str, after: str) -> str:
    return before if before == after else f"{before or 'none'} -> {after or 'none'}"


def _on_host_only_in(report: "Report", other: "Report") -> list[Finding]:
    """Lines move in an edit, so ops are matched by their module and their reason."""

    def key(layer: Layer) -> Any:
        return module_path(layer), layer.op, layer.reason

    more = collections.Counter(map(key, report.host_ops)) - collections.Counter(map(key, other.host_ops))
    return [finding for finding in report.host_findings if any(key(report.layers[i]) in more for i in finding.layers)]


@dataclasses.dataclass(frozen=True, repr=False)
class Difference:
    """Two reports, module by module. Print it."""

    before: "Report"
    after: "Report"

    @functools.cached_property
    def _tree(self) -> Module:
        """One tree of both reports' layers. Without their lines, the same op of a module is one leaf."""
        layers = [*self.before.layers, *self.after.layers]
        bare = [dataclasses.replace(layer, file=None, parent=None) for layer in layers]
        return module_tree(bare, [*self.before.layer_cycles, *self.after.layer_cycles], len(self.before.layers))

    def _change(self, module: Module) -> ModuleChange:
        first_after = len(self.before.layers)
        old = [i for i in module.layers if i < first_after]
        new = [i - first_after for i in module.layers if i >= first_after]
        old_layers, new_layers = [self.before.layers[i] for i in old], [self.after.layers[i] for i in new]
        return ModuleChange(
            module.path,
            (sum(self.before.layer_cycles[i] for i in old), sum(self.after.layer_cycles[i] for i in new)),
            (wording.precisions(old_layers), wording.precisions(new_layers)),
            (wording.places(old_layers), wording.places(new_layers)),
        )

    @property
    def modules(self) -> list[ModuleChange]:
        """Every module of either report, each before those inside it."""
        return [self._change(module) for module in self._tree.walk()]

    @property
    def moved_to_host(self) -> list[Finding]:
        """Those `host_findings` of the second report that have ops which the first has not on the host."""
        return _on_host_only_in(self.after, self.before)

    @property
    def left_the_host(self) -> list[Finding]:
        """The same the other way round."""
        return _on_host_only_in(self.before, self.after)

    def _totals(self) -> Table:
        reports = self.before, self.after
        rows: list[tuple[str, Sequence[float | None], Callable[[Any], str]]] = [
            ("estimated cycles", [r.cycles for r in reports], wording.whole)
        ]
        times = [{time.chip: time.milliseconds for time in r.chip_times} for r in reports]
        for chip in times[0] | times[1]:
            rows.append((f"estimated time, {chip}", [each.get(chip) for each in times], wording.milliseconds))
        rows += [
            ("NPU graphs", [r.graphs for r in reports], wording.whole),
            ("ops on the host", [len(r.host_ops) for r in reports], wording.whole),
            ("uncosted kernels", [sum(g.uncosted_kernels for g in r.graph_details) for r in reports], wording.whole),
            ("weights", [sum(g.weight_bytes for g in r.graph_details) for r in reports], wording.size),
            ("traffic to main memory", [r.ddr_bytes for r in reports], wording.size),
            ("spill", [r.spill_bytes for r in reports], wording.size),
            ("measured time on the host", [r.host_microseconds for r in reports], wording.duration),
            ("error against the host", [r.error for r in reports], wording.error),
            ("error of quantizing", [(r.quantization or {}).get("error") for r in reports], "{:.2%}".format),
        ]
        rows = [row for row in rows if any(row[1])]
        columns = [Column("", [title for title, _, _ in rows])]
        for side, title in enumerate(("before", "after")):
            texts = ["" if pair[side] is None else shown(pair[side]) for _, pair, shown in rows]
            columns.append(Column(title, texts, [pair[side] for _, pair, _ in rows]))
        columns.append(Column("ratio", [_ratio(*pair) for _, pair, _ in rows], [None] * len(rows)))
        is_alike = self.before.cost_soc == self.after.cost_soc
        note = f"The cycles come from different cost models: {self.before.cost_soc} and {self.after.cost_soc}."
        return Table("Totals", columns, [] if is_alike else [note])

    def _module_table(self, most_rows: int) -> Table:
        changes = {module: self._change(module) for module in self._tree.walk()}
        total = max(self.before.cycles or 0, self.after.cycles or 0, 1)

        def own_weight(change: ModuleChange) -> float:
            is_other = change.precision[0] != change.precision[1] or change.runs_on[0] != change.runs_on[1]
            return abs(change.cycles[1] - change.cycles[0]) / total + 0.01 * is_other

        def weight(module: Module) -> float:
            return max(own_weight(changes[each]) for each in module.walk())

        rows = folded(self._tree, most_rows, weight, lambda _: True)
        shown = [self._change(row.module) for row in rows]
        before, after = ([change.cycles[side] for change in shown] for side in (0, 1))
        gains = [new - old for old, new in zip(before, after, strict=True)]
        columns = [
            Column("module", ["  " * row.depth + module_label(row.module) for row in rows]),
            Column("before", list(map(wording.whole, before)), before),
            Column("after", list(map(wording.whole, after)), after),
            Column("change", [f"{round(gain):+,}" for gain in gains], gains),
            Column("precision", [_arrow(*change.precision) for change in shown]),
            Column("runs on", [_arrow(*change.runs_on) for change in shown]),
        ]
        note = "A module's cycles are its rough share of its graph's, so they move a little when another one changes."
        return Table("Changes", columns, [note if rows else "No module has changed."])

    def _sections(self) -> dict[str, list[Finding]]:
        found = {"Now on the host": self.moved_to_host, "No longer on the host": self.left_the_host}
        return {title: [Finding(each.what, "") for each in found[title]] for title in found if found[title]}

    def _headlines(self) -> list[str]:
        return [f"Before: {content.headline(self.before)}", f"After: {content.headline(self.after)}"]

    def _page(self) -> str:
        tables = self._totals(), self._module_table(10 * _MOST_ROWS)
        return html.difference_page(self._headlines(), tables, self._sections())

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which needs no network."""
        write_text(path, self._page())

    def _blocks(self) -> Iterator[list[str]]:
        yield [line for headline in self._headlines() for line in terminal.wrapped(headline, most_lines=1)]
        yield terminal.table_lines(self._totals())
        modules = self._module_table(_MOST_ROWS)
        yield terminal.table_lines(modules) if modules.columns[0].texts else modules.notes
        for title, findings in self._sections().items():
            yield terminal.section_lines(title, findings, _MOST_FINDINGS, 2)

    def __repr__(self) -> str:
        return terminal.joined(self._blocks())

    def _repr_html_(self) -> str:
        return html.framed(self._page())
