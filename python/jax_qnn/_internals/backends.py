"""Our entry in JAX's table of backends."""

import ctypes
import sys
from pathlib import Path
from typing import NoReturn

from jax._src import xla_bridge

PLATFORM = "qnn"

_CAPSULE_NAME = b"pjrt_c_api"  # a capsule keeps only a pointer to its name


def _api_capsule(plugin: Path) -> object:
    get_api = ctypes.CDLL(str(plugin)).GetPjrtApi
    get_api.restype = ctypes.c_void_p
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return prototype(("PyCapsule_New", ctypes.pythonapi))(get_api(), _CAPSULE_NAME, None)


def register(plugin: Path, priority: int) -> None:
    if sys.platform == "win32":  # where jaxlib cannot load a plugin by its path
        xla_bridge.register_plugin(PLATFORM, priority=priority, c_api=_api_capsule(plugin))
    else:
        xla_bridge.register_plugin(PLATFORM, priority=priority, library_path=str(plugin))
    # By default JAX warns of a plugin at each start, and fails altogether if the plugin does.
    registration = xla_bridge._backend_factories[PLATFORM]
    registration.experimental = False
    registration.fail_quietly = True


def register_failure(message: str, priority: int) -> None:
    """Registers a backend that says `message` to whoever asks for it."""

    def fail() -> NoReturn:
        raise RuntimeError(message)

    xla_bridge.register_backend_factory(PLATFORM, fail, priority=priority, fail_quietly=True)


def start_without_library() -> None:
    """If the backend could not start, starts it for the host executor alone."""
    if PLATFORM not in xla_bridge.backends():
        with xla_bridge._backend_lock:
            if PLATFORM in xla_bridge._backend_errors:
                xla_bridge._backends[PLATFORM] = xla_bridge.make_pjrt_c_api_client(PLATFORM, {"qnn_host_only": True})
                del xla_bridge._backend_errors[PLATFORM]


def set_priority(priority: int) -> None:
    xla_bridge._backend_factories[PLATFORM].priority = priority
