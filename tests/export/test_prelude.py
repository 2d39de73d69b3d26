"""Index, mask and rotary work goes into the exported graph, and holds for other inputs than the example."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import normal, weights

TABLE, W = jnp.asarray(normal(0, 50, 16)), jnp.asarray(weights(1, 16, 16))
FREQUENCIES = 1000 ** (-np.arange(8, dtype=np.float32) / 8)


def ids(*values):
    return np.array(values, np.int32)


def rotate(x, positions):
    angles = positions[..., None] * FREQUENCIES
    first, second = jnp.split(x, 2, axis=-1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def ranges_of(function):
    return {port["name"]: port.get("range") for port in function["inputs"]}


@pytest.mark.parametrize("embed", [lambda i: TABLE[i], lambda i: jnp.take(TABLE, i, axis=0)], ids=["index", "take"])
def test_token_ids_are_taken_to_fit_their_table(check_export, embed):
    function = check_export(lambda tokens: embed(tokens) @ W, [ids([3, 7, 7])], [ids([49, 0, 21])])
    assert ranges_of(function) == {"tokens": [0, 49]}


def test_negative_ids_in_the_example_widen_the_range(check_export):
    function = check_export(lambda tokens: TABLE[tokens] @ W, [ids(3, -1)], [ids(-50, 49)])
    assert ranges_of(function) == {"tokens": [-50, 49]}


def test_a_decode_step_with_a_cache_a_mask_and_rotary_angles(check_export):
    def step(token, position, cache):
        q = rotate(TABLE[token] @ W, position[None])
        cache = lax.dynamic_update_slice(cache, q, (position, 0))
        scores = jnp.where(jnp.arange(600) <= position, q @ cache.T / 4, -jnp.inf)
        return jax.nn.softmax(scores) @ cache, cache, position + 1

    calls = [(ids(token), np.int32(position), normal(token, 600, 16)) for token, position in [(4, 9), (9, 0), (1, 599)]]
    function = check_export(step, *calls)
    assert ranges_of(function) == {"token": [0, 49], "position": [0, 599], "cache": None}
    assert function["checks"] == []


@pytest.mark.parametrize(
    ("slots", "tokens", "hiding"), [(1024, 1, None), (1024, 1, "bias"), (2048, 3, "mask"), (4096, 1, None)]
)
def test_a_decode_step_with_a_large_cache(check_export, tmp_path, slots, tokens, hiding):
    def step(q, new, keys, values, position, hide):
        keys, values = (lax.dynamic_update_slice(cache, new, (0, position, 0, 0)) for cache in (keys, values))
        mask = (jnp.arange(slots) <= position + jnp.arange(tokens)[:, None]) & hide.get("mask", True)
        return jax.nn.dot_product_attention(q, keys, values, hide.get("bias"), mask[None, None])

    def arguments(position):
        """Each query favours the new key and the one that it replaces, so that neither can be missed."""
        return (new + keys[:, position : position + tokens]) * 0.7, new, keys, values, np.int32(position), hide

    heads = max(2048 // slots, 1)
    new, (keys, values) = normal(0, 1, tokens, heads, 64), normal(1, 2, 1, slots, heads, 64)
    hide = {"mask": {"mask": np.arange(slots) % 5 != 0}, "bias": {"bias": normal(2, 1, 1, 1, slots)}}.get(hiding, {})
    check_export(step, arguments(9), arguments(slots - tokens), tolerance=1e-2)
    assert (tmp_path / "model.bin").stat().st_size < 5e6


def test_rotary_angles_of_an_array_of_positions(check_export):
    x = normal(2, 2, 3, 16)
    calls = [(x, ids([0, 1, 2], [5, 6, 7])), (x, ids([4095, 1, 3000], [77, 6, 2047]))]
    function = check_export(lambda x, positions: rotate(x @ W, positions), *calls)
    assert ranges_of(function)["positions"] == [0, 4095]


def test_a_given_range_replaces_the_assumed_one(check_export):
    calls = [(normal(2, 1, 16), ids(position)) for position in (5000, 9000)]
    function = check_export(lambda x, at: rotate(x @ W, at), *calls, ranges={"at": (4000, 9000)})
    assert ranges_of(function)["at"] == [4000, 9000]


@pytest.mark.parametrize(
    "hide",
    [
        lambda scores, mask: jnp.where(mask[:, None, :] > 0, scores, jnp.finfo(scores.dtype).min),
        lambda scores, mask: scores + (1.0 - mask[:, None, :]) * -1e9,
    ],
    ids=["where", "bias"],
)
def test_a_padding_mask(check_export, hide):
    def attend(x, mask):
        return jax.nn.softmax(hide(x @ W @ x.swapaxes(1, 2) / 4, mask)) @ x

    x = normal(3, 2, 4, 16)
    check_export(attend, (x, ids([1, 1, 0, 0], [1, 1, 1, 1])), (x, ids([0, 0, 0, 1], [1, 0, 1, 0])))


def test_a_row_that_is_all_padding_is_refused_unless_the_example_has_one(check_export, run, tmp_path):
    def attend(x, mask):
        return jax.nn.softmax(jnp.where(mask, x @ W, -1e30))

    x, mask = normal(3, 2, 16), normal(4, 2, 16) > 0
    check_export(attend, (x, mask))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "mask.npy", mask * [[True], [False]])
    assert "hides a whole row" in run(*(tmp_path / name for name in ("model.bin", "x.npy", "mask.npy"))).stderr
    assert check_export(attend, (x, mask * [[False], [True]]), (x, mask * [[True], [False]]))["checks"] == []


def test_positions_and_masks_that_are_computed_from_the_ids(check_export):
    def encode(tokens, lengths):
        is_real = (tokens != 0) & (jnp.arange(4) < lengths[:, None])
        x = TABLE[tokens] + TABLE[jnp.cumsum(is_real, axis=1)]
        return (x @ W * is_real[..., None]).sum(1), is_real.sum(1)

    check_export(encode, (ids([5, 6, 0, 9], [1, 2, 3, 4]), ids(4, 2)), (ids([0, 0, 8, 9], [49, 0, 3, 4]), ids(3, 900)))


def test_windows_of_integers(check_export):
    def f(x, row, column):
        window = lax.dynamic_slice(x[1:, 2:], (row, column), (2, 3))
        return window, lax.dynamic_update_slice(x[0], jnp.full(2, x[1, 0]), (column,))

    x = np.arange(40, dtype=np.int32).reshape(5, 8)
    calls = [(x, np.int32(row), np.int32(column)) for row, column in [(1, 2), (9, 9)]]
    check_export(f, *calls, ranges={"row": (0, 9), "column": (0, 9)})


def test_an_image_of_bytes(check_export):
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 16), np.uint8)
    function = check_export(lambda image: (image / 255 - 0.5) @ W, [images[0]], [images[1]])
    assert ranges_of(function) == {"image": [0, 255]}


def test_bytes_wrap_around_as_in_jax(check_export):
    bright, dark = np.arange(200, 232, dtype=np.uint8).reshape(2, 16), np.arange(32, dtype=np.uint8).reshape(2, 16)
    check_export(lambda image: (image - 128).astype(np.float32) @ W, [bright], [dark])
    check_export(lambda image: image.astype(np.int8).astype(np.float32) @ W, [dark], [bright])

    def add(a, b):
        return (a + b).astype(np.float32) @ W

    with pytest.raises(ValueError, match="add: it may wrap around"):
        check_export(add, (dark, dark))
    check_export(add, (dark, dark), ranges={"a": (0, 99), "b": (0, 99)})


def test_one_hot_labels_and_a_ring_buffer(check_export):
    def f(labels, step):
        return jax.nn.one_hot(labels, 16) @ W + TABLE[step % 7]

    check_export(f, (ids(1, 15, 3), np.int32(2)), (ids(0, 99, 7), np.int32(4000)))


def test_the_error_lists_every_op_in_the_way_and_writes_nothing(tmp_path):
    def f(x):
        y = jnp.sort(x @ W)
        jax.debug.print("{}", y)
        return lax.while_loop(lambda y: y.sum() < 9, lambda y: y * 2, y), jnp.argmax(y, axis=-1) + 1

    with pytest.raises(ValueError, match="no host") as raised:
        jax_qnn.export(f, normal(0, 4, 16), path=tmp_path / "model.bin")
    first = f.__code__.co_firstlineno
    for line, words in [(1, "sort: it has no NPU kernel"), (2, "an effect"), (3, "a loop must"), (3, "add: integers")]:
        assert any(f"{__file__}:{first + line}" in text and words in text for text in str(raised.value).splitlines())
    assert list(tmp_path.iterdir()) == []
