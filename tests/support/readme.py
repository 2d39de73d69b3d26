"""The README's first program, as a user would paste it."""

import re
from pathlib import Path

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
PROGRAM = re.findall(r"```python\n(.*?)```", README, re.DOTALL)[0]


def check_output(text: str) -> None:
    """It prints an array of which every element is 512, and then a report."""
    array, _, report = text.partition("]]")
    assert set(re.findall(r"\d+\.\d*", array)) == {"512."}
    assert "1 NPU graph" in report
