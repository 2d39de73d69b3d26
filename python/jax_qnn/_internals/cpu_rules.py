"""Lends the platform the CPU's lowering rules for the primitives that JAX has only for its own backends.

A decomposition becomes a `lapack_*_ffi` custom call, which the host executor implements, and the others become
callbacks. Cholesky and triangular solves need nothing here, since StableHLO has ops for them.

Since the executor runs what is lowered for the CPU, it may also call a function that was exported for the CPU.
"""

import dataclasses
import functools
from typing import Any

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch, private

PRIMITIVES = (
    "check",
    "debug_callback",
    "debug_print",
    "eig",
    "eigh",
    "geqp3",
    "geqrf",
    "hessenberg",
    "householder_product",
    "lu",
    "ormqr",
    "schur",
    "spsolve",
    "svd",
    "tridiagonal",
    "tridiagonal_solve",
)


class _Rules(dict[Any, Any]):
    """The platform's lowering rules, and after them those that `borrow` finds. It gives None for no rule."""

    def __init__(self, own: dict[Any, Any], borrow: Function) -> None:
        super().__init__(own)
        self._borrow = borrow

    def __missing__(self, primitive: Any) -> Any:
        if (rule := self._borrow(primitive)) is None:
            raise KeyError(primitive)
        return rule

    def __contains__(self, primitive: Any) -> bool:
        return super().__contains__(primitive) or self._borrow(primitive) is not None

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401  (this is get)


def _call_as_the_cpu(lower: Function, context: Any, *args: Any, exported: Any) -> Any:
    if PLATFORM not in exported.platforms and "cpu" in exported.platforms:
        platforms = tuple(PLATFORM if name == "cpu" else name for name in exported.platforms)
        exported = dataclasses.replace(exported, platforms=platforms)
    return lower(context, *args, exported=exported)


def _apply() -> None:
    rules = private("interpreters.mlir:_platform_specific_lowerings")

    @functools.cache
    def calling_as_the_cpu(primitive: Any) -> Any:
        common = private("interpreters.mlir:_lowerings")[primitive]
        return dataclasses.replace(common, rule=PATCH.guard(common.rule, _call_as_the_cpu))

    def borrow(_: Function, primitive: Any) -> Any:
        """The CPU's rule is looked up when it is needed, since a later import may register one."""
        if primitive.name == "call_exported":
            return calling_as_the_cpu(primitive)
        return rules["cpu"].get(primitive) if primitive.name in PRIMITIVES else None

    rules[PLATFORM] = _Rules(rules[PLATFORM], PATCH.guard(lambda _: None, borrow))


PATCH = Patch("cpu_rules", "eigh, svd and other decompositions, jax.debug, and exports for the CPU", _apply)
