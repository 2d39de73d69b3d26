"""jax-qnn chips."""

import argparse
from collections.abc import Iterable

from jax_qnn._chips import Chip, all_chips, find_chip

_TITLES = ("Id", "Hexagon", "VTCM", "Floats", "Cost model", "Part numbers", "Sold as")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("soc", nargs="*", help="show only these: part numbers, names or ids")


def _joined(names: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(name for name in names if name))


def _cells(chip: Chip, table: list[Chip]) -> tuple[str, ...]:
    rows = [row for row in table if row.id == chip.id] or [chip]
    return (
        str(chip.id),
        f"v{chip.hexagon}",
        f"{chip.vtcm_mb} MB",
        "yes" if chip.has_floats else "no",
        "yes" if chip.has_cost_model else "no",
        _joined(row.part for row in rows),
        _joined(row.sold_as for row in rows),
    )


def run(args: argparse.Namespace) -> int:
    table = all_chips()
    chips = {chip.id: chip for chip in map(find_chip, args.soc)} if args.soc else {chip.id: chip for chip in table}
    lines = [_TITLES, *(_cells(chips[chip_id], table) for chip_id in sorted(chips))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    return 0
