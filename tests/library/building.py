"""Builds with the CMake and Ninja that `make` has installed."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / "build" / "tools" / "bin"


def build_with_cmake(source, folder, *options, targets=()):
    configure = ["-S", source, "-B", folder, "-G", "Ninja", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}", *options]
    for command in ([TOOLS / "cmake", *configure], [TOOLS / "ninja", "-C", folder, *targets]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder
