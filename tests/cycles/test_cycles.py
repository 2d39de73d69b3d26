"""No program costs more than table.txt says. After a change that is meant, run `make cycles-table`."""

import dataclasses

import pytest

from cycles.pricing import Price, price_of, regressions
from cycles.programs import PROGRAMS
from cycles.table import read_table


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_a_program_costs_no_more_than_the_table_says(npu, program):
    with npu.watch() as seen:
        price = price_of(program, npu)
    assert price.cycles > 0 and seen.launches == 0
    assert regressions(read_table()[program.name], price) == []


def test_the_table_has_one_row_for_each_program():
    assert list(read_table()) == [program.name for program in PROGRAMS]


@pytest.mark.parametrize(
    ("change", "is_worse"),
    [
        ({"cycles": 1019}, False),
        ({"cycles": 1020}, True),
        ({"cycles": 500, "uncosted": 0, "host_ops": 0}, False),
        ({"cycles": 500, "uncosted": 2}, True),
        ({"cycles": 500, "host_ops": 2}, True),
        ({"cycles": 500, "graphs": 2}, True),
        ({"cycles": 0, "graphs": 0}, True),
    ],
)
def test_what_counts_as_a_regression(change, is_worse):
    held = Price(cycles=1000, uncosted=1, graphs=1, host_ops=1)
    assert bool(regressions(held, dataclasses.replace(held, **change))) == is_worse
