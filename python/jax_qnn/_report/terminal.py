"""A report as plain text."""

import textwrap
from typing import TYPE_CHECKING

from jax_qnn._report import content
from jax_qnn._report.records import Finding

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

_WIDTH = 120


def _plain(text: str) -> str:
    """A name from the user's program must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        _plain(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table_text(table: content.Table) -> str:
    columns = []
    for column in table.columns:
        cells = [column.title, *map(_plain, column.texts)]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if column.numbers is None else cell.rjust(width) for cell in cells])
    rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([*rows, *map(_wrapped, table.notes)])


def _section_text(title: str, findings: list[Finding]) -> str:
    lines = [title]
    for finding in findings:
        lines += [_wrapped(finding.what, "- ", "  "), _wrapped(finding.advice, "  -> ", "     ")]
    return "\n".join(lines)


def report_text(report: "Report") -> str:
    blocks = ["\n".join(map(_plain, [content.headline(report), *content.summary(report)]))]
    blocks += [_section_text(title, findings) for title, findings in content.sections(report).items()]
    if report.graphs:
        blocks.append(table_text(content.graph_table(report)))
    if report.layers:
        blocks.append(table_text(content.layer_table(report)))
    return "\n\n".join(blocks)
