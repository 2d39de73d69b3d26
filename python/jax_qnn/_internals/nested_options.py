"""Lets a function with our options be traced inside another, as under an outer jit, and under grad in JAX 0.10.

Before 0.12.2, JAX refuses any `compiler_options` there. Ours may stay: they take effect if that call ends up compiled
by itself, as a backward pass is, and give way to the outer function's otherwise.
"""

from typing import Any

import jax
from jax.extend.core import primitives

from jax_qnn._internals.patch import Function, Patch, private


class _Unnoticed(tuple[tuple[str, Any], ...]):
    """Options that pass JAX's test for having none."""

    def __bool__(self) -> bool:
        return False


def _stage_with_our_options(stage: Function, /, *args: Any, **params: Any) -> Any:
    options = params.get("compiler_options_kvs")
    if options and all(name.startswith("qnn_") for name, _ in options):
        params["compiler_options_kvs"] = _Unnoticed(options)
    return stage(*args, **params)


def _apply() -> None:
    rules = private("interpreters.partial_eval:custom_staging_rules")
    rules[primitives.jit_p] = PATCH.guard(rules[primitives.jit_p], _stage_with_our_options)


PATCH = Patch("nested_options", "options on a nested jit", _apply, is_needed=jax.__version_info__ < (0, 12, 2))
