"""Elementwise operations and reductions at their edges."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cases.kit import full_precision, integers, normal


@full_precision
def case_numeric_edges():
    """Tiny log1p and expm1, truncating division, and NaN in sign and searchsorted (tillahoffmann/jax-mps#38)."""

    def f(tiny, n, x):
        return jnp.log1p(tiny), jnp.expm1(tiny), lax.div(n, 2), n // 2, jnp.sign(x), jnp.searchsorted(x, x)

    return jax.jit(f)(np.float32(1e-10), np.int32([-7, 7, -1]), np.float32([-2, 0, 3, np.nan]))


@full_precision
def case_shifts_and_bit_counts():
    """Shifts by the width or more, arithmetic shifts of unsigned values, and bit counts of int8."""

    def f(u, by, small):
        shifts = lax.shift_left(u, by), lax.shift_right_logical(u, by), lax.shift_right_arithmetic(u, by)
        return shifts, lax.population_count(small), lax.clz(small)

    by = np.uint32([0, 1, 31, 32, 33, 200])
    return jax.jit(f)(np.full(6, 0x9000_0005, np.uint32), by, np.arange(-128, 128).astype(np.int8))


@full_precision
def case_special_functions():
    """The small operations that initialisers and samplers depend on (jax-ml/jax#23384)."""

    def f(x, halves):
        return lax.erf(x), lax.erf_inv(x / 4), lax.lgamma(x + 4), jnp.cbrt(x), jnp.round(halves), lax.round(halves)

    return jax.jit(f)(np.linspace(-3, 3, 41, dtype=np.float32), np.arange(-7, 8, dtype=np.float32) / 2)


@full_precision
def case_reduce_with_two_operands():
    """One reduction carries a float sum and an integer maximum (jax-ml/jax#21384)."""

    def f(x, n):
        return lax.reduce((x, n), (0.0, -1000), lambda a, b: (a[0] + b[0], lax.max(a[1], b[1])), (0, 2))

    return jax.jit(f)(normal(0, 4, 5, 3), integers(1, -99, 99, 4, 5, 3))


@full_precision
def case_gradient_of_std():
    """The NaN that guards an empty variance stays out of the gradient (tillahoffmann/jax-mps#170)."""
    return jax.jit(jax.grad(lambda x: jnp.std(x, axis=1, ddof=1).sum()))(normal(0, 3, 9))


@full_precision
def case_einsum_with_only_batch_axes():
    """Small products with permuted batch axes, with and without a contraction (jax-ml/jax#20115)."""

    def f(a, b):
        return jnp.einsum("abc,cba->cab", a, b), jnp.einsum("abc,cba->b", a, b)

    return jax.jit(f)(normal(0, 3, 5, 2), normal(1, 2, 5, 3))
