"""Run JAX's primitive harnesses on the qnn backend, and compare each result with XLA:CPU's.

    python tests/conformance/run.py [--python OTHER_ENVIRONMENT/bin/python]... [--placement all]

Fails on any failure that known_failures.toml does not list, and on any crash.
"""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
KNOWN = tomllib.loads((HERE / "known_failures.toml").read_text())["failure"]


@dataclasses.dataclass
class Tally:
    version: str = ""
    passed: int = 0
    on_npu: int = 0  # of those that passed
    skipped: int = 0  # XLA:CPU cannot run them
    failed: int = 0
    new: dict[str, str] = dataclasses.field(default_factory=dict)  # the failures that are not known

    @property
    def done(self):
        return self.passed + self.skipped + self.failed

    def count(self, outcome, placement):
        if outcome.get("skipped"):
            self.skipped += 1
        elif not outcome["failure"]:
            self.passed += 1
            self.on_npu += outcome["npu"]
        else:
            self.failed += 1
            is_known = not outcome.get("crashed") and any(
                re.match(known["names"], outcome["name"]) and known.get("placement", placement) == placement
                for known in KNOWN
            )
            if not is_known:
                self.new[outcome["name"]] = outcome["failure"]
            print(f"{'known' if is_known else 'NEW'}: {outcome['name']}\n    {outcome['failure']}", flush=True)


def run_harnesses(python=sys.executable, *, x64, placement="host", pattern="", one_in=1, cache=None):
    """Run the harnesses in a child process, and after a crash, the rest of them in another."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(HERE.parents[1] / "python"), str(HERE.parent)]),
        "JAX_PLATFORMS": "qnn,cpu",
        "JAX_ENABLE_X64": str(int(x64)),
        "JAX_QNN_PLACEMENT": placement,
    }
    tally = Tally()
    while True:
        job = {"pattern": pattern, "one_in": one_in, "start": tally.done, "cache": cache}
        command = [python, "-m", "conformance.cases", json.dumps(job | {"counts_launches": placement != "host"})]
        running = None
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
            for event in (json.loads(line) for line in child.stdout if line.startswith("{")):
                tally.version = event.get("version", tally.version)
                running = event.get("starting")
                if "name" in event:
                    tally.count(event, placement)
        if child.returncode == 0:
            return tally
        if not running:
            raise subprocess.CalledProcessError(child.returncode, command)
        tally.count({"name": running, "failure": f"exit status {child.returncode}", "crashed": True}, placement)


def report(tally, x64, placement):
    total = tally.passed + tally.failed
    launches = f", {tally.on_npu} of them on the NPU" if placement != "host" else ""
    print(
        f"JAX {tally.version}, x64 {'on' if x64 else 'off'}, placement={placement}: {tally.passed} of {total} match"
        f" ({tally.passed / max(total, 1):.2%}){launches}; XLA:CPU cannot run {tally.skipped} more",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", action="append", default=[], help="also run with this interpreter and its JAX")
    parser.add_argument("--x64", choices=["off", "on"], help="only this setting")
    parser.add_argument("--placement", choices=["host", "all"], default="host")
    parser.add_argument("-k", dest="pattern", default="", help="only the names that match this regular expression")
    parser.add_argument("--one-in", type=int, default=1, metavar="N", help="only a fixed sample")
    parser.add_argument("--cache", help="a folder in which to keep XLA:CPU's results")
    options = parser.parse_args()
    shared = {name: getattr(options, name) for name in ("placement", "pattern", "one_in", "cache")}
    failed = False
    for python in [sys.executable, *options.python]:
        for x64 in [options.x64 == "on"] if options.x64 else [False, True]:
            tally = run_harnesses(python, x64=x64, **shared)
            report(tally, x64, options.placement)
            failed |= bool(tally.new)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
