"""Gives the platform the decompositions that JAX has only for its own backends.

The CPU's rules lower each to a `lapack_*_ffi` custom call, which the host executor implements. Cholesky, QR and
triangular solves need nothing here: JAX has rules for them on any platform.
"""

from jax._src.interpreters import mlir

from jax_qnn._internals.backends import PLATFORM

PRIMITIVES = ("eig", "eigh", "geqp3", "hessenberg", "lu", "ormqr", "schur", "svd", "tridiagonal", "tridiagonal_solve")


def install() -> None:
    import jax.lax.linalg  # noqa: F401  (registers the CPU's rules)

    rules = mlir._platform_specific_lowerings
    rules[PLATFORM].update(
        {primitive: rule for primitive, rule in rules["cpu"].items() if primitive.name in PRIMITIVES}
    )
