"""Prints CI's closing line, from a folder of JUnit files, where the file `failed` names the steps that did."""

import sys
from pathlib import Path
from xml.etree import ElementTree

folder = Path(sys.argv[1])
failed_steps = (folder / "failed").read_text().splitlines() if (folder / "failed").exists() else []
cases = [case for file in folder.glob("*.xml") for case in ElementTree.parse(file).iter("testcase")]
failed = sum(case.find("failure") is not None or case.find("error") is not None for case in cases)
skipped = sum(case.find("skipped") is not None for case in cases)
passed = len(cases) - failed - skipped

for step in failed_steps:
    print("FAILED:", step)
failed = max(failed, len(failed_steps))  # a build or a linter fails without any test failing
print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
sys.exit(1 if failed or not passed else 0)
