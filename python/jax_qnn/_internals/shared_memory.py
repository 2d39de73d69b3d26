"""Lets `device_put` of an array from the CPU backend share its memory.

The plugin cannot tell such an array, which never changes, from a numpy array, which may.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax._src.interpreters import pxla

from jax_qnn import _native
from jax_qnn._internals.backends import PLATFORM


def install() -> None:
    put = pxla.batched_device_put
    set_sources_immutable = _native.extension().set_sources_immutable

    def batched_device_put(aval: Any, sharding: Any, xs: Sequence[Any], devices: Any, *args: Any, **kwargs: Any) -> Any:
        if len(xs) != 1 or not isinstance(xs[0], jax.Array) or next(iter(devices)).platform != PLATFORM:
            return put(aval, sharding, xs, devices, *args, **kwargs)
        try:
            set_sources_immutable(True)
            return put(aval, sharding, xs, devices, *args, **kwargs)
        finally:
            set_sources_immutable(False)

    pxla.batched_device_put = batched_device_put
