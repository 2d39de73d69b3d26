"""The device path, on a library that plays a Snapdragon. A process has one QNN library, so each test starts its own."""

import os
import shutil

import pytest

from devices import snapdragon

TESTS = snapdragon.HERE.parent
PATH = os.pathsep.join(map(str, [TESTS.parent / "python", TESTS]))

RUN_A_LAYER = """
    import os, jax, jax_qnn, numpy as np
    w = np.ones((32, 32), np.float32)
    layer = jax_qnn.jit(lambda x: x @ w, placement="strict", tune=os.environ.get("TUNE", "off"))
    print(jax.devices()[0].device_kind, round(float(layer(w)[0, 0])))
"""

ASK_FOR_THE_DEVICE = """
    import jax, jax_qnn
    print(jax.numpy.ones(2).sum().device.platform)
    try:
        jax.devices("qnn")
    except RuntimeError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return snapdragon.install(tmp_path_factory.mktemp("board")) | {"PYTHONPATH": PATH}


def test_votes_shared_memory_recovery_and_measured_time(run_python, board):
    script = str(snapdragon.HERE / "on_snapdragon.py")
    arguments = ["-q", "-p", "no:cacheprovider", "--noconftest", "-c", os.devnull, script]
    assert " passed" in run_python(f"import pytest; raise SystemExit(pytest.main({arguments}))", **board).stdout


def test_a_chip_that_we_do_not_know_runs_from_an_sdk_without_the_transport(run_python, board, tmp_path):
    lib = tmp_path / "qairt" / "2.51.0.1" / "lib"
    for folder in (
        "x86_64-linux-clang",
        "hexagon-v75/unsigned",
        "hexagon-v66/unsigned",
        "../../2.9.0.12/lib/x86_64-linux-clang",
    ):
        (lib / folder).mkdir(parents=True)
    shutil.copy(board["JAX_QNN_LIBRARY_DIR"] / "libQnnHtp.so", lib / "x86_64-linux-clang")
    (lib / "hexagon-v75/unsigned/libQnnHtpV75Skel.so").touch()
    (lib / "../../2.9.0.12/lib/x86_64-linux-clang/libQnnHtp.so").touch()
    changes = {"JAX_QNN_LIBRARY_DIR": None, "QNN_SDK_ROOT": tmp_path, "ADSP_LIBRARY_PATH": "/theirs"}
    changes |= {"STAND_IN_CHIP": "999 75 4 57", "STAND_IN_TELLS": 1}
    script = """
    import ctypes
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    print(getenv(b"ADSP_LIBRARY_PATH").decode())
    layer(w).block_until_ready()
    """
    ran = run_python(RUN_A_LAYER + script, **board | changes)
    assert ran.stdout.splitlines()[0].startswith("Snapdragon SoC 999, Hexagon v75 32")
    assert ran.stdout.splitlines()[1] == f"{lib}/hexagon-v75/unsigned;/theirs"
    assert ran.stderr.endswith("the vote was withdrawn\n")  # at exit, if not before


def test_without_a_cost_model_the_search_goes_by_the_clock(run_python, board):
    ran = run_python(RUN_A_LAYER, **board, STAND_IN_NO_COST_MODEL=1, TUNE="full", JAX_QNN_LOG="debug")
    assert ran.stderr.count("jax_qnn: timed ") > 3
    assert " 0 cycles" not in ran.stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"STAND_IN_VERSION": "v2.28.0.241029"}, "it is QAIRT v2.28.0.241029, and jax_qnn needs 2.47 to 2.51"),
        ({"STAND_IN_CHIP": "60 73 8 0"}, "could not create the device (error 14002)"),
    ],
)
def test_an_unusable_device_is_named_and_leaves_jax_on_the_cpu(run_python, board, changes, words):
    platform, error = run_python(ASK_FOR_THE_DEVICE, **board | changes).stdout.split("\n", 1)
    assert platform == "cpu"
    assert words in error
