"""Attention whose heads are runs of a layer's channels goes without transposes."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.on_npu import ON_HTP, check_on_npu, drawn, normal, weights

pytestmark = pytest.mark.skipif(not ON_HTP, reason="only the HTP gets this form")

HIDING = {
    "nothing": lambda heads, rows, keys: {},
    "padding": lambda heads, rows, keys: {"mask": (np.arange(keys) < keys - 5)[None, None, None]},
    "causal": lambda heads, rows, keys: {"mask": np.tri(rows, keys, dtype=bool)[None, None]},
    "by head": lambda heads, rows, keys: {"mask": normal(7, 1, heads, rows, keys) < 1.5},
    "bias": lambda heads, rows, keys: {"bias": normal(7, 1, heads, rows, keys)},
    "slopes": lambda heads, rows, keys: {"bias": normal(7, 1, heads, 1, 1) * np.linspace(0, 4, keys, dtype="f")},
}


def attention(heads, depth, known):
    def project(x, seed):
        return (x @ weights(seed, x.shape[-1], heads * depth) + normal(seed, heads * depth) / 4).reshape(
            1, -1, heads, depth
        )

    def f(x, memory, hiding):
        mixed = jax.nn.dot_product_attention(project(x, 1), project(memory, 2), project(memory, 3), **known, **hiding)
        return mixed.reshape(-1, heads * depth) @ weights(4, heads * depth, 32)

    return f


@drawn(14)
@given(
    heads=st.sampled_from([2, 3, 4, 6, 8, 12]),
    depth=st.sampled_from([8, 26, 32, 48, 64]),
    rows=st.sampled_from([77, 128, 136, 197, 200, 257]),
    keys=st.sampled_from([None, None, 20, 77, 160]),
    hiding=st.sampled_from(list(HIDING)),
    is_constant=st.booleans(),
)
def test_any_sizes_and_masks(npu, heads, depth, rows, keys, hiding, is_constant):
    x = normal(0, rows, 32)
    memory, hidden = normal(1, keys, 40) if keys else x, HIDING[hiding](heads, rows, keys or rows)
    f = attention(heads, depth, hidden if is_constant else {})
    check_on_npu(npu, f, x, memory, {} if is_constant else hidden, placement="all")


@pytest.mark.parametrize(("rows", "transposes"), [(128, False), (200, False), (197, False), (77, False), (64, True)])
def test_a_long_sequence_has_no_transpose(npu, rows, transposes):
    x = normal(0, rows, 32)
    seen = check_on_npu(npu, attention(8, 32, {}), x, x, HIDING["padding"](8, rows, rows), placement="all")
    assert ("Transpose" in seen.ops) == transposes


@pytest.mark.parametrize("weigh", [jax.nn.softmax, jax.nn.relu, lambda s: 2 * jax.nn.softmax(s) + 0.01])
def test_added_rows_count_in_no_sum_and_reach_no_result(npu, weigh):
    def f(x):
        q, k, v = ((x @ weights(seed, 32, 128)).reshape(-1, 4, 32).transpose(1, 0, 2) for seed in (1, 2, 3))
        first = jax.nn.dot_product_attention(*(y.transpose(1, 0, 2) for y in (q, k, v))).reshape(-1, 128)
        shares = weigh(q @ k.mT / 6)
        return (first + (shares @ v).transpose(1, 0, 2).reshape(-1, 128)) @ weights(4, 128, 32), shares

    check_on_npu(npu, f, normal(0, 131, 32) + 1, placement="all")


@pytest.mark.parametrize("shape", [(1, 14, 14), (1, 7, 7), (16, 7, 7), (4, 8, 8)])
def test_the_pixels_of_images_take_one_head_at_a_time(npu, shape):
    batch, pixels = shape[0], shape[1] * shape[2]

    def f(x):
        y = jax.lax.conv_general_dilated(
            x, weights(1, 3, 3, 8, 192), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        q, k, v = jax.numpy.split(y.reshape(batch, pixels, 3, 64), [16, 32], -1)
        mixed = jax.nn.dot_product_attention(q, k, v[..., :16], bias=normal(2, 1, 3, pixels, pixels))
        return mixed.reshape(batch, pixels, 48) @ weights(3, 48, 32)

    assert "Transpose" not in check_on_npu(npu, f, normal(0, *shape, 8), placement="all").ops


@pytest.mark.parametrize("shape", [(3, 1, 1, 128), (3, 4, 128, 128), (1, 4, 128, 128)])
@pytest.mark.parametrize("is_computed", [False, True])
def test_a_batch_with_masks(npu, shape, is_computed):
    def f(x, levels):
        q, k, v = ((x @ weights(seed, 32, 128)).reshape(3, 128, 4, 32) for seed in (1, 2, 3))
        levels = levels + (x @ weights(4, 32, 1))[:1, None, :, :].mT / 16 if is_computed else levels
        return jax.nn.dot_product_attention(q, k, v, mask=levels > 0).reshape(3, 128, 128) @ weights(5, 128, 32)

    seen = check_on_npu(npu, f, normal(0, 3, 128, 32), np.sign(normal(1, *shape)), placement="all")
    assert "Transpose" not in seen.ops


def test_a_prompt_with_shared_keys_has_no_transpose(npu):
    def f(x):
        q, k, v = ((x @ weights(seed, 32, 32 * heads)).reshape(-1, heads, 32) for seed, heads in enumerate([6, 2, 2]))
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(-1, 192) @ weights(4, 192, 32)

    assert "Transpose" not in check_on_npu(npu, f, normal(0, 128, 32), placement="all").ops


@pytest.mark.parametrize("shape", [(4, 1, 1), (1, 128, 1), (4, 128, 1), (1, 1, 128)])
def test_a_factor_on_the_weights(npu, shape):
    def f(x, factor):
        q, k, v = ((x @ weights(seed, 32, 128)).reshape(-1, 4, 32).transpose(1, 0, 2) for seed in (1, 2, 3))
        mixed = (jax.nn.softmax(q @ k.mT / 6) * factor) @ v
        return mixed.transpose(1, 0, 2).reshape(-1, 128) @ weights(4, 128, 32)

    check_on_npu(npu, f, normal(0, 128, 32), normal(1, *shape), placement="all", frozen_argnums=())


def test_a_bias_that_is_stored_with_its_heads_last_has_no_transpose(npu):
    def f(x, more):
        q, k, v = ((x @ weights(seed, 32, 128)).reshape(-1, 4, 32) for seed in (1, 2, 3))
        bias = jax.numpy.transpose(normal(4, 128, 128, 4), (2, 0, 1)) + (x @ more).T
        return jax.nn.dot_product_attention(q, k, v, bias=bias).reshape(-1, 128) @ weights(5, 128, 32)

    assert "Transpose" not in check_on_npu(npu, f, normal(0, 128, 32), weights(6, 32, 1), placement="all").ops


def test_a_batch_of_layers_under_vmap_has_no_transpose(npu):
    def linear(seed, x, features):
        return jax.vmap(lambda row: weights(seed, x.shape[-1], features).T @ row)(x)

    def attend(x, kept):
        q, k, v = (linear(seed, x, 128).reshape(-1, 4, 32) for seed in (1, 2, 3))
        head = jax.vmap(lambda q, k, v: jax.nn.softmax(jax.numpy.where(kept, q @ k.T / 6, -1e9)) @ v, 1, 1)
        return x + linear(4, head(q, k, v).reshape(-1, 128), 32)

    kept = np.arange(128) < np.array([[128], [9], [70]])
    assert "Transpose" not in check_on_npu(npu, jax.vmap(attend), normal(0, 3, 128, 32), kept, placement="all").ops
