"""Looks inside the result of `jax.jit`. Each function falls back on less, for a JAX that has moved what it needs."""

from collections.abc import Callable
from typing import Any

import jax

_JITTED_TYPE = type(jax.jit(lambda: None))


def is_jitted(f: object) -> bool:
    return isinstance(f, _JITTED_TYPE)


def unwrap(f: Any) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function that `f` jits, and its keywords apart from those that place it. Otherwise `f` and none."""
    if not is_jitted(f):
        return f, {}
    names = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames", "keep_unused")
    try:
        keywords = {name: getattr(f._jit_info, name) for name in names}
        return f._fun, keywords | {"compiler_options": dict(f._jit_info.compiler_options_kvs)}
    except AttributeError:
        return f, {}


def is_tracing() -> bool:
    """Whether a transformation or an outer jit is at work."""
    try:
        from jax._src.core import trace_state_clean
    except ImportError:
        return False
    return not trace_state_clean()
