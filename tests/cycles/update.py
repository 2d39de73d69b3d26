"""Prices the programs again, prints the old and new figures side by side, and rewrites the table."""

import argparse
import re

from cycles.pricing import price_of, regressions
from cycles.programs import PROGRAMS
from cycles.table import read_table, write_table
from support.meter import Meter

ROW = "{:<28}{:>12}{:>12}{:>9}{:>12}{:>12}  {}"


def comparison(name, old, new):
    if old is None:
        return ROW.format(name, "", f"{new.cycles:,}", "", new.uncosted, new.host_ops, "new")
    change = f"{new.cycles / old.cycles - 1:+.1%}" if old.cycles else ""
    uncosted, host_ops = f"{old.uncosted} -> {new.uncosted}", f"{old.host_ops} -> {new.host_ops}"
    remarks = "; ".join(regressions(old, new))
    return ROW.format(name, f"{old.cycles:,}", f"{new.cycles:,}", change, uncosted, host_ops, remarks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="price only the programs that this regex finds")
    parser.add_argument("--dry-run", action="store_true", help="leave the table as it is")
    options = parser.parse_args()
    chosen = [program for program in PROGRAMS if re.search(options.pattern, program.name)]
    if not chosen:
        parser.error(f"no program's name matches {options.pattern!r}")

    meter, prices = Meter(), read_table()
    print(ROW.format("program", "old cycles", "new cycles", "change", "uncosted", "host ops", "").rstrip())
    for program in chosen:
        old, new = prices.get(program.name), price_of(program, meter)
        print(comparison(program.name, old, new).rstrip(), flush=True)
        prices[program.name] = new
    if not options.dry_run:
        write_table({program.name: prices[program.name] for program in PROGRAMS if program.name in prices})


if __name__ == "__main__":
    main()
