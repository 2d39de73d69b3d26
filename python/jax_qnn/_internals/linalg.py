"""Gives the platform the decompositions that JAX has only for its own backends.

The CPU's rules lower each to a `lapack_*_ffi` custom call, which the host executor implements, or for spsolve
to a callback. Cholesky and triangular solves need nothing here, since StableHLO has ops for them.
"""

from typing import Any

from jax._src.interpreters import mlir

from jax_qnn._internals.backends import PLATFORM

PRIMITIVES = (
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
    """The platform's lowering rules. The CPU's are looked up when needed, since a later import may register one."""

    def __missing__(self, primitive: Any) -> Any:
        if primitive.name not in PRIMITIVES:
            raise KeyError(primitive)
        return mlir._platform_specific_lowerings["cpu"][primitive]

    def __contains__(self, primitive: Any) -> bool:
        is_borrowed = primitive.name in PRIMITIVES and primitive in mlir._platform_specific_lowerings["cpu"]
        return is_borrowed or super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401  (this is get)


def install() -> None:
    rules = mlir._platform_specific_lowerings
    rules[PLATFORM] = _Rules(rules[PLATFORM])
