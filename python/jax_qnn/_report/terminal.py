"""A report as plain text. Printed, it fits one screen, whatever the size of the program."""

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from jax_qnn._report import content, tables
from jax_qnn._report.records import Finding

if TYPE_CHECKING:
    from jax_qnn._report.report import Report

WIDTH, HEIGHT = 120, 60
_NARROWEST_CELL = 12


class _Room(NamedTuple):
    """How many of each thing to show."""

    modules: int
    graphs: int
    findings: int
    """Of each kind."""
    lines: int
    """For one sentence."""


_ROOMS = [_Room(20, 6, n, 3) for n in (6, 5, 4, 3, 2)] + [_Room(16, 3, 2, 2), _Room(12, 2, 1, 2), _Room(6, 1, 1, 1)]


def _plain(text: str) -> str:
    """A name from the user's program must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def wrapped(text: str, first: str = "", rest: str = "  ", most_lines: int | None = None) -> list[str]:
    return textwrap.wrap(
        _plain(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" ...",
    )


def _cut(cell: str, width: int) -> str:
    """Keeps the indent and the end, where names differ most."""
    if len(cell) <= width:
        return cell
    start = " " * min(len(cell) - len(cell.lstrip()), width // 2) + "..."
    return start + cell[len(start) - width :]


def table_lines(table: tables.Table, width: int | None = WIDTH) -> list[str]:
    """The widest columns of text give way until it fits `width`."""
    cells = [[column.title, *map(_plain, column.texts)] for column in table.columns]
    widths = [max(map(len, column)) for column in cells]
    texts = [i for i, column in enumerate(table.columns) if column.numbers is None]
    while width and texts and sum(widths) + 2 * (len(widths) - 1) > width:
        widest = max(texts, key=lambda i: widths[i] / (2 if i == 0 else 1))  # the first says what a row is
        if widths[widest] <= _NARROWEST_CELL:
            break
        widths[widest] -= 1
    padded = [
        [_cut(cell, widths[i]).ljust(widths[i]) if i in texts else cell.rjust(widths[i]) for cell in column]
        for i, column in enumerate(cells)
    ]
    rows = ["  ".join(row).rstrip()[:width] for row in zip(*padded, strict=True)]
    return [*rows, *(line for note in table.notes for line in wrapped(note, rest=""))]


def table_text(table: tables.Table) -> str:
    return "\n".join(table_lines(table))


def section_lines(title: str, findings: Sequence[Finding], most: int | None, most_lines: int | None) -> list[str]:
    lines = [title + (f" ({most} of {len(findings)})" if most and len(findings) > most else "")]
    said = {""}
    for finding in findings[:most]:
        lines += wrapped(finding.what, "- ", "  ", most_lines)
        if finding.advice not in said:
            lines += wrapped(finding.advice, "  -> ", "     ", most_lines)
        said.add(finding.advice)
    return lines


def _costliest_graphs(report: "Report", most: int) -> tables.Table:
    table = tables.graph_table(report, is_brief=True)
    if report.graphs <= most:
        return table
    kept = sorted(sorted(range(report.graphs), key=lambda i: -(report.graph_details[i].cycles or 0))[:most])
    columns = [dataclasses.replace(column, texts=[column.texts[i] for i in kept]) for column in table.columns]
    return tables.Table(table.title, columns, [f"The costliest {most} of {report.graphs} graphs.", *table.notes])


def _sentences(sentences: Iterable[str], most_lines: int | None) -> list[str]:
    return [line for sentence in sentences for line in wrapped(sentence, most_lines=most_lines)]


def _advice(report: "Report", most_lines: int | None) -> list[str]:
    if report.trials is None:
        return _sentences(content.advice(report), most_lines)
    return section_lines("Advice", [Finding(line, "") for line in content.advice(report)], None, most_lines)


def _blocks(report: "Report", sections: dict[str, list[Finding]], room: _Room) -> Iterator[list[str]]:
    yield _sentences([content.headline(report), *content.summary(report)], room.lines)
    if rows := tables.module_rows(report, room.modules):
        yield table_lines(tables.module_table(report, rows))
    if report.graphs:
        yield table_lines(_costliest_graphs(report, room.graphs))
    for title, findings in sections.items():
        most = max(room.findings, 2 * room.lines) if title == content.SPLITS else room.findings
        yield section_lines(title, findings, most, room.lines)
    yield [
        *_advice(report, room.lines),
        "to_html(path) and to_text(full=True), or --html and --full, show every layer.",
    ]


def joined(blocks: Iterable[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def report_text(report: "Report") -> str:
    sections = content.sections(report)
    for room in _ROOMS:
        text = joined(_blocks(report, sections, room))
        if text.count("\n") < HEIGHT:
            break
    return text


def full_text(report: "Report") -> str:
    blocks = [_sentences([content.headline(report), *content.summary(report)], None)]
    if rows := tables.module_rows(report, len(report.layers)):
        blocks.append(table_lines(tables.module_table(report, rows), None))
    sections = {"Costliest layers": report.costliest, **content.sections(report)}
    blocks += [section_lines(title, findings, None, None) for title, findings in sections.items() if findings]
    blocks.append(_advice(report, None))
    if report.graphs:
        blocks.append(table_lines(tables.graph_table(report), None))
    if report.layers:
        blocks.append(table_lines(tables.layer_table(report), None))
    return joined(blocks)
