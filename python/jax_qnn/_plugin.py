"""Registers the plugin with JAX, and tells it where its libraries are."""

import atexit
import ctypes
import functools
import importlib.util
import os
from pathlib import Path

import jax
from jax.extend import source_info_util

from jax_qnn import _internals, _interrupts, _native, _warnings
from jax_qnn._internals import backends

# JAX's default backend is the one of the highest priority. The CPU has 0, and other accelerators 400 at most.
_PRIORITY_OF_SIMULATOR = -100
_PRIORITY_OF_HARDWARE = 500


def _package_folder(name: str) -> Path | None:
    """Finds an installed package without importing it."""
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _openblas_library(package: str, subfolder: str) -> Path | None:
    folder = _package_folder(package)
    found = sorted((folder / subfolder).glob("*scipy_openblas*")) if folder else []
    return next((path for path in found if path.suffix in {".so", ".dll"}), None)


def _stop_work_at_exit(extension: _native.Extension) -> None:
    """Py_AtExit runs after the user's own exit handlers, which may read results, and before QNN's libraries unload."""
    if ctypes.pythonapi.Py_AtExit(extension.stop) != 0:
        atexit.register(extension.stop)


def _set_up(extension: _native.Extension) -> None:
    if folder := _package_folder("onnxruntime_qnn"):
        _native.check(extension.set_fallback_library_dir(os.fsencode(folder)))
    if library := _openblas_library("scipy_openblas32", "lib"):
        _native.check(extension.set_blas_library(os.fsencode(library)))
    if library := _openblas_library("scipy", "../scipy.libs"):
        _native.check(extension.set_scipy_lapack(os.fsencode(library.resolve())))
    extension.follow_jax_version(*jax.__version_info__[:2])
    _warnings.install_handler()
    _interrupts.install_hooks()
    _stop_work_at_exit(extension)
    # Keeps this package's own frames out of the source lines that errors and reports give.
    source_info_util.register_exclusion(f"{Path(__file__).parent}{os.sep}")


def _load() -> backends.Backend:
    try:
        _set_up(_native.extension())
    except OSError as error:
        return backends.unavailable(f"jax_qnn cannot load its plugin: {error}")
    try:
        backend = backends.load(_native.PLUGIN_PATH)
    except Exception as error:
        return backends.unavailable(f"JAX {jax.__version__} cannot load the plugin of jax_qnn: {error!r}")
    for patch in _internals.PATCHES:
        patch.install()
    return backend


@functools.cache
def register() -> backends.Backend:
    """Makes the platform known to JAX. It loads no QNN library, and never raises: asking for the device does."""
    backend = _load()
    backend.register(_PRIORITY_OF_SIMULATOR)
    return backend


def is_loaded() -> bool:
    try:
        _native.extension()
    except OSError:
        return False
    return True


def initialize() -> None:
    """Runs just before JAX starts its backends, which is late enough to see the user's options."""
    backend = register()
    if is_loaded() and not jax.config.values["jax_platforms"] and _native.extension().has_hardware():
        backend.register(_PRIORITY_OF_HARDWARE)
