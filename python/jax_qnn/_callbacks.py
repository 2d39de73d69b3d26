"""Runs the Python callbacks of a program, when the plugin reaches them. It does so on the caller's thread."""

import ctypes
import secrets
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jax_qnn import _native

TARGET = "jax_qnn_python_callback"

_by_key: "weakref.WeakValueDictionary[str, Callback]" = weakref.WeakValueDictionary()


class Callback:
    """A function of flat arrays. The plugin finds it by `key` for as long as something keeps it alive."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], operand_types: Sequence[Any], result_types: Sequence[Any]
    ) -> None:
        self.key = secrets.token_hex(16)  # so that a program from another process finds nothing
        self._function = function
        self._operand_types = operand_types
        self._result_types = result_types
        _by_key[self.key] = self

    def __call__(self, inputs: Any, outputs: Any) -> None:
        # The function may keep its arguments, and the plugin will reuse their memory.
        results = self._function(*(_view(inputs[i], aval).copy() for i, aval in enumerate(self._operand_types)))
        if len(results) != len(self._result_types):
            counts = f"Expected: {len(self._result_types)}, Actual: {len(results)}"
            raise RuntimeError(f"Mismatched number of outputs from callback. {counts}")
        for index, (result, aval) in enumerate(zip(results, self._result_types, strict=True)):
            _view(outputs[index], aval)[...] = _checked(index, np.asarray(result), aval)


def _view(address: int, aval: Any) -> NDArray[Any]:
    memory = (ctypes.c_char * (aval.size * aval.dtype.itemsize)).from_address(address)
    return np.ndarray(aval.shape, aval.dtype, memory)


def _checked(index: int, result: NDArray[Any], aval: Any) -> NDArray[Any]:
    """The messages begin as JAX's do on other platforms, since callers match on them."""
    dtype = jax.dtypes.canonicalize_dtype(result.dtype)
    for what, expected, actual in (("shape", aval.shape, result.shape), ("dtype", aval.dtype, dtype)):
        if actual != expected:
            raise RuntimeError(
                f"Incorrect output {what} for return value #{index}: Expected: {expected}, Actual: {actual}"
            )
    return result


def _handle(pointer: Any) -> None:
    call = pointer.contents
    try:
        callback = _by_key.get(call.key.decode())
        if callback is None:
            raise LookupError("its Python function is gone; an executable with callbacks cannot be serialized")
        callback(call.inputs, call.outputs)
        call.has_succeeded = True
    except BaseException as error:
        message = f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
        encoded = message.encode(errors="replace")[: call.error_capacity - 4].decode(errors="ignore").encode() + b"\0"
        ctypes.memmove(call.error, encoded, len(encoded))


_HANDLER = _native.CallbackHandler(_handle)


def install_handler() -> None:
    _native.extension().set_callback_handler(_HANDLER)
