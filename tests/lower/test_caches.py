"""Attention over a large cache that was just updated reads the old rows and the new, and never rewrites the cache."""

import jax
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, call, check_on_npu, normal, on_cpu

SLOTS, HEADS, KEY_HEADS, DEPTH = 1024, 4, 2, 64
KEYS, VALUES = normal(0, 2, 1, SLOTS, KEY_HEADS, DEPTH)


def update(cache, position, new):
    return lax.dynamic_update_slice(cache, new, (0, position, 0, 0))


def update_by_head_in_halves(cache, position, new):
    cache, new = (x.swapaxes(1, 2).astype(np.float16) for x in (cache, new))
    return lax.dynamic_update_slice(cache, new, (0, 0, position, 0)).swapaxes(1, 2).astype(np.float32)


def update_flat(cache, position, new):
    rows = lax.dynamic_update_slice(cache.reshape(SLOTS, -1), new.reshape(new.shape[1], -1), (position, 0))
    return rows.reshape(cache.shape)


def scatter(cache, position, new):
    return cache.at[:, position].set(new[:, 0])


def attention(write, hiding):
    def f(q, k, v, keys, values, position, hide):
        seen = (write(cache, position, new) for cache, new in ((keys, k), (values, v)))
        return jax.nn.dot_product_attention(q, *seen, **({hiding: hide} if hiding else {}))

    return f


def arguments(tokens, position, hide):
    """Each query favours the new key and the one that it replaces, so that neither can be missed."""
    replaced = KEYS[:, min(position, SLOTS - tokens) :][:, :tokens]
    k, v = normal(1, 2, 1, tokens, KEY_HEADS, DEPTH)
    return np.repeat(k + replaced, HEADS // KEY_HEADS, 2) * 0.7, k, v, KEYS, VALUES, np.int32(position), hide


@pytest.mark.parametrize(
    ("write", "tokens", "position", "hiding"),
    [
        (update, 1, 700, "mask"),
        (update, 4, SLOTS - 2, "bias"),
        (update_by_head_in_halves, 3, 5, "mask"),
        (update_flat, 2, 0, None),
        (scatter, 1, 700, "bias"),
        (scatter, 1, SLOTS, "mask"),
    ],
)
def test_a_large_cache_is_joined(npu, write, tokens, position, hiding):
    visible = (np.arange(SLOTS) <= position + np.arange(tokens)[:, None])[None, None]
    hide = np.where(visible, normal(2, 1, HEADS, tokens, SLOTS), -1e9).astype("f") if hiding == "bias" else visible
    f = attention(write, hiding)
    seen = check_on_npu(npu, f, *arguments(tokens, position, hide), placement="all", tolerance=1e-2)
    # Keys and values; for more than a token, those of each head, and then the heads.
    assert seen.ops["Concat"] == (2 if tokens == 1 else 2 * KEY_HEADS + 1)


def test_a_row_that_is_all_hidden_weighs_each_slot_once(npu):
    f, args = attention(update, "mask"), arguments(1, 3, np.zeros((1, 1, 1, SLOTS), bool))
    got, seen, _ = call(npu, jax_qnn.jit(f, placement="all", verify="off", tune="off"), *args)
    assert seen.launches == 1
    assert_close(got, on_cpu(f, *args))
