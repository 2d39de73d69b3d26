"""Runs the code of docs/tutorial.md as a reader would, in a new folder: make test-tutorial"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(language):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def test_the_tutorial_ends_with_a_cat_from_the_npu(tmp_path):
    shutil.copy(ROOT / "examples/classify_photo.py", tmp_path)
    for name, language in (("tutorial.py", "python"), ("main.c", "c"), ("CMakeLists.txt", "cmake"), ("run.sh", "sh")):
        (tmp_path / name).write_text(blocks(language), encoding="utf-8")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_QNN_")}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment |= {"PYTHONPATH": str(ROOT / "python"), "JAX_QNN_CACHE_DIR": str(tmp_path / "cache")}
    command = "python tutorial.py && sh -e run.sh"
    result = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0 and "QnnWarning" not in result.stderr
    assert "float16 -> w8a8" in result.stdout
    assert 281 <= int(re.search(r"^class (\d+)", result.stdout, re.MULTILINE)[1]) <= 285
    assert result.stdout.endswith("launches on the NPU: 1\nruns on the host: 0\n")
