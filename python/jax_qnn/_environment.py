"""Where Qualcomm's libraries are, and what they drive. An earlier jax_qnn package had these functions."""

import os
from pathlib import Path
from typing import Any

import jax

from jax_qnn import _native, _plugin
from jax_qnn._internals.backends import PLATFORM


def set_qnn_sdk_root(path: str | os.PathLike[str]) -> None:
    """Sets QNN_SDK_ROOT. Call it before JAX first uses a device. A folder without QNN's libraries is passed over."""
    os.environ["QNN_SDK_ROOT"] = os.fspath(path)


def get_qnn_sdk_root() -> str | None:
    """QNN_SDK_ROOT, or None if it is not set."""
    return os.environ.get("QNN_SDK_ROOT") or None


def _library_dir() -> str | None:
    folder = _native.extension().library_dir() if _plugin.is_loaded() else None
    return os.fsdecode(folder) if folder else None


def is_qnn_sdk_available() -> bool:
    """Whether QNN's libraries were found, in an SDK or in the onnxruntime-qnn wheel."""
    folder = _library_dir()
    return folder is not None and any(Path(folder).glob("*QnnSystem.*"))


def is_native_available() -> bool:
    """Whether the compiled plugin loads."""
    return _plugin.is_loaded()


def get_backend_name() -> str:
    """The name of the platform in JAX."""
    return PLATFORM


def get_target_device_info() -> dict[str, Any]:
    """Describes the device. It starts JAX's backends; `device_kind` is None if ours could not start."""
    try:
        device_kind = jax.devices(PLATFORM)[0].device_kind
    except RuntimeError:
        device_kind = None
    return {
        "platform": PLATFORM,
        "device_kind": device_kind,
        "has_qnn_sdk": is_qnn_sdk_available(),
        "qnn_sdk_root": get_qnn_sdk_root(),
        "library_dir": _library_dir(),
    }
