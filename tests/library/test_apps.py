"""The C programs of examples/apps, built against the package, give JAX's answers with their products on the NPU."""

import importlib
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jax_qnn
from library.building import ROOT, build_with_cmake

pytestmark = pytest.mark.apps


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The variable JaxQnn_DIR names another installation than the one that this process uses."""
    package = os.environ.get("JaxQnn_DIR", jax_qnn.get_cmake_dir())  # noqa: SIM112  (CMake's spelling)
    return build_with_cmake(ROOT / "examples/apps", tmp_path_factory.mktemp("apps"), f"-DJaxQnn_DIR={package}")


def numbers(text, word):
    lines = [line for line in text.splitlines() if line.startswith(word)]
    return np.array([re.findall(r"-?[\d.]+", line) for line in lines], float)


@pytest.mark.parametrize(
    ("name", "word", "shape", "tolerances"),
    [
        ("classify", "class", (5, 2), [0, 5e-3]),
        ("detect", "class", (4, 6), [0, 5e-3, 0.1, 0.1, 0.1, 0.1]),
        ("transcribe", "tokens", (1, 13), 0),
    ],
)
def test_an_app_matches_jax(folder, npu, name, word, shape, tolerances):
    assert len(Path(ROOT, f"examples/apps/{name}.c").read_text().splitlines()) < 80
    manifest, expected = importlib.import_module(f"examples.apps.{name}").main(folder)
    (plan,) = manifest["functions"][0]["plans"]
    with npu.watch() as seen:
        done = subprocess.run(
            [folder / name, f"{name}.bundle", f"{name}.input"], cwd=folder, capture_output=True, text=True
        )
    print(
        f"{manifest['bytes']:,} bytes, {len(plan['graphs'])} graphs, {seen.launches} launches, {seen.cycles:,} cycles"
    )
    print(plan["products_on_host"], expected, done.stdout, sep="\n")
    assert (done.returncode, done.stderr) == (0, "")
    got, wanted = numbers(done.stdout, word), numbers(expected, word)
    assert got.shape == wanted.shape == shape
    assert (abs(got - wanted) <= tolerances).all()
    assert seen.launches >= len(plan["graphs"]) >= 1
    on_host = [product["reason"] for product in plan["products_on_host"]]
    assert len(on_host) == (name == "transcribe")  # its mel filters, which ask for float32
    assert all("asks for more precision" in reason for reason in on_host)
