"""Makes compiling for the device fail in the child of a fork, where it would hang.

The plugin refuses to work there, but jaxlib would never reach it: it hands each compile to a thread that is gone.
"""

from typing import Any

from jax_qnn import _native
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch, Refusal


def _compile_unless_forked(compile: Function, backend: Any, *args: Any, **kwargs: Any) -> Any:
    if backend.platform == PLATFORM:
        try:
            _native.check(_native.extension().check_not_forked())
        except RuntimeError as error:
            raise Refusal(error) from None
    return compile(backend, *args, **kwargs)


def _apply() -> None:
    PATCH.wrap("compiler", "compile_or_get_cached", _compile_unless_forked)


PATCH = Patch("fork_guard", "an error in place of a hang after fork()", _apply)
