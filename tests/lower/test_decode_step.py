"""The forms that a quantized decode step gets: rotary angles as one matrix, and an RMS norm as a layer norm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import normal, weights
from support.passes import run_passes
from support.quantized import NPU_ERROR, assert_only_integers, run_on_npu

HEADS, DEPTH, ROWS = 2, 64, 512
WIDTH = HEADS * DEPTH


def sines(position, count):
    angles = position * 1e4 ** (-jnp.arange(count) / count)
    return jnp.cos(angles), jnp.sin(angles)


def halves(x, position):
    (cos, sin), (a, b) = sines(position, x.shape[-1] // 2), jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def rotate_half(x, position):
    cos, sin = (jnp.concatenate([each, each]) for each in sines(position, DEPTH // 2))
    return x * cos + jnp.concatenate([-x[..., DEPTH // 2 :], x[..., : DEPTH // 2]], -1) * sin


def pairs(x, position):
    (cos, sin), (a, b) = sines(position, DEPTH // 2), (x[..., ::2], x[..., 1::2])
    return jnp.stack([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)


def every_two(x, position):
    cos, sin = (jnp.repeat(each, 2) for each in sines(position, DEPTH // 2))
    return x * cos + jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape) * sin


def a_part(x, position):
    return jnp.concatenate([halves(x[..., :8], position), x[..., 8:]], -1)


ROTATIONS = [halves, rotate_half, pairs, every_two, a_part]


def step_with(rotate):
    def step(x, position, keys, values):
        q, k, v = ((x @ weights(i, WIDTH, WIDTH)).reshape(1, 1, HEADS, DEPTH) for i in range(3))
        keys = lax.dynamic_update_slice_in_dim(keys, rotate(k, position), position, 1)
        values = lax.dynamic_update_slice_in_dim(values, v, position, 1)
        mask = (jnp.arange(ROWS) <= position)[None, None, None]
        mixed = jax.nn.dot_product_attention(rotate(q, position), keys, values, mask=mask)
        return mixed.reshape(x.shape) @ weights(3, WIDTH, WIDTH), keys[:, position]

    return step


@pytest.mark.parametrize("rotate", ROTATIONS)
def test_the_angles_of_one_position_become_a_matrix(npu, rotate):
    args = normal(0, 1, WIDTH), np.int32(5), normal(1, 1, ROWS, HEADS, DEPTH), normal(2, 1, ROWS, HEADS, DEPTH)
    g = jax_qnn.quantize(step_with(rotate), [args], "w8a16")
    seen = run_on_npu(npu, g, *args, limit=NPU_ERROR[16])
    assert seen.ops["MatMul"] == 2 + 2  # of the attention, with its heads together, and of the two rotations


def test_a_factor_that_differs_between_rows_is_no_rotation():
    def f(x, cos, sin):
        a, b = jnp.split(x @ weights(0, DEPTH, DEPTH), 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    for rows, dots in (1, 2), (4, 1):
        args = normal(0, 4, DEPTH), normal(1, rows, DEPTH // 2), normal(2, rows, DEPTH // 2)
        outcome = run_passes(f, *args, passes=["all", "legalize=1"])
        outcome.assert_close()
        assert outcome.ops["dot_general"] == dots


@pytest.mark.parametrize(("rows", "kernel"), [(1, "LayerNorm"), (4, "LayerNorm"), (32, "RmsNorm")])
@pytest.mark.parametrize("outlier", [1, 300])
def test_an_rms_norm_of_a_few_16_bit_rows_is_a_layer_norm(npu, rows, kernel, outlier):
    def f(x):
        return (x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * normal(1, 320)) @ weights(2, 320, 32)

    x = normal(0, rows, 320) + 2
    x[:, 7:9] = outlier, -outlier
    seen = run_on_npu(npu, jax_qnn.quantize(f, [x], "w4a16"), x, limit=NPU_ERROR[16])
    assert {"LayerNorm", "RmsNorm"} & set(seen.ops) == {kernel}
    assert_only_integers(seen)


@pytest.mark.parametrize(("scheme", "kernel"), [("w4a16", "LayerNorm"), ("w8a16", "RmsNorm")])
def test_beside_4_bit_weights_a_one_sided_stream_gives_up_a_bit_for_that_form(npu, scheme, kernel):
    def f(x, y):
        x += y
        return (x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * normal(1, 320)) @ weights(2, 320, 32)

    x, y = normal(0, 1, 320), normal(1, 1, 320)
    g = jax_qnn.quantize(f, [(x + 300 * np.eye(1, 320, dtype=np.float32), y), (x, y)], scheme, max_error=0.5)
    seen = run_on_npu(npu, g, x, y, limit=NPU_ERROR[16])
    assert {"LayerNorm", "RmsNorm"} & set(seen.ops) == {kernel}
    assert "Convert" not in seen.ops
