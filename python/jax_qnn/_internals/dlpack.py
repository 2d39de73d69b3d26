"""Lets `np.from_dlpack`, `torch.from_dlpack` and the like take an array on the device.

DLPack has no device type for us, but the bytes are in the host's memory, so the array goes by way of the CPU backend.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl

from jax_qnn._internals.backends import PLATFORM


def _by_way_of_cpu(method: Callable[..., Any], stand_in: Callable[[jax.Array], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(array: jax.Array, **options: Any) -> Any:
        if any(device.platform == PLATFORM for device in array.devices()):
            array = jax.device_put(stand_in(array), jax.devices("cpu")[0])
        return method(array, **options)

    return wrapper


def install() -> None:
    arrays: Any = ArrayImpl
    arrays.__dlpack__ = _by_way_of_cpu(arrays.__dlpack__, np.asarray)
    arrays.__dlpack_device__ = _by_way_of_cpu(arrays.__dlpack_device__, lambda _: False)
