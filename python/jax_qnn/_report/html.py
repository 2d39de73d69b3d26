"""A report as one HTML file. Every text is escaped, and the page may load nothing and run only our script."""

import base64
import hashlib
from collections.abc import Mapping
from html import escape
from importlib import resources
from typing import TYPE_CHECKING

from jax_qnn._report import content, wording
from jax_qnn._report.drawing import colour_class, dataflow_svg
from jax_qnn._report.records import Finding

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_BARS = 12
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


def _cell(column: content.Column, row: int) -> str:
    if column.numbers is None:
        return f"<td>{escape(column.texts[row])}</td>"
    number = column.numbers[row]
    return f'<td class="figure" data-number="{-1 if number is None else number}">{escape(column.texts[row])}</td>'


def _table(table: content.Table, row_attributes: list[str] | None = None) -> str:
    heads = "".join(
        f'<th class="{"" if column.numbers is None else "figure"}"><button>{escape(column.title)}</button></th>'
        for column in table.columns
    )
    rows = "\n".join(
        f"<tr {attributes}>{''.join(_cell(column, row) for column in table.columns)}</tr>"
        for row, attributes in enumerate(row_attributes or [""] * len(table.columns[0].texts))
    )
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in table.notes)
    return (
        f'<section><h2>{table.title}</h2>{notes}<div class="scroll"><table id="{table.title.lower()}">'
        f"<thead><tr>{heads}</tr></thead>\n<tbody>{rows}</tbody></table></div></section>"
    )


def _findings(title: str, findings: list[Finding]) -> str:
    items = "".join(
        f'<li data-layer="{finding.layers[0] if finding.layers else ""}">{escape(finding.what)}'
        f'<div class="note">{escape(finding.advice)}</div></li>'
        for finding in findings
    )
    return f"<section><h2>{title}</h2><ul>{items}</ul></section>"


def _charts(report: "Report") -> str:
    charts = []
    for field, title, shown in _CHARTS:
        figures = {i: figure for i, layer in enumerate(report.layers) if (figure := getattr(layer, field))}
        bars = "".join(
            f'<div class="bar" data-layer="{i}"><span>{escape(wording.mention(report.layers[i]))}</span><div>'
            f'<i class="{colour_class(report.layers[i])}" style="width: {figures[i] / max(figures.values()):.1%}"></i>'
            f"</div><b>{shown(figures[i])}</b></div>"
            for i in sorted(figures, key=lambda i: -figures[i])[:_BARS]
        )
        if bars:
            heading = escape(title.format(basis=report.cycles_basis))
            charts.append(f'<section class="chart"><h2>{heading}</h2>{bars}</section>')
    return "".join(charts)


def _dataflow(report: "Report") -> str:
    legend = '<span class="key npu npu0">NPU, a shade for each graph</span><span class="key host">host</span>'
    return f'<section><h2>Where it runs {legend}</h2><div class="scroll">{dataflow_svg(report.layers)}</div></section>'


def report_page(report: "Report") -> str:
    parts = ["".join(f'<p class="summary">{escape(line)}</p>' for line in content.summary(report))]
    if report.layers:
        parts.append(_dataflow(report))
    findings = "".join(_findings(title, found) for title, found in content.sections(report).items())
    parts.append(f'<div class="columns">{_charts(report)}{findings}</div>')
    if report.graphs:
        parts.append(_table(content.graph_table(report)))
    if report.layers:
        rows = [f'id="layer{i}" class="{colour_class(layer)}"' for i, layer in enumerate(report.layers)]
        parts.append(_table(content.layer_table(report), rows))
    name = (report.name or "").removeprefix("jit_")
    return _page(f"{name}: {content.headline(report)}" if name else content.headline(report), "\n".join(parts))


def chips_page(reports: Mapping[str | int, "Report"]) -> str:
    return _page(f"{wording.count(len(reports), 'chip')} side by side", _table(content.chip_table(reports)))
