"""Gather, scatter, slices and selection."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cases.kit import full_precision, integers, normal


@full_precision
def case_batched_gather():
    """Each batch entry is indexed by its own indices (tillahoffmann/jax-mps#74)."""
    return jax.jit(jax.vmap(lambda table, i: table[i]))(normal(0, 5, 7, 3), integers(1, 0, 7, 5, 2))


@full_precision
def case_scatter_of_windows():
    """Slices and repeated rows are updated as whole windows (tillahoffmann/jax-mps#89)."""

    def f(x, rows, update):
        return x.at[2:].set(-1.0), x.at[rows, 1:4].add(update), x.at[::2, ::3].multiply(3.0)

    return jax.jit(f)(normal(0, 6, 5), np.int32([4, 0, 4]), normal(1, 3, 3))


@full_precision
def case_column_update_of_a_square():
    """An update of a column does not land in a row (jax-ml/jax#16326)."""
    return jax.jit(lambda x, scale: x.at[:, 1].set(x[:, 1] * scale))(normal(0, 4, 4), np.float32([7]))


@full_precision
def case_dynamic_slice_clamps_its_start():
    """Signed and unsigned starts past the end are clamped (jax-ml/jax#21393)."""
    f = jax.jit(lambda x, i: (lax.dynamic_slice(x, [i], [3]), lax.dynamic_update_slice(x, -x[:3], [i])))
    return [f(normal(0, 7), start) for start in (np.int32(5), np.int32(-99), np.uint32(2), np.uint8(200))]


@full_precision
def case_scatter_drops_what_is_out_of_range():
    """Updates outside the operand vanish instead of piling up at its edge."""

    def f(x, i):
        return x.at[i].add(10.0), jnp.bincount(i, length=5), jnp.nonzero(x > 0, size=2)

    return jax.jit(f)(np.float32([1, -1, 2, 3, 4]), np.int32([0, 5, 2, 77, 2]))


@full_precision
def case_interior_and_negative_padding():
    """Padding between elements, which associative_scan relies on, and padding that crops (jax-ml/jax#20119)."""

    def f(n, x):
        return lax.associative_scan(jnp.add, n), lax.pad(x, 9.0, [(1, -2, 1), (-1, 2, 2)])

    return jax.jit(f)(integers(0, 0, 100, 13), normal(1, 4, 3))


@full_precision
def case_nan_in_argmax_and_sort():
    """NaN wins argmax and argmin and sorts last, and indices may be unsigned (jax-ml/jax#21577)."""
    x = normal(0, 5, 7)
    x[1, 3] = x[1, 5] = x[4, 0] = np.nan
    return jax.jit(lambda x: (lax.argmax(x, 1, jnp.uint32), x.argmin(0), x.max(1), jnp.argsort(x, axis=0)))(x)
