"""Builds and steers snapdragon.c, the library that plays a device."""

import ctypes
import importlib.util
import os
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
X_ELITE = "60 73 8 60"  # the id, architecture and VTCM that it reports, and the id that it simulates


def build(source, library):
    flags = ["-O1", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{HERE.parents[1] / 'src'}"]
    subprocess.run(["cc", *flags, HERE / source, "-o", library, "-ldl"], check=True)


def wheel_folder():
    return Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent


def install(root: Path) -> dict[str, object]:
    """Fills `root` as a board's would be, and returns the variables that make a process use it."""
    folder = root / "device"
    folder.mkdir()
    build("snapdragon.c", folder / "libQnnHtp.so")
    (folder / "libcdsprpc.so").symlink_to("libQnnHtp.so")
    for name in ("libQnnSystem.so", "libQnnIr.so"):
        (folder / name).symlink_to(wheel_folder() / name)
    for hexagon in (73, 75, 79, 81):
        (folder / f"libQnnHtpV{hexagon}Skel.so").touch()
    return {
        "JAX_QNN_LIBRARY_DIR": folder,
        "JAX_QNN_CACHE_DIR": root / "cache",
        "JAX_QNN_SOC": None,
        "JAX_PLATFORMS": None,
        "ADSP_LIBRARY_PATH": None,
        "DSP_LIBRARY_PATH": None,
        "STAND_IN_REAL": wheel_folder(),
        "STAND_IN_CHIP": X_ELITE,
        "STAND_IN_LOCKS": root / "sessions",
        "STAND_IN_SESSIONS": 2,  # of a board's four, once the system has taken its own
    }


def install_laptop(root: Path) -> dict[str, object]:
    """As `install`, with the x86-64 libraries beside the device's, as Windows has them."""
    (root / "x86_64-linux-clang").symlink_to(wheel_folder())
    return install(root)


class Device(ctypes.Structure):
    """The library's state, in this process."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for line in (
            "launches copied_bytes loads allocations registrations votes votes_beside_launches misuses",
            "compiles mapped_compiles",
            "contexts blocks handles voters mapped_bytes last_input last_output last_binary",
            "staging_bytes spill_bytes",
            "corner wake_us scales governor polling_us latency_us",
            "restarts coming_restarts capacity fails_allocations refuses_votes delay_us marked_binary marked_delay_us",
        )
        for name in line.split()
    )

    @classmethod
    def attach(cls):
        return cls.in_dll(ctypes.CDLL(str(Path(os.environ["JAX_QNN_LIBRARY_DIR"]) / "libQnnHtp.so")), "stand_in")

    def snapshot(self):
        return type(self).from_buffer_copy(self)

    @property
    def vote(self):
        return self.corner, self.wake_us, bool(self.scales), self.polling_us


def eventually(condition, meanwhile=lambda: time.sleep(0.005)):
    """Whether `condition()` comes true. Votes are cast by a thread of their own."""
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        meanwhile()
    return time.monotonic() < deadline
