"""Dots with constant weights become dense layers over all their rows."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from support.passes import normal, run_passes


def test_a_mapped_matrix_times_vector_needs_no_transpose():
    def f(w, b, x):
        return jax.vmap(jax.vmap(lambda row: w @ row + b))(x)

    outcome = run_passes(f, normal(5, 8), normal(5), normal(2, 3, 8), frozen=2)
    assert outcome.ops == {"dot_general": 1, "add": 1}
    outcome.assert_close()


@pytest.mark.parametrize("shape", [(6, 8), (6, 3, 8)])
@pytest.mark.parametrize("project", [lambda w, x: x @ w, lambda w, x: jnp.einsum("oi,...i->...o", w, x)])
def test_a_recurrence_projects_all_its_inputs_at_once(project, shape):
    def f(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(project(w, x) + h), h), xs[0], xs, reverse=True)

    outcome = run_passes(f, normal(8, 8), normal(*shape), frozen=1)
    assert outcome.ops["dot_general"] == 1
    outcome.assert_close()


def test_a_few_steps_of_a_long_sequence_stay_apart():
    outcome = run_passes(lambda w, x: x[0] @ w + x[1] @ w, normal(8, 8), normal(6, 3, 8), frozen=1)
    assert outcome.ops["dot_general"] == 2
    outcome.assert_exact()
