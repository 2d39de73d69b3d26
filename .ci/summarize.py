"""Prints CI's closing line, from a folder of JUnit files and the names of the steps that failed."""

import sys
from pathlib import Path
from xml.etree import ElementTree

folder, *failed_steps = sys.argv[1:]
cases = [case for file in Path(folder).glob("*.xml") for case in ElementTree.parse(file).iter("testcase")]
failed = sum(case.find("failure") is not None or case.find("error") is not None for case in cases)
skipped = sum(case.find("skipped") is not None for case in cases)
passed = len(cases) - failed - skipped

for step in failed_steps:
    print("FAILED:", step)
failed = max(failed, len(failed_steps))  # a build or a linter fails without any test failing
print(f"{passed} passed, {failed} failed" + (f", {skipped} skipped" if skipped else ""))
sys.exit(1 if failed or not passed else 0)
