"""A loop that changes a little of a large array at each step never copies it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

X = np.arange(512 * 16, dtype=np.float32).reshape(512, 16) % 7
BODIES = {
    "row": lambda i, x: x.at[i].set(x[i - 1] + 1),
    "scatter": lambda i, x: x.at[jnp.array([i, 2 * i]), 3].add(1),
    "swap": lambda i, x: x.at[i].set(x[i + 5]).at[i + 5].set(x[i]),
    "branch": lambda i, x: lax.cond(i % 2 == 0, lambda: x.at[i].set(1), lambda: x.at[i].add(2)),
    "inner_loop": lambda i, x: lax.fori_loop(0, 2, lambda j, x: x.at[i, j].add(1), x),
}
READS = {"row": lambda i, x: x[i], "gather": lambda i, x: x[jnp.array([i, i])], "fixed_row": lambda i, x: x[2]}


def loop_of(body):
    return jax.jit(lambda x, steps: lax.fori_loop(0, steps, body, x), donate_argnums=0)


@pytest.mark.parametrize("name", BODIES)
def test_the_state_stays_in_its_memory(qnn, name):
    loop = loop_of(BODIES[name])
    for steps in 1, 9:  # copies might take turns between two addresses
        x = jax.device_put(X, qnn)
        address = x.unsafe_buffer_pointer()
        y = loop(x, steps)
        assert y.unsafe_buffer_pointer() == address
        np.testing.assert_array_equal(y, loop(jnp.asarray(X), steps))


@pytest.mark.parametrize("name", READS)
def test_the_gradient_of_indexing_is_added_without_an_array_of_zeros(qnn, name):
    loop = loop_of(lambda i, x: x + jax.grad(lambda x: READS[name](i, x).sum())(x))
    x = jax.device_put(X, qnn)
    assert loop.lower(x, 9).compile().memory_analysis().temp_size_in_bytes < X.nbytes / 10
    np.testing.assert_array_equal(loop(x, 9), loop(jnp.asarray(X), 9))
