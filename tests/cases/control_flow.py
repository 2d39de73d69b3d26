"""Branches and loops."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cases.kit import full_precision, normal, weights


@full_precision
def case_branches_that_only_return_inputs():
    """A branch with no operations still picks the right operand (jax-ml/jax#21601)."""
    f = jax.jit(lambda flag, a, b: lax.cond(flag, lambda: (a, b), lambda: (b, b)))
    return [f(flag, normal(0, 4), normal(1, 4)) for flag in (True, False)]


@full_precision
def case_dynamic_index_in_a_while_loop():
    """The counter indexes an array, for a run-time trip count that may be zero (jax-ml/jax#21552)."""

    @jax.jit
    def f(x, count):
        return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] / 2 + x[s[0]]), (0, jnp.ones(3)))

    return [f(normal(0, 9, 3), count) for count in (9, 0, 4)]


@full_precision
def case_gradient_through_a_branch_in_a_loop():
    """The backward pass takes the branch that each forward step took (tillahoffmann/jax-mps#195)."""

    def step(i, x):
        return lax.cond(i % 3 == 0, jnp.sin, lambda v: 1.1 * v + 0.2, x)

    return jax.jit(jax.grad(lambda x: lax.fori_loop(0, 7, step, x).sum()))(normal(0, 6))


@full_precision
def case_loop_carries_that_rotate():
    """Carries that trade places each step do not overwrite one another."""
    f = jax.jit(lambda *state: lax.fori_loop(0, 5, lambda _, s: (s[1], s[2], s[0]), state))
    return f(normal(0, 4), normal(1, 4), normal(2, 4))


def case_recurrent_matmul_with_stacked_weights():
    """Every step of a scan multiplies by its own slice of the weights."""

    def step(h, w):
        h = jnp.tanh(h @ w) + np.float32(0.5) * h
        return h, h[:, :8]

    return jax.jit(lambda h, ws: lax.scan(step, h, ws))(normal(0, 64, 256), normal(1, 5, 256, 256) / 16)


def case_matmul_loop_that_grows_out_of_range():
    """The first steps of a loop fit in float16 and the last ones do not."""
    f = jax.jit(lambda x, w: lax.fori_loop(0, 7, lambda _, h: h @ w, x))
    return f(normal(0, 64, 256), 10 * weights(1, 256, 256))
