"""Lets `device_put` of an array from the CPU backend share its memory.

The plugin cannot tell such an array, which never changes, from a numpy array, which may.
"""

from collections.abc import Sequence
from typing import Any

import jax

from jax_qnn import _native
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch


def _put(put: Function, aval: Any, sharding: Any, xs: Sequence[Any], devices: Any, *args: Any, **kwargs: Any) -> Any:
    if len(xs) != 1 or not isinstance(xs[0], jax.Array) or next(iter(devices)).platform != PLATFORM:
        return put(aval, sharding, xs, devices, *args, **kwargs)
    _native.extension().set_sources_immutable(True)
    try:
        return put(aval, sharding, xs, devices, *args, **kwargs)
    finally:
        _native.extension().set_sources_immutable(False)


def _apply() -> None:
    PATCH.wrap("interpreters.pxla", "batched_device_put", _put)


PATCH = Patch("shared_memory", "sharing large arrays with the CPU backend", _apply)
