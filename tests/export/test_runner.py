"""jax-qnn-run, on good files and bad."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from devices.snapdragon import wheel_folder
from jax_qnn import _native
from support.on_npu import assert_close, normal, on_cpu, weights

TABLE, W = jnp.asarray(normal(0, 10, 8)), jnp.asarray(weights(1, 8, 8))
X, IDS = np.abs(normal(2, 2, 3, 8)), np.array([[1, 2, 3], [9, 0, 4]], np.int32)


def model(x, ids):
    return (jnp.sqrt(x) + TABLE[ids]) @ W * 40


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    jax_qnn.export(model, X, IDS, path=folder / "model.bin", soc="8 Gen 3", tune="off", frozen_argnums=())
    np.save(folder / "x.npy", X)
    np.save(folder / "ids.npy", IDS)
    return folder


@pytest.fixture(autouse=True)
def folder(original, tmp_path, monkeypatch):
    """Each test works in its own copy."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "my modèle 模型"))


@pytest.fixture
def failure(run):
    def failure(*words):
        result = run("model.bin", *words or ["x.npy", "ids.npy", "--output", "out"])
        assert result.returncode == 1
        assert not list(Path().glob("out/*"))
        return result.stderr

    return failure


def edit_manifest(change):
    manifest = json.loads(Path("model.bin.json").read_text())
    change(manifest)
    Path("model.bin.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "store",
    [
        np.save,
        lambda path, array: np.save(path, np.asfortranarray(array)),
        lambda path, array: np.save(path, array.astype(array.dtype.newbyteorder(">"), order="F")),
        lambda path, array: np.save(path, array.astype(f">{array.dtype.kind}8")),
        lambda path, array: array.tofile(path),
    ],
    ids=["plain", "fortran", "big-endian", "wide", "raw"],
)
def test_every_way_to_store_the_inputs_gives_the_same(run, npu, store):
    store("é x.npy", X)
    store("é ids.npy", IDS)
    with npu.watch() as seen:
        result = run(Path("model.bin").absolute(), "ids=é ids.npy", "é x.npy", "--output", "é out/a", "--repeat=3")
    assert (result.returncode, result.stderr, seen.launches) == (0, "", 3)
    assert_close(np.load("é out/a/output.npy"), on_cpu(model, X, IDS))
    assert "simulator time, which says nothing of the NPU's: first" in result.stdout
    assert "measured" not in result.stdout


def test_a_damaged_binary(failure):
    data = bytearray(Path("model.bin").read_bytes())
    data[len(data) // 2] ^= 1
    Path("model.bin").write_bytes(data)
    assert "model.bin is damaged, or from another export than its manifest: its SHA-256" in failure()
    Path("model.bin").write_bytes(data[:-10])
    assert f"it has {len(data) - 10} bytes, and its manifest says {len(data)}" in failure()


def test_a_binary_for_another_chip(failure):
    message = failure("x.npy", "ids.npy", "--soc", "8 Gen 2")
    assert "for another chip: SM8650, with Hexagon v75. This is SM8550, with v73" in message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: m.update(qairt_version="v2.199.0.1"), "made by a newer QAIRT, v2.199.0.1, than these libraries"),
        (lambda m: m["chip"].update(soc="QCS8300", id=82), "for id 57, with Hexagon v75, but its manifest names QCS83"),
        (lambda m: m.update(version=3), "has version 3, and this program reads up to 2"),
        (lambda m: m.pop("sha256"), 'is damaged: "sha256" is missing'),
        (lambda m: m["functions"][0]["inputs"][0].update(shape=[1 << 30, 9]), 'inputs[0]: "shape"'),
        (lambda m: m["functions"][0]["outputs"][0].update(name="../x"), 'outputs[0]: "name"'),
    ],
)
def test_what_the_manifest_rules_out(failure, change, words):
    edit_manifest(change)
    assert words in failure()


def test_a_manifest_with_a_byte_order_mark(run, failure):
    text = Path("model.bin.json").read_text()
    Path("model.bin.json").write_text(text, encoding="utf-8-sig")
    assert run("model.bin", "x.npy", "ids.npy").returncode == 0
    Path("model.bin.json").write_text(text, encoding="utf-16")
    assert "it is UTF-16, not UTF-8" in failure()


def test_typed_by_its_bare_name_it_finds_the_libraries_of_its_environment(tmp_path):
    programs, packages = tmp_path / "env" / "bin", tmp_path / "env" / "lib" / "python3.12" / "site-packages"
    programs.mkdir(parents=True)
    packages.mkdir(parents=True)
    shutil.copy(_native.PLUGIN_PATH.with_name("jax-qnn-run"), programs)
    (packages / "onnxruntime_qnn").symlink_to(wheel_folder())
    command = ["jax-qnn-run", "model.bin", "x.npy", "ids.npy", "--output", "out"]
    result = subprocess.run(command, env={"PATH": os.fspath(programs)}, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert_close(np.load("out/output.npy"), on_cpu(model, X, IDS))


def test_a_manifest_that_is_cut_short_or_missing(failure):
    text = Path("model.bin.json").read_text()
    for length in range(0, len(text) - 2, 97):
        Path("model.bin.json").write_text(text[:length])
        assert "the manifest model.bin.json is damaged: it is not JSON" in failure()
    Path("model.bin.json").unlink()
    assert "needs its manifest: cannot read model.bin.json: No such file" in failure()


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("x", X[:1], "wrong shape: it holds float32 [1, 3, 8], and the model takes float32 [2, 3, 8]"),
        ("ids", IDS * 1.0, "wrong type: it holds float64 [2, 3], and the model takes int32 [2, 3]"),
        ("x", X * 1j, "not plain real numbers"),
        ("ids", IDS + 1, "input ids: element 3 is 10, outside the range of 0 to 9 that the export assumed"),
        ("ids", IDS.astype(np.int64) << 32, "does not fit in int32"),
        ("x", X * np.nan, "input x: element 0 is nan"),
        ("x", -X, f"test_runner.py:{model.__code__.co_firstlineno + 1} in jit(model)/sqrt: its operand is outside"),
    ],
)
def test_inputs_that_do_not_fit(failure, name, array, words):
    np.save(name, array)
    assert words in failure()


def test_input_files_that_are_cut_short(failure):
    data = Path("x.npy").read_bytes()
    for length, words in [(9, "header is cut short"), (150, "needs 192 bytes, and it has 22")]:
        Path("x.npy").write_bytes(data[:length])
        assert words in failure()
    Path("x.npy").write_bytes(bytes(100))
    assert "wrong size: 100 bytes, where float32 [2, 3, 8] takes 192" in failure()


def test_an_output_that_overflows(run, failure):
    jax_qnn.export(lambda x: x * x, X, path="model.bin")
    np.save("x", X * 1000)
    assert "output output overflowed" in failure("x.npy")
    assert run("model.bin", "x.npy", "--no-checks").returncode == 0


def test_a_wrong_command_line(run, failure, npu):
    assert "takes 2 inputs (x, ids), and got 1" in failure("x.npy")
    assert "y=x.npy names no input and no file" in failure("y=x.npy", "ids.npy")
    assert "cannot read absent.npy: No such file" in failure("absent.npy", "ids.npy")
    with npu.watch() as seen:
        assert "cannot write x.npy/output.npy: Not a directory" in failure("x.npy", "ids.npy", "--output", "x.npy")
    assert seen.launches == 0
    for words in ([], ["model.bin", "--repeat", "0"], ["model.bin", "--quick"], ["model.bin", "--output"]):
        result = run(*words)
        assert (result.returncode, "usage:" in result.stderr) == (2, True)


def test_a_manifest_of_version_1_still_reads(run):
    result = run("model.bin", "--info", "--manifest", Path(__file__).with_name("manifest_v1.json"))
    assert "  input ids: int32 [2, 3], from 0 to 9\n  output output: float32 [2, 3, 8]\n" in result.stdout
