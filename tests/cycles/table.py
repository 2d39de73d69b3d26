"""Reads and writes table.txt."""

import dataclasses
from pathlib import Path

from cycles.pricing import Price

PATH = Path(__file__).with_name("table.txt")
HEADING = "# Estimates of Qualcomm's cost model for the SA8255. `make cycles-table` writes this file."


def read_table():
    rows = [line.split() for line in PATH.read_text().splitlines() if not line.startswith("#")]
    return {name: Price(*map(int, figures)) for name, *figures in rows}


def write_table(prices):
    rows = [("# program", *(field.name for field in dataclasses.fields(Price)))]
    rows += [(name, *dataclasses.astuple(price)) for name, price in prices.items()]
    lines = [f"{name:<28}" + "".join(f"{figure:>10}" for figure in figures) for name, *figures in rows]
    PATH.write_text("\n".join([HEADING, *lines, ""]))
