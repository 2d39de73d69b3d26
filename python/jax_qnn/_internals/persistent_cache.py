"""Lets JAX's persistent compilation cache hold our executables.

JAX decides once, by the platform of the first compile, whether the whole process uses the cache. Without this, a first
compile for qnn would turn the cache off for the CPU too.
"""

from typing import Any

from jax._src import compilation_cache

from jax_qnn._internals.backends import PLATFORM


class _AsCpu:
    """A backend that claims to be the CPU's, and is otherwise itself."""

    platform = "cpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def install() -> None:
    is_cache_used = compilation_cache.is_cache_used

    def is_cache_used_with_qnn(backend: Any) -> bool:
        shown: Any = _AsCpu(backend) if backend.platform == PLATFORM else backend
        return is_cache_used(shown)

    compilation_cache.is_cache_used = is_cache_used_with_qnn
