"""include/jax_qnn.h through ctypes. The plugin has its own copy of those functions; see src/pjrt/library.h."""

import ctypes
import functools
import os
import types
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from jax_qnn import _native


class Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Type(ctypes.Structure):
    _fields_ = (("dtype", c_char_p), ("rank", c_int), ("shape", POINTER(c_int64)))


class Port(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("type", Type), ("bytes", c_size_t), ("low", c_double), ("high", c_double))


class Report(ctypes.Structure):
    _fields_ = (
        ("description", c_char_p),
        ("device", c_int),
        ("launches", c_int64),
        ("host_runs", c_int64),
        ("verifications", c_int64),
    )


_Status = _Object = c_void_p
_Made = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "status_code": (c_int, _Status),
    "runtime_create": (_Status, POINTER(Option), _Made),
    "runtime_destroy": (None, _Object),
    "model_open": (_Status, _Object, c_char_p, POINTER(Option), _Made),
    "model_destroy": (None, _Object),
    "model_description": (c_char_p, _Object),
    "model_function": (_Object, _Object, c_int),
    "model_state": (POINTER(Port), _Object, c_int),
    "model_find_function": (_Status, _Object, c_char_p, POINTER(Type), c_int, _Made),
    "function_name": (c_char_p, _Object),
    "function_input": (POINTER(Port), _Object, c_int),
    "function_output": (POINTER(Port), _Object, c_int),
    "state_create": (_Status, _Object, _Made),
    "state_destroy": (None, _Object),
    "state_reset": (_Status, _Object),
    "state_write": (_Status, _Object, c_int, POINTER(Type), c_void_p),
    "state_read": (_Status, _Object, c_int, POINTER(Type), c_void_p),
    "call_create": (_Status, _Object, _Made),
    "call_destroy": (None, _Object),
    "call_bind_input": (_Status, _Object, c_int, POINTER(Type), c_void_p),
    "call_bind_output": (_Status, _Object, c_int, POINTER(Type), c_void_p),
    "call_run": (_Status, _Object, _Object),
    "call_cancel": (None, _Object),
    "call_report": (POINTER(Report), _Object),
}
_ERRORS: dict[int, type[Exception]] = {3: ValueError, 5: LookupError, 8: MemoryError, 11: ValueError, 15: ValueError}


@functools.cache
def library() -> types.SimpleNamespace:
    find = _native.extension().library_function
    return types.SimpleNamespace(**{n: CFUNCTYPE(*kinds)(find(n.encode())) for n, kinds in _SIGNATURES.items()})


def check(status: int | None, not_found: type[Exception] = ValueError) -> None:
    """Consumes a status, delivers any warnings, and raises if it is a failure."""
    code = library().status_code(status)
    _native.extension().deliver_warnings()
    error = _ERRORS.get(code, RuntimeError)
    _native.check(status, not_found if error is LookupError else error)


def options_of(options: Mapping[str, Any]) -> Any:
    """Those that are not None, and then the null name that ends them."""
    texts = {
        name: os.fspath(v) if isinstance(v, os.PathLike) else str(v) for name, v in options.items() if v is not None
    }
    return (Option * (len(texts) + 1))(*(Option(name.encode(), os.fsencode(text)) for name, text in texts.items()))


def type_of(array: Any) -> Type:
    return Type(array.dtype.name.encode(), array.ndim, (c_int64 * array.ndim)(*array.shape))
