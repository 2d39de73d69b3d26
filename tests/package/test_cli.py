"""The jax-qnn command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_qnn._cli import main
from jax_qnn._spinner import spinner
from support.on_npu import normal, weights

W, X = weights(0, 16, 8), normal(1, 4, 16)


def dense(params, x):
    return jnp.tanh(x @ params["w"])


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dense é.mlir").write_text(jax.jit(dense).lower({"w": W}, X).as_text())
    np.save("w.npy", W)

    def command(*words, code=0):
        assert main(words) == code
        return capsys.readouterr()

    return command


def in_a_new_process(*words, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "python")} | variables
    return subprocess.run([sys.executable, "-m", "jax_qnn", *words], capture_output=True, text=True, env=environment)


def test_doctor_runs_a_trial(command, npu):
    with npu.watch() as seen:
        lines = command("doctor").out.splitlines()
    assert seen.launches == 1
    assert any(line.startswith("ok      NPU library  QAIRT v2.") and "the simulator" in line for line in lines)
    assert any(line.startswith("absent  GPU library") for line in lines)


def test_doctor_names_what_is_missing_and_the_fix(tmp_path):
    result = in_a_new_process("doctor", JAX_QNN_LIBRARY_DIR=str(tmp_path))
    assert (result.returncode, result.stderr) == (1, "")
    assert "MISSING NPU library" in result.stdout and "pip install onnxruntime-qnn" in result.stdout


def test_explain_reads_a_file_from_jax_export_with_its_source_lines(command):
    exported = jax.export.export(jax.jit(lambda p, x: jnp.sort(dense(p, x))), platforms=["tpu", "cpu"])({"w": W}, X)
    Path("model.jax").write_bytes(exported.serialize())
    out, err = command("explain", "model.jax", "--placement", "all", "--json", "--html", "report.html")
    report = json.loads(out)
    assert (len(report["graphs"]), report["frozen"], err) == (1, ["arg0"], "")
    assert report["layers"][0]["source"] == f"{__file__}:{dense.__code__.co_firstlineno + 1}"
    assert "sort" in Path("report.html").read_text()


def test_explain_reads_stablehlo_text_and_compares_chips(command):
    out, err = command("explain", "dense é.mlir", "w.npy", "--placement=all", "--compare")
    assert "dense é.mlir:3" in out and "own error" in out and "[1] are made up" in err
    out, _ = command("explain", "dense é.mlir", "--placement=all", "--soc", "8 Gen 3", "--soc", "SA8797")
    assert [line.split("  ")[0] for line in out.splitlines()[:3]] == ["chip", "8 Gen 3", "SA8797"]


def test_export_freezes_only_real_values(command):
    np.savez("both.npz", w=W, x=X)
    assert "input arg1: float32 [4, 16]\n  output" in command("export", "dense é.mlir", "both.npz", "-o", "m.dlc").out
    manifest = json.loads(Path("m.dlc.json").read_text())
    assert (manifest["format"], manifest["functions"][0]["frozen"]) == ("dlc", ["arg0"])
    assert "input arg0" in command("export", "dense é.mlir", "-o", "m.bin").out
    assert "need their real values" in command("export", "dense é.mlir", "-o", "m.bin", "--frozen", "0", code=1).err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["explain", "absent.mlir"], "No such file or directory: 'absent.mlir'"),
        (["explain", "w.npy"], "jax.export"),
        (["explain", "notes.txt"], "cannot read notes.txt as StableHLO"),
        (["explain", "dense é.mlir", "notes.txt"], "notes.txt is no whole .npy"),
        (["explain", "dense é.mlir", "1=w.npy"], "w.npy holds float32[16, 8], but argument 1 is float32[4,16]"),
        (["explain", "dense é.mlir", "--soc", "Z80"], 'unknown soc "Z80"'),
        (["export", "dense é.mlir", "-o", "absent/m.bin"], "its folder does not exist"),
    ],
)
def test_bad_input_gets_one_message(command, words, cause):
    Path("notes.txt").write_text("no program")
    out, err = command(*words, code=1)
    assert cause in err and "Traceback" not in err and out == ""


@pytest.mark.parametrize("action", [["explain"], ["export", "-o", "out.bin"]])
@pytest.mark.parametrize(
    ("name", "data", "way"),
    [
        ("model.keras", b"PK\3\4\0", "keras.saving.load_model"),
        ("model.ONNX", b"\x08\x09\x12\x07pytorch", "does not read ONNX"),
        ("model.bin", bytes(range(256)), "jax-qnn-run"),
        ("model.pt", b"", "torchax.extract_jax"),
        ("model", b"\x7fELF\0\0\0", "neither StableHLO nor"),
        ("model.xyz", b"\xff\xfe\x01", "as StableHLO"),
    ],
)
def test_a_file_of_another_kind_gets_the_way_to_a_program(command, action, name, data, way):
    Path(name).write_bytes(data)
    out, err = command(action[0], name, *action[1:], code=1)
    assert way in err and "jax.export.export(jax.jit(f))" in err and "Traceback" not in err and out == ""


def test_a_program_is_read_whatever_its_name(command):
    Path("model.bin").write_bytes(jax.export.export(jax.jit(dense))({"w": W}, X).serialize())
    assert "dot_general" in command("explain", "model.bin", "--full").out


def test_diff_compares_two_saved_reports(command):
    for name, placement in (("before.json", "host"), ("after.json", "all")):
        Path(name).write_text(command("explain", "dense é.mlir", "--placement", placement, "--json").out)
    assert "host -> graph 0" in command("diff", "before.json", "after.json", "--html", "changes.html").out
    assert "No longer on the host" in Path("changes.html").read_text()
    assert "w.npy is not the report of one chip" in command("diff", "before.json", "w.npy", code=1).err


def test_explain_prices_advice(command):
    out, _ = command("explain", "dense é.mlir", "--placement=all", "--tune=off", "--frozen", "--advise", "freeze")
    assert "Freeze arg0" in out


def test_an_integer_that_does_not_fit_its_argument_is_refused(command):
    Path("ids.mlir").write_text(jax.jit(lambda ids: ids + 1).lower(np.zeros(2, np.int8)).as_text())
    np.save("ids.npy", [1, 300])
    assert "argument 0, of int8, cannot hold" in command("explain", "ids.mlir", "ids.npy", code=1).err


def test_cache_clears_only_its_own_files(command, tmp_path):
    (tmp_path / f"{'0a' * 16}.jaxqnn").write_bytes(bytes(2000))
    assert "1 file, 2.0 kB" in in_a_new_process("cache", "clear", JAX_QNN_CACHE_DIR=str(tmp_path)).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dense é.mlir", "w.npy"]


def test_bench_prints_a_table_without_the_simulators_time(command, npu, monkeypatch):
    monkeypatch.setenv("JAX_QNN_TUNE", "off")
    monkeypatch.setattr("jax_qnn._cli.bench._SECONDS", 1e-9)
    with npu.watch() as seen:
        out, err = command("bench", "--layer", "conv_64")
    on_cpu, on_npu = ([cell.strip() for cell in line.split("|")[2:-1]] for line in out.splitlines()[-2:])
    assert (on_cpu[0], float(on_cpu[1]) > 0, err) == ("XLA:CPU", True, "")
    assert on_npu[:2] == ["QNN htp simulator", "not measured"] and on_npu[3] == f"{seen.cycles // seen.launches:,}"
    assert float(on_npu[4]) < 5e-3


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setattr("jax_qnn._spinner._QUIET_SECONDS", 0)
    with spinner("Working"):
        time.sleep(0.05)
    assert capsys.readouterr().err == ""
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        with spinner("Working"):
            assert b"Working (0 s)" in os.read(screen, 100)
    os.close(screen)
