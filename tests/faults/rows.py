"""Reads src/target/faults.def."""

import dataclasses
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STRINGS = r'((?:\s*"[^"]*")+)'
ROW = re.compile(rf'^FAULT\(\w+, "(\w+)", (\w+), (\w+),{STRINGS},{STRINGS}\)$', re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Fault:
    id: str
    numbers: str  # the name in the enum Numbers
    last_release: int | None  # None if it is not fixed
    symptom: str
    workaround: str

    def is_fixed_in(self, release):
        return self.last_release is not None and release > self.last_release


def read_faults():
    text = (ROOT / "src/target/faults.def").read_text()
    rows = ROW.findall(text)
    assert len(rows) == text.count("\nFAULT("), "a row of faults.def is laid out in a new way"
    return {
        name: Fault(name, numbers, None if last == "NOT_FIXED" else int(last), *map(joined, sentences))
        for name, numbers, last, *sentences in rows
    }


def joined(literals):
    return "".join(re.findall(r'"([^"]*)"', literals))


FAULTS = read_faults()
