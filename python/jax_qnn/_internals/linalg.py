"""Gives the platform the decompositions that JAX has only for its own backends.

The CPU's rules lower each to a `lapack_*_ffi` custom call, which the host executor implements. Cholesky and
triangular solves need nothing here, since StableHLO has ops for them.
"""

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
    "svd",
    "tridiagonal",
    "tridiagonal_solve",
)


def install() -> None:
    import jax.lax.linalg  # noqa: F401  (registers the CPU's rules)

    rules = mlir._platform_specific_lowerings
    rules[PLATFORM].update(
        {primitive: rule for primitive, rule in rules["cpu"].items() if primitive.name in PRIMITIVES}
    )
