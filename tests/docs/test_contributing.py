"""The worked example of CONTRIBUTING.md is real output, and what the page names exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
EXCERPTS = dict(re.findall(r"<!-- (\S+) -->\n```text\n(.*?)```", PAGE, re.DOTALL))


def without_ids(text):
    """JAX's versions number the values differently."""
    return re.sub(r"%\d+", "%", text)


def pattern_of(excerpt):
    """`...` stands for a part of its line, or for any lines if it is alone."""
    lines = without_ids(excerpt).splitlines()
    return "".join(
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in lines
    )


def test_the_worked_example_writes_what_the_page_shows(npu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {})
    for name in re.findall(r"`(\d\d-[\w-]+\.(?:ir|qnn))`", PAGE):
        assert (tmp_path / "out" / "jit_classify-0" / name).exists()
    assert len(EXCERPTS) == PAGE.count("```text")
    for name, excerpt in EXCERPTS.items():
        written = re.sub(r"  # .*", "", (tmp_path / "out" / name).read_text())
        assert re.search(pattern_of(excerpt), without_ids(written)), f"{name} is now:\n{written}"


def test_the_paths_exist():
    paths = re.findall(r"`((?:src|tests|\.ci)/[\w./]*)`", PAGE)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_the_make_targets_exist():
    rules = "".join(path.read_text() for path in (ROOT / "Makefile", *ROOT.glob("mk/*.mk")))
    targets = set(" ".join(re.findall(r"^\.PHONY:(.*)", rules, re.MULTILINE)).split())
    assert set(re.findall(r"(?:`|^)make ([\w-]+)", PAGE, re.MULTILINE)) - targets == set()


@pytest.mark.parametrize("name", re.findall(r"^\w+_PASS\((\w+)\)", (ROOT / "src/passes/passes.def").read_text(), re.M))
def test_the_architecture_describes_each_pass(name):
    assert f"| `{name}` |" in (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
