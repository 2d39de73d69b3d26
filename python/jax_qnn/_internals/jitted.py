"""Looks inside the result of `jax.jit`."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from jax_qnn._internals.patch import Function, Patch

_EXAMPLE = jax.jit(lambda: None)
_KEYWORDS = ("static_argnums", "static_argnames", "donate_argnums", "donate_argnames", "keep_unused")

with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()  # type: ignore[no-untyped-call]

Unwrapped = tuple[Callable[..., Any], dict[str, Any]]


def is_jitted(f: object) -> bool:
    return isinstance(f, type(_EXAMPLE))


def is_tracing() -> bool:
    """Whether a transformation or an outer jit is at work."""
    return bool(get_opaque_trace_state() != _NOT_TRACING)  # type: ignore[no-untyped-call]


def _as_it_is(f: Any) -> Unwrapped:
    return f, {}


def _look_inside(_: Function, f: Any) -> Unwrapped:
    keywords = {name: getattr(f._jit_info, name) for name in _KEYWORDS}
    return f._fun, keywords | {"compiler_options": dict(f._jit_info.compiler_options_kvs)}


def _check() -> None:
    _look_inside(_as_it_is, _EXAMPLE)


PATCH = Patch("jitted", "the keywords of a function from jax.jit, in jax_qnn.jit, explain and export", _check)
_unwrap: Callable[[Any], Unwrapped] = PATCH.guard(_as_it_is, _look_inside)


def unwrap(f: Any) -> Unwrapped:
    """The function that `f` jits, and its keywords apart from those that place it. Otherwise `f` and none."""
    return _unwrap(f) if is_jitted(f) else _as_it_is(f)
