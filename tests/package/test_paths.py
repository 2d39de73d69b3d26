"""Paths as people type them, and files as their editors save them."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_qnn
from jax_qnn._cli import main
from support.on_npu import normal, weights

TESTS = Path(__file__).parents[1]
W, X = weights(0, 16, 16), normal(1, 4, 16)


def dense(x):
    return x @ W


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home folder. The working directory is another, and must stay empty."""
    for name in ("home", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "here")
    yield tmp_path / "home"
    assert list((tmp_path / "here").iterdir()) == []


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_tilde_in_a_variable(home, monkeypatch):
    monkeypatch.setenv("JAX_QNN_CACHE_DIR", "~/graphs")
    jax_qnn.jit(lambda x: dense(x) + 14, placement="all", tune="off")(X).block_until_ready()
    jax_qnn.sync()
    assert list((home / "graphs").glob("*.jaxqnn"))

    (home / "sdk").mkdir()
    (home / "sdk" / "libQnnSystem.so").touch()
    monkeypatch.delenv("JAX_QNN_LIBRARY_DIR")
    monkeypatch.setenv("QNN_SDK_ROOT", "~/sdk")
    assert jax_qnn.get_target_device_info()["library_dir"] == str(home / "sdk")


def test_a_tilde_in_an_argument(home):
    jax_qnn.export(dense, X, path="~/model.bin", tune="off")
    jax_qnn.explain(dense, X, tune="off").to_html("~/report.html")
    calibration = jax_qnn.quantize(dense, [X]).calibration
    calibration.save("~/ranges.json")
    assert jax_qnn.quantize(dense, "~/ranges.json").calibration == calibration
    assert names_in(home) == ["model.bin", "model.bin.json", "ranges.json", "report.html"]


def test_a_tilde_that_the_shell_left_on_the_command_line(home):
    (home / "f.mlir").write_text(jax.jit(dense).lower(X).as_text())
    np.save(home / "x.npy", X)
    assert main(["export", "~/f.mlir", "0=~/x.npy", "--output=~/f.bin", "--tune=off"]) == 0
    assert names_in(home) == ["f.bin", "f.bin.json", "f.mlir", "x.npy"]


def test_a_name_that_only_starts_with_a_tilde_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jax_qnn.Calibration().save("~draft.json")
    assert names_in(tmp_path) == ["~draft.json"]


@pytest.mark.parametrize(
    ("name", "given", "expected"), [("m.dlc", None, "dlc"), ("M.DLC", None, "dlc"), ("m.dlc", "context", "context")]
)
def test_the_format_of_an_export_follows_its_name_unless_it_is_given(tmp_path, name, given, expected):
    jax_qnn.export(dense, X, path=tmp_path / name, format=given, tune="off")
    assert json.loads((tmp_path / f"{name}.json").read_text())["format"] == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_calibration_with_a_byte_order_mark(tmp_path, encoding):
    stored = TESTS / "quantization" / "mlp_v1.json"
    (tmp_path / "saved.json").write_text(stored.read_text(), encoding=encoding)
    assert jax_qnn.Calibration.load(tmp_path / "saved.json") == jax_qnn.Calibration.load(stored)


def test_a_report_with_a_byte_order_mark():
    text = (TESTS / "report" / "report_v1.json").read_text()
    expected = jax_qnn.Report.from_json(text)
    assert jax_qnn.Report.from_json("\ufeff" + text) == expected
    assert jax_qnn.Report.from_json(text.encode("utf-8-sig")) == expected


def test_queued_work_keeps_the_environment_of_its_compile(tmp_path, monkeypatch):
    """The queue's thread must not read the environment, which the user's thread may be changing."""
    monkeypatch.setenv("JAX_QNN_CACHE_DIR", str(tmp_path / "at_compile"))
    compiled = jax_qnn.jit(lambda x: dense(x) + 15, placement="all", tune="off").lower(X).compile()
    monkeypatch.setenv("JAX_QNN_CACHE_DIR", str(tmp_path / "later"))
    compiled(X).block_until_ready()
    jax_qnn.sync()
    assert names_in(tmp_path) == ["at_compile"]
