"""A small decoder of two layers, with its KV cache in each of the ways that libraries spell one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from support.on_npu import normal, weights

LAYERS, HEADS, DEPTH, WORDS = 2, 4, 64, 3200  # just enough work to repay a launch
WIDTH = 2 * HEADS * DEPTH  # two heads of queries for each of keys


def write(old, new, start, axis=1):
    return lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), start, axis)


def layer(i, x, start, update):
    """`update` takes the new keys and values, and returns all, as [batch, rows, heads, depth], and what to keep."""
    batch, tokens, _ = x.shape
    q = (2 * x @ weights(4 * i, WIDTH, WIDTH)).reshape(batch, tokens, -1, DEPTH)
    k, v = ((x @ weights(4 * i + j, WIDTH, HEADS * DEPTH)).reshape(batch, tokens, HEADS, DEPTH) for j in (1, 2))
    keys, values, kept = update(k, v)
    mask = jnp.arange(keys.shape[1]) <= start + jnp.arange(tokens)[:, None]
    mixed = jax.nn.dot_product_attention(q, keys.astype(q.dtype), values.astype(q.dtype), mask=mask[None, None])
    return x + 4 * mixed.reshape(x.shape) @ weights(4 * i + 3, WIDTH, WIDTH), kept


def with_pairs(x, start, cache, axis=1, stored=lambda x: x, attended=lambda x: x):
    updated = []
    for i, pair in enumerate(cache):

        def update(*rows, pair=pair):
            kept = tuple(write(old, stored(new), start, axis) for old, new in zip(pair, rows, strict=True))
            return *map(attended, kept), kept

        x, kept = layer(i, x, start, update)
        updated.append(kept)
    return x[:, -1] @ weights(99, WIDTH, WORDS), updated


def heads_first(x, start, cache):
    """As in transformers."""
    return with_pairs(x, start, cache, 2, lambda x: x.swapaxes(1, 2), lambda x: x.swapaxes(1, 2))


def flat(x, start, cache):
    merged, split = (lambda x: x.reshape(*x.shape[:2], -1)), (lambda x: x.reshape(*x.shape[:2], HEADS, DEPTH))
    return with_pairs(x, start, cache, 1, merged, split)


def stacked(x, start, cache):
    """As `lax.scan` over the layers has it."""
    x, pairs = with_pairs(x, start, [(cache[0][i], cache[1][i]) for i in range(LAYERS)])
    return x, tuple(jnp.stack(each) for each in zip(*pairs, strict=True))


def one_array(x, start, cache):
    """As in keras-hub: [batch, layers, 2, rows, heads, depth]."""
    x, pairs = with_pairs(x, start, [(cache[:, i][:, 0], cache[:, i][:, 1]) for i in range(LAYERS)])
    return x, jnp.stack([jnp.stack(pair, 1) for pair in pairs], 1)


SPELLINGS = [with_pairs, heads_first, flat, stacked, one_array]


def random_cache(step, rows, batch=1, dtype=np.float32):
    array = normal(9, LAYERS, 2, batch, rows, HEADS, DEPTH).astype(dtype)
    if step is one_array:
        return np.ascontiguousarray(np.moveaxis(array, 2, 0))
    if step is stacked:
        return array[:, 0].copy(), array[:, 1].copy()
    if step is heads_first:
        array = np.ascontiguousarray(array.swapaxes(3, 4))
    if step is flat:
        array = array.reshape(LAYERS, 2, batch, rows, -1)
    return [tuple(pair) for pair in array]
