"""The plugin's own extension of the PJRT API, through ctypes. It mirrors src/pjrt/extension.h."""

import contextlib
import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

PLUGIN_PATH = Path(__file__).parent / "lib" / f"jax_qnn_plugin.{'dll' if sys.platform == 'win32' else 'so'}"

BACKENDS = ("htp", "gpu", "cpu")

_EXTENSION_VERSION = 10
_POLL_MILLISECONDS = 100
_Status = c_void_p


class CallbackCall(ctypes.Structure):
    """One call from a running program into Python; see src/pjrt/callback.h."""

    _fields_ = (
        ("key", c_char_p),
        ("inputs", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
        ("has_succeeded", c_bool),
        ("error", c_void_p),
        ("error_capacity", c_size_t),
    )


class _Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Chip(ctypes.Structure):
    """See src/target/chips.h."""

    _fields_ = (
        ("name", c_char_p),
        ("marketing", c_char_p),
        ("id", c_int),
        ("arch", c_int),
        ("vtcm_mb", c_int),
        ("hvx_threads", c_int),
        ("has_floats", c_bool),
        ("has_cost_model", c_bool),
    )


class ExportOrder(ctypes.Structure):
    """See src/pjrt/inspection.h."""

    _fields_ = (
        ("count", c_int),
        ("calls", POINTER(c_void_p)),
        ("json", c_char_p),
        ("path", c_char_p),
    )


WarningHandler = CFUNCTYPE(None, c_char_p)
CallbackHandler = CFUNCTYPE(None, POINTER(CallbackCall))


class Extension(ctypes.Structure):
    _fields_ = (
        ("base", c_void_p * 3),
        ("version", c_int),
        ("status_message", CFUNCTYPE(c_char_p, _Status)),
        ("status_destroy", CFUNCTYPE(None, _Status)),
        ("set_fallback_library_dir", CFUNCTYPE(_Status, c_char_p)),
        ("set_blas_library", CFUNCTYPE(_Status, c_char_p)),
        ("set_scipy_lapack", CFUNCTYPE(_Status, c_char_p)),
        ("set_jaxlib_kernel", CFUNCTYPE(_Status, c_char_p, c_void_p)),
        ("follow_jax_version", CFUNCTYPE(None, c_int, c_int)),
        ("library_dir", CFUNCTYPE(c_char_p)),
        ("cache_dir", CFUNCTYPE(c_char_p)),
        ("probe", CFUNCTYPE(_Status, c_int, POINTER(c_char_p), POINTER(c_bool))),
        ("option_name", CFUNCTYPE(c_char_p, c_int)),
        ("apply_settings", CFUNCTYPE(_Status, POINTER(_Setting), c_int)),
        ("chip_at", CFUNCTYPE(c_void_p, c_int)),
        ("find_chip", CFUNCTYPE(_Status, c_char_p, POINTER(c_void_p))),
        ("has_hardware", CFUNCTYPE(c_bool)),
        ("check_not_forked", CFUNCTYPE(_Status)),
        ("stop", CFUNCTYPE(None)),
        ("set_sources_immutable", CFUNCTYPE(None, c_bool)),
        ("set_warning_handler", CFUNCTYPE(None, c_void_p)),
        ("deliver_warnings", CFUNCTYPE(None)),
        ("set_callback_handler", CFUNCTYPE(None, c_void_p)),
        ("set_interrupt_hooks", CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)),
        ("all_work", CFUNCTYPE(_Status, POINTER(c_void_p))),
        ("capture_next_call", CFUNCTYPE(None)),
        ("take_call", CFUNCTYPE(c_void_p)),
        ("drop_call", CFUNCTYPE(None, c_void_p)),
        ("report", CFUNCTYPE(_Status, c_void_p, c_int, POINTER(c_void_p))),
        ("export_calls", CFUNCTYPE(_Status, POINTER(ExportOrder), POINTER(c_void_p), POINTER(c_void_p))),
        ("wait_for", CFUNCTYPE(c_bool, c_void_p, c_int)),
        ("read", CFUNCTYPE(_Status, c_void_p, POINTER(c_void_p))),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("newest_stablehlo", POINTER(c_int64)),
        ("find_normalizers", CFUNCTYPE(_Status, c_char_p, c_size_t, POINTER(c_void_p))),
        ("library_function", CFUNCTYPE(c_void_p, c_char_p)),
    )


class _Api(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("extension", POINTER(Extension)))


@functools.cache
def extension() -> Extension:
    """Loads the plugin. Raises OSError if it is missing, or belongs to another version of this package."""
    get_api = ctypes.CDLL(str(PLUGIN_PATH)).GetPjrtApi
    get_api.restype = POINTER(_Api)
    found: Extension = get_api().contents.extension.contents
    if found.version != _EXTENSION_VERSION:
        raise OSError(f"{PLUGIN_PATH} was built for another version of jax_qnn; build or install it again")
    return found


def check(status: int | None, error_type: type[Exception] = RuntimeError) -> None:
    """Consumes a Status of the plugin, and raises if it is a failure."""
    if status:
        message = extension().status_message(status).decode(errors="replace")
        extension().status_destroy(status)
        raise error_type(message)


def option_names() -> list[str]:
    names = map(extension().option_name, itertools.count())
    return [name.decode() for name in itertools.takewhile(bool, names)]


def apply_settings(options: Mapping[str, str]) -> None:
    """Raises ValueError for a bad option. Those that are per process take effect."""
    settings = [_Setting(name.encode(), os.fsencode(value)) for name, value in options.items()]
    check(extension().apply_settings((_Setting * len(settings))(*settings), len(settings)), ValueError)


@contextlib.contextmanager
def _finished(work: int | None) -> Iterator[None]:
    """Waits for `work` in a way that Ctrl+C can interrupt, and releases it afterwards."""
    try:
        while not extension().wait_for(work, _POLL_MILLISECONDS):
            pass
        yield
    finally:
        extension().release(work)


def wait_for_all_work() -> None:
    work = c_void_p()
    check(extension().all_work(work))
    with _finished(work.value):
        extension().deliver_warnings()


@contextlib.contextmanager
def result_of(work: int | None, error_type: type[Exception]) -> Iterator[int]:
    """Consumes `work`, and gives the address of its bytes, which last until the block ends."""
    with _finished(work):
        data = c_void_p()
        status = extension().read(work, data)
        extension().deliver_warnings()
        check(status, error_type)
        yield data.value or 0


def text_of(work: int | None, error_type: type[Exception]) -> str:
    with result_of(work, error_type) as address:
        return ctypes.string_at(address).decode(errors="replace")


def newest_stablehlo() -> str:
    """The newest version that the plugin reads."""
    return ".".join(map(str, extension().newest_stablehlo[:3]))


def find_normalizers(bytecode: bytes) -> str:
    """The softmaxes and norms of a StableHLO program, as JSON; see src/passes/raise/normalizers.h."""
    work = c_void_p()
    check(extension().find_normalizers(bytecode, len(bytecode), work))
    return text_of(work.value, RuntimeError)


def probe(backend: str) -> tuple[str, bool]:
    """The version of a backend's library, and whether it is a simulator. Raises RuntimeError if it cannot be used."""
    version, is_simulator = c_char_p(), c_bool()
    check(extension().probe(BACKENDS.index(backend), version, is_simulator))
    return (version.value or b"").decode(), is_simulator.value
