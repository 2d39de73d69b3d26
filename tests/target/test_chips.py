"""The table of chips, and chips beyond it."""

import dataclasses
import importlib.util
import os
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_qnn
from jax_qnn._chips import all_chips, find_chip
from jax_qnn._cli import main
from support.on_npu import normal, weights

PROBE = Path(__file__).resolve().parents[2] / "build" / "plugin" / "probe_chips"
SIMULATOR_DEFAULT = 30
W, X = weights(1, 32, 32), normal(0, 8, 32)


def layer(x):
    return jax.nn.relu(x @ W)


@pytest.mark.slow
def test_the_table_is_what_qnn_reports_for_each_id():
    """QNN compiles a graph for each id, and QnnSystem reads the binary back."""
    table = {chip.id: dataclasses.astuple(chip)[3:] for chip in all_chips()}
    libraries = Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent
    ran = subprocess.run(
        [PROBE, "0", str(max(table))],
        env=os.environ | {"JAX_QNN_LIBRARY_DIR": str(libraries)},
        capture_output=True,
        text=True,
        check=True,
    )
    reported = {int(words[0]): tuple(map(int, words[1:])) for words in map(str.split, ran.stdout.splitlines())}
    # For its default id the simulator computes in float32, which says nothing of that chip.
    hexagon, vtcm_mb, threads, _, has_cost_model = reported[SIMULATOR_DEFAULT]
    reported[SIMULATOR_DEFAULT] = (hexagon, vtcm_mb, threads, False, has_cost_model)
    assert table == reported


@pytest.mark.parametrize(
    ("soc", "facts"),
    [
        ("QCS6490", (93, 68, False)),
        ("SA8775P", (52, 73, True)),
        ("X Plus", (60, 73, True)),
        ("Snapdragon 8s Gen 3", (68, 73, False)),
        ("7+ Gen 3", (70, 73, False)),
        ("7 Gen 3", (64, 73, False)),
        ("6 Gen 1", (50, 73, False)),
        (85, (85, 73, False)),
        ("SA8295", (39, 68, True)),
    ],
)
def test_a_chip_goes_by_the_name_that_it_is_sold_under(soc, facts):
    chip = find_chip(soc)
    assert (chip.id, chip.hexagon, chip.has_floats) == facts


def test_floats_go_by_the_chip_and_not_by_its_architecture(tmp_path):
    manifest = jax_qnn.export(layer, X, path=tmp_path / "model.bin", soc="SA8295", tune="off")
    assert manifest["functions"][0]["verified_error"] < 5e-3
    with pytest.raises(ValueError, match=r"SM8735 \(Hexagon v73\) takes no floats.*jax_qnn\.quantize"):
        jax_qnn.export(layer, X, path=tmp_path / "model.bin", soc="8s Gen 4", tune="off")
    with pytest.raises(ValueError, match=r"w8 keeps activations in floats, but SM8735.*w8a8"):
        jax_qnn.quantize(layer, scheme="w8", soc="8s Gen 4")


def test_weights_are_not_shared_before_v73(tmp_path):
    functions = {"one": (layer, X), "two": (layer, X[:4])}
    with pytest.warns(jax_qnn.QnnWarning, match="only from Hexagon v73 on, and SM8450 has v69"):
        manifest = jax_qnn.export(functions, path=tmp_path / "model.bin", soc="8 Gen 1", tune="off")
    assert not manifest["shares_weights"]


def test_qnn_is_asked_about_an_id_beyond_the_table(tmp_path):
    assert {111, 119}.isdisjoint(chip.id for chip in all_chips())
    assert not find_chip(111).has_floats
    manifest = jax_qnn.export(layer, X, path=tmp_path / "model.bin", soc=119, tune="off")
    assert manifest["chip"] == {"soc": "SoC 119", "name": None, "id": 119, "hexagon": 73, "vtcm_mb": 8}
    assert np.isfinite(manifest["functions"][0]["verified_error"])


@pytest.mark.parametrize(("soc", "words"), [(8650, "SM8650.*QNN could not create"), (12, "no Hexagon NPU of v68")])
def test_an_id_that_qnn_cannot_use_is_refused(soc, words):
    with pytest.raises(ValueError, match=f'unknown soc "{soc}".*{words}'):
        jax_qnn.jit(layer, soc=soc)(X)


def test_the_command_lists_each_id_once(capsys):
    assert main(["chips"]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [int(line.split()[0]) for line in lines] == sorted({chip.id for chip in all_chips()})
    assert main(["chips", "QCS6490"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split() == [
        "93",
        "v68",
        "2",
        "MB",
        "no",
        "no",
        "QCM6490,",
        "QCS6490",
    ]
    assert main(["chips", "X Elit"]) == 1
    assert "the nearest are SC8380XP (X Elite, id 60)" in capsys.readouterr().err
