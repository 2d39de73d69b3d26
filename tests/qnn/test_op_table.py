"""Qualcomm's names of ops stand in the op table alone."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLE = ROOT / "src" / "qnn" / "ops.def"


def test_no_other_source_spells_a_name():
    names = re.findall(r'^QNN_OP\(\w+, +("\w+")', TABLE.read_text(), re.MULTILINE)
    assert '"Conv2d"' in names
    sources = [*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("tools/**/*.[ch]"), *ROOT.glob("python/**/*.py")]
    texts = {file.name: file.read_text() for file in sources}
    assert [(file, name) for file, text in texts.items() for name in names if name in text] == []
