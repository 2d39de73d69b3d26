"""jax.random gives the CPU backend's bits."""

import jax
import jax.numpy as jnp
import pytest
from jax import random

N = (5000,)
SAMPLERS = {
    "bits": lambda key: [random.bits(key, (3, 7), dtype) for dtype in (jnp.uint8, jnp.uint16, jnp.uint32)],
    "uniform": lambda key: [random.uniform(key, N, dtype, -2, 3) for dtype in (jnp.float32, jnp.bfloat16)],
    "normal": lambda key: random.normal(key, N),
    "truncated_normal": lambda key: random.truncated_normal(key, -2, 2, N),
    "exponential": lambda key: random.exponential(key, N),
    "gumbel": lambda key: random.gumbel(key, N),
    "randint": lambda key: random.randint(key, N, -5, 1000),
    "permutation": lambda key: random.permutation(key, 1000),
    "categorical": lambda key: random.categorical(key, jnp.arange(10.0) / 5, shape=N),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_are_bit_exact(matches_cpu, name):
    matches_cpu(lambda seed: SAMPLERS[name](random.key(seed)), 7)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_each_generator_splits_and_folds_alike(matches_cpu, impl):
    def draw(seed):
        keys = random.split(random.fold_in(random.key(seed, impl=impl), 3), 4)
        return random.key_data(keys), jax.vmap(lambda key: random.bits(key, (9,)))(keys)

    matches_cpu(draw, 7)
