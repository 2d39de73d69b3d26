"""Our entry in JAX's table of backends.

JAX has plugins call `register_plugin` and `make_pjrt_c_api_client`, though they are private. Without them there is no
qnn device, and the rest of JAX is unaffected.
"""

import ctypes
import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from jax.extend.backend import register_backend_factory

from jax_qnn._internals.patch import private

PLATFORM = "qnn"

_CAPSULE_NAME = b"pjrt_c_api"  # a capsule keeps only a pointer to its name


@dataclasses.dataclass(frozen=True)
class Backend:
    start: Callable[[], Any]
    c_api: object = None

    def register(self, priority: int) -> None:
        """Replaces any earlier entry. `register_plugin`'s warns at each start, and fails all of JAX if we fail."""
        register_backend_factory(PLATFORM, self.start, priority=priority, fail_quietly=True, c_api=self.c_api)


def _api_capsule(plugin: Path) -> object:
    get_api = ctypes.CDLL(str(plugin)).GetPjrtApi
    get_api.restype = ctypes.c_void_p
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return prototype(("PyCapsule_New", ctypes.pythonapi))(get_api(), _CAPSULE_NAME, None)


def make_client(options: Mapping[str, Any] | None = None) -> Any:
    return private("xla_bridge:make_pjrt_c_api_client")(PLATFORM, options)


def load(plugin: Path) -> Backend:
    register_plugin = private("xla_bridge:register_plugin")
    if sys.platform == "win32":  # where jaxlib cannot load a plugin by its path
        return Backend(make_client, register_plugin(PLATFORM, c_api=_api_capsule(plugin)))
    return Backend(make_client, register_plugin(PLATFORM, library_path=str(plugin)))


def unavailable(message: str) -> Backend:
    """A backend that says `message` to whoever asks for it."""

    def fail() -> NoReturn:
        raise RuntimeError(message)

    return Backend(fail)
