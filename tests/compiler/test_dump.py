"""The option dump writes the program after each pass."""

import re
from pathlib import Path

import jax
import pytest

import jax_qnn
from support.on_npu import normal
from support.quantized import mlp, samples

PASSES = (Path(__file__).parents[2] / "src" / "passes" / "passes.def").read_text()
X = normal(0, 4, 16)


def files_in(folder):
    return {re.sub(r"^\d+-(graph0-)?", "", file.name): file.read_text() for file in sorted(folder.iterdir())}


def test_every_pass_leaves_a_file_with_types_and_encodings(tmp_path):
    quantized = jax_qnn.quantize(mlp, samples(4, 16), "w8a8")
    jax_qnn.explain(quantized, X, placement="all", dump=tmp_path / "new folder")
    (folder,) = (tmp_path / "new folder").iterdir()
    files = files_in(folder)
    program, graph = (re.findall(rf"^{kind}_PASS\((\w+)\)", PASSES, re.MULTILINE) for kind in ("PROGRAM", "GRAPH"))
    assert list(files) == [
        *(f"{name}.ir" for name in ("read", "freeze", *program, "place", "legalize")),
        *(f"{name}.qnn" for name in ("emit", *graph)),
        "prelude.ir",
    ]
    assert "dequantize" not in files["raise_quantized.ir"]
    assert re.search(r"dequantize.*bits=8", files["raise_encodings.ir"])
    assert "FakeQuant" in files["emit.qnn"] and "FakeQuant" not in files["choose_types.qnn"]
    assert re.search(r"uint8\[4,32\] {scale=.*} = FullyConnected", files["choose_types.qnn"])


def test_two_compiles_do_not_overwrite_each_other(tmp_path):
    for rows in 4, 5:
        jax.block_until_ready(jax_qnn.jit(mlp, placement="all", dump=tmp_path)(normal(0, rows, 16)))
    assert sorted("[5,16]" in files_in(folder)["read.ir"] for folder in tmp_path.iterdir()) == [False, True]


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "a file").touch()
    with pytest.raises(Exception, match="a file"):
        jax_qnn.explain(mlp, X, placement="all", dump=tmp_path / "a file" / "dumps")
