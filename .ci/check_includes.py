"""Checks that includes point one way: a folder of src/ includes only itself and the folders before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "base",
    "target",
    "qnn",
    "ir",
    "bytecode",
    "host",
    "npu",
    "bundle",
    "library",
    "passes",
    "lower",
    "compiler",
    "runtime",
    "export",
    "report",
    "pjrt",
]
SOURCES = Path(__file__).resolve().parent.parent / "src"


def violations() -> Iterator[str]:
    for path in sorted(SOURCES.glob("*/**/*.*")):
        folder = path.relative_to(SOURCES).parts[0]
        if folder not in ORDER:
            yield f"{path}: {folder}/ has no place in the order of folders"
            continue
        for included in re.findall(r'^#\s*include "([^"]+)"', path.read_text(), re.MULTILINE):
            if included != "jax_qnn.h" and included.split("/")[0] not in ORDER[: ORDER.index(folder) + 1]:
                yield f"{path}: {folder}/ may not include {included}"


sys.exit("\n".join(violations()) or None)
