"""The reports of one function on several chips."""

import json
import os
from collections.abc import Iterator, Mapping

from jax_qnn._files import write_text
from jax_qnn._report import html, tables, terminal
from jax_qnn._report.report import JSON_VERSION, Report


class ChipComparison(Mapping[str | int, Report]):
    """A report for each chip, by the name that it was asked for with. Print it to see them side by side."""

    def __init__(self, reports: Mapping[str | int, Report]) -> None:
        self._reports = dict(reports)

    def __getitem__(self, chip: str | int) -> Report:
        return self._reports[chip]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    def to_json(self) -> str:
        chips = {str(chip): json.loads(report.to_json()) for chip, report in self.items()}
        return json.dumps({"version": JSON_VERSION, "chips": chips}, indent=2)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which needs no network."""
        write_text(path, html.chips_page(self))

    def __repr__(self) -> str:
        return terminal.table_text(tables.chip_table(self))

    def _repr_html_(self) -> str:
        return html.framed(html.chips_page(self))
