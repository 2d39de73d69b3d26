"""However a decode step writes its cache and its rotary embedding, it is one launch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, check_on_npu, normal, on_cpu, weights

LAYERS, BATCH, SLOTS, HEADS, DEPTH = 2, 64, 8, 2, 64
WIDTH = HEADS * DEPTH
PARAMS, X = weights(0, LAYERS, 3, WIDTH, WIDTH) * 2, normal(1, BATCH, WIDTH)
CACHE = normal(2, LAYERS, BATCH, SLOTS, HEADS, DEPTH)


def angles(position):
    return position * 1e4 ** (-jnp.arange(0, DEPTH, 2) / DEPTH)


def rotate_halves(x, position):
    both, (first, second) = jnp.tile(angles(position), 2), jnp.split(x, 2, -1)
    return x * jnp.cos(both) + jnp.concatenate([-second, first], -1) * jnp.sin(both)


def rotate_as_complex(x, position):
    z = lax.complex(x[..., ::2], x[..., 1::2]) * jnp.exp(1j * angles(position))
    return jnp.stack([z.real, z.imag], -1).reshape(x.shape)


def layer(w, x, position, remember, rotate=rotate_halves):
    q, new = (rotate((x @ part).reshape(BATCH, 1, HEADS, DEPTH), position) for part in w[:2])
    seen = remember(new)
    mixed = jax.nn.dot_product_attention(q, seen, seen, mask=(jnp.arange(SLOTS) <= position)[None, None, None])
    return x + mixed.reshape(x.shape) @ w[2], seen


def update(cache, position, new):
    return lax.dynamic_update_slice(cache, new, (0, position, 0, 0))


def for_each_row(cache, position, new):
    return jax.vmap(lambda c, n, p: lax.dynamic_update_slice(c, n, (p, 0, 0)))(
        cache, new, position - jnp.arange(BATCH) % 2
    )


def with_list(write, rotate=rotate_halves):
    def step(params, x, position, cache):
        caches = []
        for w, old in zip(params, cache, strict=True):
            x, seen = layer(w, x, position, lambda new, old=old: write(old, position, new), rotate)
            caches.append(seen)
        return x, jnp.stack(caches)

    return step


def with_stack(write):
    def step(params, x, position, cache):
        for index, w in enumerate(params):

            def remember(new, index=index):
                nonlocal cache
                cache = write(cache, index, position, new)
                return cache[index]

            x, _ = layer(w, x, position, remember)
        return x, cache

    return step


def with_scan(params, x, position, cache):
    return lax.scan(lambda x, a: layer(a[0], x, position, lambda new: update(a[1], position, new)), x, (params, cache))


STEPS = {
    "update": with_list(update),
    "complex rotation": with_list(update, rotate_as_complex),
    "where": with_list(lambda c, p, new: jnp.where((jnp.arange(SLOTS) == p)[:, None, None], new, c)),
    "a position for each row": with_list(for_each_row),
    "indexed rows": with_list(lambda c, p, new: c.at[jnp.arange(BATCH), p - jnp.arange(BATCH) % 2].set(new[:, 0])),
    "stacked update": with_stack(lambda c, i, p, new: lax.dynamic_update_slice(c, new[None], (i, 0, p, 0, 0))),
    "stacked set": with_stack(lambda c, i, p, new: c.at[i, :, p].set(new[:, 0])),
    "scan": with_scan,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_one_launch(npu, name):
    seen = check_on_npu(npu, STEPS[name], PARAMS, X, np.int32(5), CACHE)
    assert seen.ops["FullyConnected"] == 3 * LAYERS and seen.ops["Softmax"] == LAYERS


@pytest.mark.parametrize("name", ["stacked update", "stacked set", "scan"])
def test_a_donated_cache_is_updated_in_place_and_a_new_position_compiles_nothing(npu, qnn, name):
    step = jax_qnn.jit(STEPS[name], donate_argnums=3, tune="off", verify="off")
    cache, expected = jax.device_put(CACHE, qnn), CACHE
    address = cache.unsafe_buffer_pointer()
    for position in np.int32([2, 3, 4]):
        with npu.watch() as seen:
            _, cache = jax.block_until_ready(step(PARAMS, X, position, cache))
        _, expected = on_cpu(STEPS[name], PARAMS, X, position, expected)
        assert seen.launches == 1 and (position == 2 or seen.compiles == 0)
        assert cache.unsafe_buffer_pointer() == address
    assert_close(np.asarray(cache), expected)
    np.testing.assert_array_equal(cache[:, :, 5:], CACHE[:, :, 5:])
