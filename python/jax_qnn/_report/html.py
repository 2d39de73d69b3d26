"""A report as one HTML file. Every text is escaped, and the page may load nothing and run only our script."""

import base64
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from typing import TYPE_CHECKING

from jax_qnn._report import content, tables, wording
from jax_qnn._report.drawing import colour_class, dataflow_svg, icicle
from jax_qnn._report.modules import Module, Row, gathered
from jax_qnn._report.records import Finding

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_BARS, _OPEN_ROWS, _OPEN_FINDINGS, _MOST_DRAWN_LAYERS = 12, 20, 6, 24
_CHARTS = (
    ("measured_cycles", "Cycles, measured", wording.whole),
    ("microseconds", "Time, measured", wording.duration),
    ("cycles", "Cycles of each layer alone, {basis}", wording.whole),
    ("own_error", "Own error, measured against the host", wording.error),
)


def _page(title: str, body: str) -> str:
    style, script = (resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n<style>{style}</style></head>\n'
        f"<body><h1>{escape(title)}</h1>\n{body}\n<script>{script}</script></body></html>\n"
    )


def framed(page: str) -> str:
    """For a notebook, whose styles and scripts stay apart from the page's."""
    style = "width: 100%; height: 640px; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'


def _cell(column: tables.Column, row: int) -> str:
    if column.numbers is None:
        return f"<td>{escape(column.texts[row])}</td>"
    number = column.numbers[row]
    return f'<td class="figure" data-number="{-1 if number is None else number}">{escape(column.texts[row])}</td>'


def _alignment(column: tables.Column) -> str:
    return "" if column.numbers is None else "figure"


def _notes(notes: Sequence[str]) -> str:
    return "".join(f'<p class="note">{escape(note)}</p>' for note in notes)


def _table(table: tables.Table, row_attributes: list[str] | None = None) -> str:
    heads = "".join(
        f'<th class="{_alignment(column)}"><button>{escape(column.title)}</button></th>' for column in table.columns
    )
    rows = "\n".join(
        f"<tr {attributes}>{''.join(_cell(column, row) for column in table.columns)}</tr>"
        for row, attributes in enumerate(row_attributes or [""] * len(table.columns[0].texts))
    )
    return (
        f'<section><h2>{table.title}</h2>{_notes(table.notes)}<div class="scroll"><table id="{table.title.lower()}">'
        f"<thead><tr>{heads}</tr></thead>\n<tbody>{rows}</tbody></table></div></section>"
    )


def _findings(title: str, findings: list[Finding]) -> str:
    items = [
        f'<li data-layer="{finding.layers[0] if finding.layers else ""}">{escape(finding.what)}'
        f'<div class="note">{escape(finding.advice)}</div></li>'
        for finding in findings
    ]
    rest = items[_OPEN_FINDINGS:]
    more = f"<details><summary>{len(rest)} more</summary><ul>{''.join(rest)}</ul></details>" if rest else ""
    return f"<section><h2>{title}</h2><ul>{''.join(items[:_OPEN_FINDINGS])}</ul>{more}</section>"


def _splits(splits: Sequence[Finding]) -> str:
    """One line for each, so that all are on the first screen."""
    items = "".join(
        f'<li data-layer="{split.layers[0]}" title="{escape(split.what)}&#10;{escape(split.advice)}">'
        f"{escape(split.what)}</li>"
        for split in splits
    )
    return f'<section id="splits"><h2>{content.SPLITS}</h2><ul>{items}</ul></section>' if splits else ""


def _charts(report: "Report") -> str:
    """The repeats of a layer share a bar, which has the figure of the largest."""
    leaves = [leaf.layers for leaf in report.modules.walk() if not leaf.children]
    charts = []
    for field, title, shown in _CHARTS:
        known = {i: figure for i, layer in enumerate(report.layers) if (figure := getattr(layer, field))}
        largest = {max(members, key=lambda i: known.get(i, 0)): len(members) for members in leaves if members}
        bars = ""
        for i in sorted(known.keys() & largest.keys(), key=lambda i: (-known[i], i))[:_BARS]:
            layer = report.layers[i]
            label = f"{wording.short_scope(layer) or wording.short_source(layer)}: {layer.op}"
            label += f" x{largest[i]}" if largest[i] > 1 else ""
            bars += (
                f'<div class="bar" data-layer="{i}" title="{escape(wording.mention(layer))}">'
                f'<span class="tail"><bdi>{escape(label)}</bdi></span><div>'
                f'<i class="{colour_class(layer)}" style="width: {known[i] / max(known.values()):.1%}"></i>'
                f"</div><b>{shown(known[i])}</b></div>"
            )
        if bars:
            heading = escape(title.format(basis=report.cycles_basis))
            charts.append(f'<section class="chart"><h2>{heading}</h2>{bars}</section>')
    return "".join(charts)


def _all_rows(module: Module, unfolded: set[Module], depth: int = 0) -> Iterator[Row]:
    """Beside the rows that show at first, the others of their module are gathered in one."""
    children, rest = module.children, [child for child in module.children if child not in unfolded]
    if 1 < len(rest) < len(children):
        children = [*(child for child in children if child in unfolded), gathered(module, rest)]
    for child in children:
        yield Row(depth, child)
        yield from _all_rows(child, unfolded, depth + 1)


def _modules(report: "Report") -> str:
    """The picture, and the tree as a table. A module has the same number in both."""
    unfolded = {row.module for row in tables.module_rows(report, _OPEN_ROWS)}
    rows = list(_all_rows(report.modules, unfolded))
    numbers = {row.module: number for number, row in enumerate(rows)}
    table = tables.module_table(report, rows)
    heads = "".join(f'<th class="{_alignment(column)}">{column.title}</th>' for column in table.columns)
    lines = []
    for number, (depth, module) in enumerate(rows):
        is_open = not unfolded.isdisjoint(module.children)
        state = f'aria-expanded="{str(is_open).lower()}"' if module.children else f'data-layer="{module.layers[0]}"'
        lines.append(
            f'<tr id="module{number}" data-depth="{depth}" title="{escape(module.path)}"><td style="--depth: {depth}">'
            f"<button {state}>{escape(tables.module_label(module))}</button></td>"
            f"{''.join(_cell(column, number) for column in table.columns[1:])}</tr>"
        )
    legend = '<span class="key npu0">NPU, a shade for each graph</span><span class="key host">host</span>'
    search = '<input id="search" type="search" placeholder="Search modules, ops and lines" aria-label="Search">'
    return (
        f"<section><h2>Modules, as wide as their cost {legend}{search}</h2>{icicle(report, numbers)}"
        f'<div class="scroll"><table id="modules"><thead><tr>{heads}</tr></thead>\n<tbody>{chr(10).join(lines)}</tbody>'
        f"</table></div>{_notes(table.notes)}</section>"
    )


def _dataflow(report: "Report") -> str:
    """Only of a small program without loops, where a box for each op can be read."""
    if not 0 < len(report.layers) <= _MOST_DRAWN_LAYERS or any(
        layer.op in ("while", "case") for layer in report.layers
    ):
        return ""
    return f'<section><h2>Dataflow</h2><div class="scroll">{dataflow_svg(report.layers)}</div></section>'


def _summary(lines: Iterable[str]) -> str:
    return "".join(f'<p class="summary">{escape(line)}</p>' for line in lines)


def report_page(report: "Report") -> str:
    parts = [_summary(content.summary(report)), _splits(report.splits)]
    if report.layers:
        parts += [_modules(report), _dataflow(report)]
    advice = [Finding(line, "") for line in content.advice(report)]
    sections = {"Advice": advice, "Costliest layers": report.costliest, **content.sections(report)}
    findings = "".join(_findings(title, found) for title, found in sections.items() if found)
    parts.append(f'<div class="columns">{findings}{_charts(report)}</div>')
    if report.graphs:
        parts.append(_table(tables.graph_table(report)))
    if report.layers:
        rows = [f'id="layer{i}" class="{colour_class(layer)}"' for i, layer in enumerate(report.layers)]
        parts.append(_table(tables.layer_table(report), rows))
    return _page(content.headline(report), "\n".join(parts))


def difference_page(
    headlines: Sequence[str], shown: Sequence[tables.Table], sections: Mapping[str, list[Finding]]
) -> str:
    findings = (_findings(title, found) for title, found in sections.items())
    return _page("Two reports compared", "\n".join([_summary(headlines), *map(_table, shown), *findings]))


def chips_page(reports: Mapping[str | int, "Report"]) -> str:
    return _page(f"{wording.count(len(reports), 'chip')} side by side", _table(tables.chip_table(reports)))
