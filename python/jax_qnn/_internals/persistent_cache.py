"""Lets JAX's persistent compilation cache hold our executables.

JAX 0.10 decides once, by the platform of the first compile, whether the whole process uses the cache. Without
this, a first compile for qnn would turn the cache off for the CPU too.
"""

from typing import Any

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch


class _AsCpu:
    """A backend that claims to be the CPU's, and is otherwise itself."""

    platform = "cpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _is_cache_used(is_cache_used: Function, backend: Any, *args: Any, **kwargs: Any) -> Any:
    return is_cache_used(_AsCpu(backend) if backend.platform == PLATFORM else backend, *args, **kwargs)


def _apply() -> None:
    PATCH.wrap("compilation_cache", "is_cache_used", _is_cache_used)


PATCH = Patch("persistent_cache", "JAX's persistent compilation cache", _apply)
