"""Lets Ctrl+C reach a function with callbacks, which compiles and runs on the calling thread."""

import ctypes
import signal
import threading

from jax_qnn import _native


def _stops() -> bool:
    return signal.getsignal(signal.SIGINT) is signal.default_int_handler


# As a callback, the first gets Python's lock. It runs no bytecode, so no signal's handler runs inside the plugin.
_TAKE = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.pythonapi.PyOS_InterruptOccurred)
_STOPS = ctypes.CFUNCTYPE(ctypes.c_bool)(_stops)


def install_hooks() -> None:
    if threading.current_thread() is threading.main_thread():
        hooks = (ctypes.cast(each, ctypes.c_void_p) for each in (_TAKE, _STOPS, ctypes.pythonapi.PyErr_SetInterrupt))
        _native.extension().set_interrupt_hooks(*hooks)
