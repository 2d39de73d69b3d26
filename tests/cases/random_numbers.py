"""jax.random gives the same numbers on every backend."""

import jax
import jax.numpy as jnp
from jax import lax, random

from cases.kit import full_precision


@full_precision
def case_bits_of_split_keys():
    """Raw bits of each width agree under vmap (iree-org/iree#24927)."""

    def draw(key):
        return [random.bits(key, (9,), dtype) for dtype in (jnp.uint8, jnp.uint16, jnp.uint32)]

    return jax.jit(jax.vmap(draw))(random.split(random.key(3), 4))


@full_precision
def case_long_loop_of_draws():
    """A thousand steps that each split a key and draw from it (tillahoffmann/jax-mps#82)."""

    def step(_, state):
        key, use = random.split(state[0])
        return key, state[1] + random.randint(use, (3,), 0, 100)

    return jax.jit(lambda key: lax.fori_loop(0, 1000, step, (key, jnp.zeros(3, jnp.int32)))[1])(random.key(1))


@full_precision
def case_distributions_outside_jit():
    """Making a key and sampling from it, the first thing that most programs do (jax-ml/jax#27062)."""
    key = random.key(0)
    return random.uniform(key, (33,)), random.normal(key, (5, 7)), random.truncated_normal(key, -2, 2, (20,))
