"""Makes compiling for the device fail in the child of a fork, where it would hang.

The plugin refuses to work there, but jaxlib would never reach it: it hands each compile to a thread that is gone.
"""

from typing import Any

from jax._src import compiler

from jax_qnn import _native
from jax_qnn._internals.backends import PLATFORM


def install() -> None:
    compile_or_get_cached = compiler.compile_or_get_cached

    def compile_unless_forked(backend: Any, *args: Any, **kwargs: Any) -> Any:
        if backend.platform == PLATFORM:
            _native.check(_native.extension().check_not_forked())
        return compile_or_get_cached(backend, *args, **kwargs)

    compiler.compile_or_get_cached = compile_unless_forked
