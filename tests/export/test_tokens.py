"""Tokens and their positions, as an exported encoder looks them up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.on_npu import normal, weights

WORDS, PLACES = normal(0, 9000, 64), normal(1, 300, 64)


def tokens(*shape):
    return np.random.default_rng(0).integers(0, 40, shape, np.int32) ** 2


def embed(ids):
    places = jnp.cumsum(ids != 1, 1) * (ids != 1)
    return (jnp.take(WORDS, ids, 0) + jnp.take(PLACES, places, 0)) @ weights(2, 64, 32)


@pytest.mark.parametrize("shape", [(2, 128), (4, 96), (3, 50), (8, 64)])
def test_a_batch_of_tokens_enters_as_one_row(check_export, shape):
    [port] = check_export(embed, (tokens(*shape),), placement="all")["inputs"]
    assert (port["shape"], port["tensor"]["shape"]) == (list(shape), [1, shape[0] * shape[1]])


def test_an_exact_port_keeps_the_batch(check_export):
    [port] = check_export(embed, (tokens(2, 128),), ports="exact", placement="all")["inputs"]
    assert port["tensor"]["shape"] == [2, 128]


def test_one_row_of_integers_becomes_two(check_export):
    def f(ids, x):
        return (x * jnp.cumsum(ids.reshape(2, 128) > 9, 1)[..., None]) @ weights(2, 32, 32)

    check_export(f, (tokens(1, 256), normal(0, 2, 128, 32)), placement="all")


def test_a_mask_gives_positions_by_its_running_sum(check_export):
    def f(mask):
        return jnp.take(PLACES, jnp.cumsum(mask, 1) * mask + 1, 0) @ weights(2, 64, 32)

    masks = [((np.arange(40) >= first).astype(np.int32)[None],) for first in (7, 0)]
    [port] = check_export(f, *masks, placement="all")["inputs"]
    assert port["range"] == [0, 1]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_lookup_under_vmap(check_export, axis):
    table = jnp.moveaxis(WORDS, 0, axis)

    def f(ids):
        return jax.vmap(jax.vmap(lambda i: lax.dynamic_index_in_dim(table, i, axis, False)))(ids) @ weights(2, 64, 32)

    check_export(f, (tokens(3, 40),), placement="all")
