"""Ranks, shapes, axis orders and argument orders around NPU work."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cases.kit import conv, normal, weights


def case_rank_five_float16_matmul():
    """Three batch axes in float16, with four columns and with six."""

    def f(x, w):
        h = (x @ w).ravel()
        a = h[:384].reshape(2, 3, 2, 4, 8)
        return a @ h[384:768].reshape(2, 3, 2, 8, 4), a @ h[768:1344].reshape(2, 3, 2, 8, 6)

    return jax.jit(f)(normal(0, 64, 256).astype(np.float16), weights(1, 256, 256).astype(np.float16))


def case_rank_six_window_partition():
    """An image is cut into windows between two projections (pytorch/executorch#14052)."""

    def f(x, w):
        return (x @ w).reshape(2, 2, 4, 3, 2, 256).transpose(0, 1, 3, 2, 4, 5).reshape(12, 8, 256) @ w

    return jax.jit(f)(normal(0, 2, 8, 6, 256), weights(1, 256, 256))


def case_empty_and_scalar_tensors_beside_a_matmul():
    """Zero-size and rank-0 values are inputs, intermediates and outputs of the same program."""

    def f(x, w, empty, gain):
        h = jnp.concatenate([empty, x * gain]) @ w
        return h / jnp.abs(h).max(), h[:0] @ w, jnp.abs(h).mean()

    return jax.jit(f)(normal(0, 64, 256), weights(1, 256, 256), normal(2, 0, 256), np.float32(0.7))


def case_dilated_transposed_convolution():
    """A transposed convolution with a dilated kernel (pytorch/executorch#13611)."""
    f = jax.jit(lambda x, w: lax.conv_transpose(x, w, (1, 1), "VALID", rhs_dilation=(2, 2)))
    return f(normal(0, 1, 17, 21, 32), weights(1, 3, 3, 32, 48))


def case_constants_follow_a_layout_change():
    """A fill and a per-channel scale meet a channels-first convolution (pytorch/executorch#19179)."""

    def f(x, w, gamma):
        h = conv(x, w, layout="NCHW") * gamma
        return jnp.concatenate([h, jnp.full((1, 3, 18, 22), 2.0)], axis=1)

    return jax.jit(f)(normal(0, 1, 32, 18, 22), weights(1, 3, 3, 32, 40), normal(2, 40, 1, 1))


def case_max_pool_of_negative_values():
    """The padding of a max pool never wins."""

    def f(x, w):
        return lax.reduce_window(conv(x, w) - 8, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    return jax.jit(f)(normal(0, 1, 21, 24, 32), weights(1, 3, 3, 32, 32))


def case_depthwise_convolution_gradients():
    """The kernel gradient of a depthwise convolution, which groups the batch axis."""

    def loss(depthwise, pointwise, x):
        return jnp.square(conv(conv(x, depthwise, feature_group_count=96), pointwise)).sum() / 512

    f = jax.jit(jax.grad(loss, (0, 1)))
    return f(weights(0, 3, 3, 1, 96), weights(1, 1, 1, 96, 96), normal(2, 2, 16, 16, 96))


def case_row_counts_around_a_tile():
    """One function at row counts on both sides of 32 (ggml-org/llama.cpp#24201)."""
    f, x, w = jax.jit(lambda x, w: x @ w), normal(0, 64, 512), weights(1, 512, 384)
    return [f(x[:rows], w) for rows in (1, 16, 31, 32, 33, 64, 1)]


def case_outputs_keep_their_order():
    """Results are returned in another order than they are computed, one twice (qualcomm/qai-appbuilder#40)."""

    def f(x, w):
        first = x @ w
        second = jnp.tanh(first) @ w
        return second[:, :10], second, first[:, :2], first, x, second, first[:, :4]

    return jax.jit(f)(normal(0, 64, 256), weights(1, 256, 256))
