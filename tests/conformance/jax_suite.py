"""Runs JAX's own tests on the qnn platform, and prints a table of the outcomes.

    python tests/conformance/jax_suite.py PATH_OF_A_JAX_CHECKOUT [lax_test fft_test ...]

The checkout must be at the tag of the installed JAX. Only its tests/ folder is used.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

SUITES = (
    "lax_test",
    "lax_control_flow_test",
    "lax_numpy_indexing_test",
    "lax_autodiff_test",
    "lax_vmap_test",
    "lax_numpy_test",
    "lax_numpy_reducers_test",
    "nn_test",
    "random_test",
    "linalg_test",
    "fft_test",
    "python_callback_test",
    "api_test",
    "array_test",
    "export_test",
    "custom_api_test",
    "batching_test",
    "checkify_test",
    "ode_test",
    "lax_scipy_test",
    "lax_scipy_sparse_test",
    "lax_scipy_special_functions_test",
    "lax_scipy_spectral_dac_test",
    "scipy_fft_test",
    "scipy_interpolate_test",
    "scipy_ndimage_test",
    "scipy_optimize_test",
    "scipy_signal_test",
    "scipy_spatial_test",
    "scipy_stats_test",
)
# The tests that docs/jax-tests.md gives a reason for. Any other failure fails the command.
KNOWN_FAILURES = re.compile(
    r"testArrayCopy|test_trivial_computations|test_platform_dependent|test_default_export_platform|testSchurBatching"
    r"|test_jit_lower_compile_with_compiler_options_invalid|TestLBFGS\.test_minimize\d"
    r"|testSuccessOnComplexPlane.*(cosh|sinh|tan)"
)
HERE = Path(__file__).resolve().parent


def pytest_configure():
    """Run by pytest, which loads this file as a plugin. Many tests skip on a platform that they do not know, so we let
    them take ours for another. That selects tests and tolerances, and moves no computation."""
    import jax
    import jax._src.test_util  # defines the flag

    jax.config.update("jax_test_dut", os.environ["DEVICE_UNDER_TEST"])


def outcome(case):
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def run_suite(checkout, suite, environment, logs):
    """The outcome of each test, by its name. Pytest runs outside the checkout, to import the installed JAX."""
    report = logs / f"{suite}.xml"
    report.unlink(missing_ok=True)
    tests = checkout / "tests"
    options = ["-q", "--tb=short", "-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", f"--junitxml={report}"]
    options += ["--capture=no"]  # some tests capture the standard output themselves
    with (logs / f"{suite}.log").open("w") as log:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            Path(__file__).stem,
            *options,
            f"--rootdir={tests}",
            tests / f"{suite}.py",
        ]
        subprocess.run(command, cwd=logs, env=environment, stdout=log, stderr=subprocess.STDOUT, check=False)
    if not report.exists():
        return {f"{suite} crashed": "failed"}
    return {
        f"{case.get('classname')}.{case.get('name')}": outcome(case)
        for case in ElementTree.parse(report).iter("testcase")
    }


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--cases", default="10", help="JAX_NUM_GENERATED_CASES: samples of each parameterized test")
    parser.add_argument("--placement", default="auto")
    parser.add_argument(
        "--selection", choices=("cpu", "qnn"), default="cpu", help="run the tests meant for this platform"
    )
    parser.add_argument("--logs", type=Path, help="a folder for pytest's output; by default a new temporary one")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    logs = (arguments.logs or Path(tempfile.mkdtemp(prefix="jax_suite_"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "JAX_PLATFORMS": "qnn,cpu",
        "JAX_NUM_GENERATED_CASES": arguments.cases,
        "JAX_QNN_PLACEMENT": arguments.placement,
        "DEVICE_UNDER_TEST": arguments.selection,
        "PYTHONPATH": os.pathsep.join(map(str, [HERE, HERE.parents[1] / "python"])),
    }
    print("| File | Passed | Failed | Skipped | Pass rate |\n|---|--:|--:|--:|--:|")
    failures = []
    for suite in arguments.suites:
        outcomes = run_suite(arguments.checkout.resolve(), suite, environment, logs)
        counts = Counter(outcomes.values())
        rate = counts["passed"] / max(counts["passed"] + counts["failed"], 1)
        print(f"| {suite} | {counts['passed']} | {counts['failed']} | {counts['skipped']} | {rate:.1%} |", flush=True)
        failures += [name for name, result in outcomes.items() if result == "failed"]
    print("", *(f"FAILED {name}" for name in failures), f"Logs: {logs}", sep="\n")
    return int(not all(map(KNOWN_FAILURES.search, failures)))


if __name__ == "__main__":
    sys.exit(main())
