"""jax-qnn matrix."""

import json

import pytest

import jax_qnn
from jax_qnn._cli import main


def run_matrix(tmp_path, *arguments):
    status = main(["matrix", *arguments, "--json", str(tmp_path / "cells.json")])
    return status, json.loads((tmp_path / "cells.json").read_text())["cells"]


def test_cells_run_on_the_npu_and_say_when_they_have_no_weights(npu, tmp_path, capsys):
    with npu.watch() as seen:
        status, cells = run_matrix(tmp_path, "--layers", "conv_1d", "softmax", "--sizes", "small")
    assert (status, len(cells), seen.launches) == (0, 10, 40)
    assert [cell["note"] for cell in cells if cell["type"] == "4-bit"] == ["", "no weights, so 8-bit activations"]
    assert "10 of 10 cells" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::jax_qnn.QnnWarning")
@pytest.mark.parametrize(("fault", "place"), [("corrupt", "npu"), ("fail launch", "host")])
def test_a_cell_fails_if_it_is_wrong_or_left_the_npu(npu, tmp_path, fault, place):
    with npu.fault(fault):
        status, (cell,) = run_matrix(tmp_path, "--layers", "dense", "--sizes", "small", "--types", "float32")
        jax_qnn.sync()
    assert (status, cell["ran_on"], cell["passed"]) == (1, place, False)


@pytest.mark.slow
def test_all_cells_pass(npu, tmp_path):
    with npu.watch() as seen:
        status, cells = run_matrix(tmp_path)
    assert (status, len(cells), seen.launches) == (0, 225, 900)
