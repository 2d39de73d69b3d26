"""The device path, on a library that plays a Snapdragon. A process has one QNN library, so each test starts its own."""

import json
import os
import shutil
import subprocess

import numpy as np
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


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    return snapdragon.install_laptop(tmp_path_factory.mktemp("laptop")) | {"PYTHONPATH": PATH}


def test_votes_shared_memory_recovery_and_measured_time(run_python, laptop):
    script = str(snapdragon.HERE / "on_snapdragon.py")
    arguments = ["-q", "-p", "no:cacheprovider", "--noconftest", "-c", os.devnull, script]
    assert " passed" in run_python(f"import pytest; raise SystemExit(pytest.main({arguments}))", **laptop).stdout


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
    ran = run_python(RUN_A_LAYER, **board, TUNE="full", JAX_QNN_LOG="debug")
    assert ran.stderr.count("jax_qnn: timed ") > 3
    assert " 0 cycles" not in ran.stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"STAND_IN_VERSION": "v2.28.0.241029"}, "it is QAIRT v2.28.0.241029, and jax_qnn needs 2.47 to 2.51"),
        ({"STAND_IN_SESSIONS": 0}, "could not create the device (error 14002).\nThe library loaded, but the NPU did"),
        ({"STAND_IN_CHIP": "37 68 4 37"}, "Failed to load skel"),
    ],
)
def test_an_unusable_device_is_named_and_leaves_jax_on_the_cpu(run_python, board, changes, words):
    platform, error = run_python(ASK_FOR_THE_DEVICE, **board | changes).stdout.split("\n", 1)
    assert platform == "cpu"
    assert words in error
    is_the_npu = "STAND_IN_VERSION" not in changes
    assert ("libc++.so.1" in error, "pip install" in error) == (is_the_npu, not is_the_npu)


EXPORT_FOR_A_PHONE = """
    import jax_qnn, numpy as np
    w = np.ones((32, 32), np.float32)
    np.save("x.npy", w)
    for path, soc in [("phone.bin", "8 Elite"), ("phone.dlc", "8 Elite"), ("own.bin", "X Plus")]:
        try:
            manifest = jax_qnn.export(lambda x: x @ w, np.tril(w), path=path, soc=soc)
            print(manifest["chip"]["id"], manifest["functions"][0]["verified_error"] is not None)
        except Exception as error:
            print(error)
    report = jax_qnn.explain(lambda x: x @ w, w, placement="all", tune="off")
    print(report.cost_soc, bool(report.cycles))
"""


def run_exported(folder, name, variables):
    merged = os.environ | variables
    environment = {key: str(value) for key, value in merged.items() if value is not None}
    program = TESTS.parent / "python" / "jax_qnn" / "lib" / "jax-qnn-run"
    command = [program, name, "x.npy", "--output", "out"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_a_board_exports_only_for_its_own_chip(run_python, board, tmp_path):
    refusal, dlc, own, priced = run_python(EXPORT_FOR_A_PHONE, **board).stdout.splitlines()
    assert "cannot export for SM8750 here" in refusal
    assert "which is SC8380XP" in refusal
    assert not list(tmp_path.glob("phone.bin*"))
    assert (dlc, own, priced) == ("69 False", "60 True", "SC8380XP False")

    ran = run_exported(tmp_path, "own.bin", board)
    assert ran.returncode == 0, ran.stderr
    np.testing.assert_allclose(np.load(tmp_path / "out" / "output.npy"), 32, rtol=2e-3)
    ran = run_exported(tmp_path, "own.bin", board | {"STAND_IN_CHIP": "85 73 8 85"})
    assert "SC8380XP, which takes floats. This is SM8735, which takes none" in ran.stderr


def test_a_laptop_prices_and_exports_for_other_chips_with_the_x86_libraries(run_python, laptop, board, tmp_path):
    assert run_python(EXPORT_FOR_A_PHONE, **laptop).stdout.splitlines() == [
        "69 False",
        "69 False",
        "60 True",
        "SA8255 True",
    ]
    ran = run_exported(tmp_path, "phone.bin", board | {"STAND_IN_CHIP": "69 79 8 69", "STAND_IN_TELLS": 1})
    assert ran.returncode == 0, ran.stderr  # the runner holds the manifest to the chip that the binary records
    assert "loaded a graph for 6 HVX threads" in ran.stderr
    assert json.loads((tmp_path / "phone.bin.json").read_text())["chip"]["hexagon"] == 79


def test_a_bundle_from_a_laptop_runs_on_each_of_its_chips(run_python, laptop, board, tmp_path):
    script = """
    import jax_qnn, numpy as np
    w = np.ones((32, 32), np.float32)
    np.save("x.npy", w)
    jax_qnn.export(lambda x: x @ w, w, path="m.bundle", soc=["X Elite", "8 Elite"], placement="all", tune="off")
    """
    run_python(script, **laptop)
    for chip, name in (("60 73 8 60", "SC8380XP"), ("69 79 8 69", "SM8750")):
        ran = run_exported(tmp_path, "m.bundle", board | {"STAND_IN_CHIP": chip, "STAND_IN_TELLS": 1})
        assert f"main on {name}, QAIRT" in ran.stdout and "1 on the NPU, 0 on the host" in ran.stdout, ran.stderr
        np.testing.assert_allclose(np.load(tmp_path / "out" / "output.npy"), 32, rtol=2e-3)
    assert "loaded a graph for 6 HVX threads" in ran.stderr  # so it was not the laptop's own binary


def test_x86_libraries_that_do_not_load_cost_only_what_needs_them(run_python, tmp_path):
    board = snapdragon.install(tmp_path)
    (tmp_path / "x86_64-linux-clang").mkdir()
    (tmp_path / "x86_64-linux-clang" / "libQnnHtp.so").touch()
    told = run_python(EXPORT_FOR_A_PHONE, **board).stdout
    assert "only Qualcomm's x86-64 library compiles for another chip" in told
    assert not list(tmp_path.glob("phone.bin*"))
    assert told.endswith("69 False\n60 True\nSA8255 False\n")


def test_the_parent_compiles_when_a_worker_cannot_open_the_npu(run_python, board):
    script = """
    from devices.snapdragon import Device
    x = np.linspace(0, 1, w.size, dtype=np.float32).reshape(w.shape)
    jax_qnn.export({"a": (lambda x: x @ w, x), "b": (lambda x: x @ w + 1, x)}, path="two.bin", share_weights=False)
    print(Device.attach().compiles, Device.attach().mapped_compiles)
    """
    ran = run_python(RUN_A_LAYER + script, **board | {"STAND_IN_SESSIONS": 1, "JAX_QNN_CACHE_DIR": "off"})
    # Each function is compiled alone, to be verified, and then once more for the file.
    assert ran.stdout.splitlines() == ["Snapdragon X Elite SC8380XP, Hexagon v73 32", "4 0"]
    assert ran.stderr == ""


def test_a_report_needs_only_one_session_for_its_workers(run_python, board):
    """This chip has a cost model, so each layer is priced on the device."""
    script = """
    import jax, jax_qnn, numpy as np
    from devices.snapdragon import Device
    w = np.ones((32, 32), np.float32)
    report = jax_qnn.explain(lambda x: jax.nn.softmax(jax.numpy.tanh(x @ w) @ w[:, :8]), w, placement="all", tune="off")
    print(report.cost_soc, sum(bool(layer.cycles) for layer in report.layers) > 2, Device.attach().compiles)
    """
    assert run_python(script, **board | {"STAND_IN_CHIP": "77 73 8 77"}).stdout == "QCS9100 True 0\n"


def test_our_skels_are_found_when_the_other_search_path_is_set(run_python, board):
    assert run_python(RUN_A_LAYER, **board | {"DSP_LIBRARY_PATH": "/theirs"}).stdout.endswith("v73 32\n")


def test_the_switch_to_the_drivers_own_qnn_is_a_warning(run_python, board, tmp_path):
    shutil.copy(board["JAX_QNN_LIBRARY_DIR"] / "libQnnHtp.so", tmp_path)  # without its skels
    ran = run_python(RUN_A_LAYER, **board | {"JAX_QNN_LIBRARY_DIR": tmp_path, "STAND_IN_USER_DRIVER": 1})
    assert ran.stdout.endswith("v73 32\n")
    assert ran.stderr.count("QNN switched to the copy of itself in the NPU's driver") == 1


@pytest.mark.parametrize(
    ("chip", "kind"),
    [("0 73 8 60", "X Elite SC8380XP, Hexagon v73"), (f"{2**31 - 1} 81 8 88", "X2 Elite SC8480XP, Hexagon v81")],
)
def test_a_laptop_that_does_not_tell_its_id_is_known_by_its_architecture(run_python, board, chip, kind):
    assert run_python(RUN_A_LAYER, **board | {"STAND_IN_CHIP": chip}).stdout == f"Snapdragon {kind} 32\n"


def test_qnn_is_asked_whether_an_unknown_chip_takes_floats(run_python, board):
    script = """
    import jax_qnn, numpy as np
    w = np.ones((32, 32), np.float32)
    print(jax_qnn.explain(lambda x: x @ w, w, placement="all", tune="off").host_ops[0].reason)
    """
    told = run_python(script, **board | {"STAND_IN_CHIP": "999 73 2 78"}).stdout
    assert told.startswith("SoC 999 (Hexagon v73) takes no floats")
    assert "jax_qnn.quantize" in told
