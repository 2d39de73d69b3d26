"""A bias that hides entries with float32's lowest number exports, however Hugging Face's models build it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.on_npu import normal, weights

TOKENS, LOWEST = 40, np.finfo(np.float32).min
CAUSAL = np.tri(TOKENS, dtype=bool)


def hidden(mask):
    return 1.0 - mask[:, None, None, :].astype(jnp.float32)


def masked_fill(mask):
    inverted = jnp.broadcast_to(hidden(mask), (len(mask), 1, TOKENS, TOKENS))
    return jnp.where(inverted.astype(bool), LOWEST, inverted)


def by_index(mask):
    kept = mask.astype(bool)[np.arange(len(mask))[:, None], np.arange(TOKENS)]
    return jnp.where(CAUSAL & kept[:, None, None, :], 0.0, LOWEST)


BIASES = {
    "masked fill": masked_fill,
    "plus positions": lambda mask: hidden(mask) * LOWEST + normal(5, 1, 2, TOKENS, TOKENS),
    "plus causal": lambda mask: masked_fill(mask) + np.where(CAUSAL, 0, LOWEST).astype("f"),
    "in a window": lambda mask: jnp.where(np.tri(TOKENS, k=30, dtype=bool), masked_fill(mask), LOWEST),
    "by index": by_index,
}


def attend_with(bias, hide=lambda scores: scores):
    def attend(x, mask):
        q, k, v = ((x @ weights(seed, 16, 64)).reshape(len(x), -1, 2, 32).swapaxes(1, 2) for seed in (1, 2, 3))
        return jax.nn.softmax(hide(q @ k.mT / 6) + bias(mask)) @ v

    return attend


def padding(tokens, lengths, dtype):
    return (np.arange(tokens) < np.array(lengths)[:, None]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("name", BIASES)
def test_a_bias_that_hides(check_export, name, dtype):
    masks = [padding(TOKENS, lengths, dtype) for lengths in ([30, 40], [1, 17])]
    check_export(attend_with(BIASES[name]), *[(normal(0, 2, TOKENS, 16), mask) for mask in masks])


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_mask_before_the_bias(check_export, dtype):
    f = attend_with(by_index, lambda scores: jnp.where(CAUSAL, scores, LOWEST))
    check_export(f, *[(normal(0, 2, TOKENS, 16), padding(TOKENS, lengths, dtype)) for lengths in ([30, 40], [1, 17])])


@pytest.mark.parametrize("lengths", [[0], [50], [128, 0, 3]])
def test_a_float_mask_of_keys_may_hide_them_all(check_export, lengths):
    x = normal(0, len(lengths), 128, 16)
    masks = padding(128, [100] * len(lengths), np.float32), padding(128, lengths, np.float32)
    check_export(attend_with(lambda mask: hidden(mask) * LOWEST), *[(x, mask) for mask in masks])


@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
@pytest.mark.parametrize("other", [0, normal(5, 1, 2, 64, 64), np.where(np.tri(64), 0, LOWEST).astype("f")])
def test_each_sequence_of_a_batch_has_its_own_mask(check_export, other, dtype):
    f = attend_with(lambda mask: hidden(mask) * LOWEST + other)
    check_export(f, *[(normal(0, 3, 64, 16), padding(64, lengths, dtype)) for lengths in ([30, 64, 9], [1, 17, 64])])


def keras_attention(x, kept):
    mask = jnp.minimum(kept[:, None, :], np.tri(x.shape[1], dtype=np.int32))[:, None] > 0
    q, k, v = ((x @ weights(seed, 16, 64)).reshape(len(x), -1, 2, 32) for seed in (1, 2, 3))
    shares = jax.nn.softmax(jnp.where(mask, jnp.einsum("aecd,abcd->acbe", k, q / 6), -1e9))
    return jnp.einsum("acbe,aecd->abcd", jnp.where(mask, shares, 0.0), v)


@pytest.mark.parametrize(("batch", "tokens"), [(1, 128), (3, 64), (2, 20)])
def test_keras_gives_zeros_for_a_row_that_is_all_hidden(check_export, tmp_path, batch, tokens):
    right = padding(tokens, [tokens - 5] * batch, np.int32)
    calls = [(normal(0, batch, tokens, 16), kept) for kept in (right, right[:, ::-1].copy())]
    check_export(keras_attention, *calls, placement="all", dump=tmp_path / "dump")
    [raised] = tmp_path.glob("dump/*/*raise_ops.ir")
    assert "= attention " in raised.read_text()


@pytest.mark.parametrize("extreme", [jnp.minimum, jnp.maximum])
@pytest.mark.parametrize("compare", [jnp.equal, jnp.not_equal, jnp.less, jnp.greater_equal])
@pytest.mark.parametrize("is_spread", [True, False])
def test_a_mask_from_the_extreme_of_integers(check_export, extreme, compare, is_spread):
    rng = np.random.default_rng(0)
    others = rng.integers(-1, 3, (48, 48), np.int32)

    def f(x, levels):
        return jnp.where(compare(extreme(levels, others), 1), 2.0, -1.0) * (x @ weights(1, 16, 48))

    check_export(f, (normal(0, 48, 16), rng.integers(-1, 3, 48 if is_spread else (48, 48), np.int32)), placement="all")
