import dataclasses
import importlib.util
import os
import re
import subprocess
import sys

import pytest

import jax_qnn
from chat.checkpoints import write_folder
from library.building import ROOT, build_with_cmake

# Only `make test` and `make test-chat` install what the example needs. The other targets select none of these tests.
if not importlib.util.find_spec("gguf"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama3"), "llama3")


@pytest.fixture(scope="session")
def wide_folder(tmp_path_factory):
    """Its steps have enough work to repay a launch."""
    return write_folder(tmp_path_factory.mktemp("wide"), "llama3", intermediate_size=5632)


@dataclasses.dataclass
class Transcript:
    status: int
    stdout: str
    stderr: str

    def numbers(self, label):
        """Those of each line that starts with the label."""
        lines = re.findall(rf"^{label}:([ \d]*)", self.stderr, re.MULTILINE)
        return [[int(word) for word in line.split()] for line in lines]


@pytest.fixture(scope="session")
def run_c_program(tmp_path_factory):
    options = f"-DJaxQnn_DIR={jax_qnn.get_cmake_dir()}", "-DCMAKE_C_FLAGS=-Wall -Werror -O1 -fsanitize=undefined"
    program = build_with_cmake(ROOT / "examples/chat", tmp_path_factory.mktemp("chat"), *options) / "chat"

    def run(lines, *arguments):
        data = lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
        done = subprocess.run([program, *map(str, arguments)], input=data, capture_output=True, timeout=1200)
        assert b"runtime error" not in done.stderr
        return Transcript(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    return run


@pytest.fixture
def ask_genie():
    """Returns the answer's tokens. Genie runs in a process of its own, and finds the meter in place of QNN."""

    def ask(folder, question, max_tokens):
        command = [sys.executable, "-m", "examples.chat.run_genie", folder, question, f"--max-tokens={max_tokens}"]
        environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
        environment["MALLOC_PERTURB_"] = "132"  # so that memory which is never cleared holds large numbers
        done = subprocess.run([*command, "--tokens"], cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [int(word) for word in done.stdout.splitlines()[-1].split()]

    return ask
