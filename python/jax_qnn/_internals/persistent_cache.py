"""Lets JAX's persistent compilation cache hold our executables.

JAX decides once, by the platform of the first compile, whether the whole process uses the cache. Without this, a first
compile for qnn would turn the cache off for the CPU too.
"""

import types
from typing import Any

from jax._src import compilation_cache

from jax_qnn._internals.backends import PLATFORM


def install() -> None:
    is_cache_used = compilation_cache.is_cache_used
    supported: Any = types.SimpleNamespace(platform="cpu")

    def is_cache_used_with_qnn(backend: Any) -> bool:
        return is_cache_used(supported if backend.platform == PLATFORM else backend)

    compilation_cache.is_cache_used = is_cache_used_with_qnn
