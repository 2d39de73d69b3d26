"""Ops along the rows of a matrix, and across groups of its channels, which the lowering keeps in the HTP's layout."""

from functools import partial

import pytest

from differential.layers import chained, dense, plain
from support.on_npu import check_on_npu, normal

ROW_OPS = ("gate rows", "divide rows", "subtract the lowest", "hard_silu")
GROUP_OPS = ("gate heads", "mix heads", "sum each head", "average heads", "lowest head")


def between_products(name):
    return chained([partial(dense, channels=128), partial(plain, name=name), partial(dense, channels=32)])


@pytest.mark.parametrize("rows", [(1, 3), (1, 37), (2, 64), (1, 300)])
@pytest.mark.parametrize("name", ROW_OPS + GROUP_OPS)
def test_an_op_is_right(npu, name, rows):
    check_on_npu(npu, between_products(name), normal(0, *rows, 64), placement="all")


@pytest.mark.parametrize("name", ROW_OPS + GROUP_OPS)
def test_an_op_costs_little_beside_its_products(npu, name):
    x = normal(0, 1, 128, 64)
    without, with_it = (check_on_npu(npu, between_products(op), x, placement="all") for op in ("relu", name))
    assert with_it.cycles < 3 * without.cycles
