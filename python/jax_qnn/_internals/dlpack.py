"""Lets `np.from_dlpack`, `torch.from_dlpack` and the like take an array on the device.

DLPack has no device type for us, but the bytes are in the host's memory, so the array goes by way of the CPU backend.
"""

from typing import Any

import jax
import numpy as np

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch, Refusal


def _is_ours(array: Any) -> bool:
    return any(device.platform == PLATFORM for device in array.sharding.device_set)


def _on_cpu(value: Any) -> Any:
    return jax.device_put(value, jax.devices("cpu")[0])


def _export(method: Function, array: jax.Array, **options: Any) -> Any:
    if _is_ours(array):
        try:
            array = _on_cpu(np.asarray(array))
        except RuntimeError as error:  # the array is deleted, its call failed, or there is no CPU backend
            raise Refusal(error) from None
    return method(array, **options)


def _device(method: Function, array: jax.Array) -> Any:
    return method(_on_cpu(False) if _is_ours(array) else array)


def _apply() -> None:
    PATCH.wrap("array:ArrayImpl", "__dlpack__", _export)
    PATCH.wrap("array:ArrayImpl", "__dlpack_device__", _device)


PATCH = Patch("dlpack", "export through DLPack", _apply)
