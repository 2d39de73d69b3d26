"""A small program for each fault of the HTP, in each precision in which the fault shows."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from differential.layers import conv, dense, pad, plain, pool, resize
from support.on_npu import normal, weights


@dataclasses.dataclass(frozen=True)
class Program:
    fault: str
    scheme: str  # "float", or one of `jax_qnn.quantize`
    f: Callable
    args: tuple
    tune: str = "off"
    is_quantized: bool = False  # `f` has the roundings of its scheme already

    @property
    def name(self):
        return f"{self.fault}-{self.scheme}"

    @property
    def is_in_floats(self):
        """With integer weights alone, the arithmetic is."""
        return self.scheme in ("float", "w8")


def on(shape, fault, schemes, f):
    return [Program(fault, scheme, f, (normal(0, *shape),)) for scheme in schemes.split()]


def with_output_padding(x):
    return lax.conv_transpose(x, weights(1, 3, 3, x.shape[-1], 32), (3, 3), ((2, 3), (2, 3)))


def cut_into_images(x):
    return conv(conv(x, (3, 3), 8).reshape(3, 5, 6, 8), (3, 3), 8, padding="VALID")


def padded_with(value, x):
    return jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=value)


def picked(x, indices):
    return dense(jnp.take(dense(x, 32), indices, 1, mode="clip"), 8).reshape(-1, 8)


def rounded(x, largest):
    scale = largest / 32768
    return jnp.clip(jnp.round(x / scale), -32768, 32767) * scale


def relu6_with_headroom(x):
    """As a model that was quantized elsewhere may have it. `jax_qnn.quantize` ends the grid at 6."""
    levels = jnp.asarray(np.round(40 * normal(1, 32, 32)).clip(-127, 127).astype(np.int8))
    return rounded(nn.relu6(rounded(x, 5) @ (levels * 0.02)), 9)


def last_row_beside_all(x):
    """The second reader keeps the slice from moving up to the input. The levels have a scale for each channel."""
    first, second, third = (np.round(2 * normal(i, 64, 64)).clip(-7, 7).astype(np.int8) for i in range(3))
    h = rounded(rounded(x, 5) @ (jnp.asarray(first) * 0.06), 6)
    return jnp.concatenate([rounded(rows @ (jnp.asarray(w) * 0.06), 6) for rows, w in ((h[7:], second), (h, third))])


def times_its_mean(x):
    return x * x.mean(1, keepdims=True)


PROGRAMS = [
    # The first operand must enter the graph as float16, which only the tuner chooses.
    Program("matmul_rank_5", "float", jnp.matmul, (normal(0, 8, 8, 8, 4, 8), normal(1, 8, 8, 8, 8, 4)), tune="full"),
    *on((2, 3, 2, 4, 8), "matmul_rank_5", "w8a8", lambda x: x @ weights(1, 2, 3, 2, 8, 4)),
    *on((16, 8), "single_channel_bias", "w8a8", lambda x: dense(x, 1) + 2),
    *on((1, 28, 7, 8), "requantized_input", "w8a16", lambda x: conv(resize(conv(x, (3, 3)), 2, "linear"), (3, 3))),
    Program("sliced_rows", "w4a16", last_row_beside_all, (normal(0, 8, 64),), is_quantized=True),
    *on((1, 64, 1), "square_dense", "float", lambda x: dense(x.reshape(1, 64), 64).reshape(x.shape)),
    *on((3, 30), "unaligned_weights", "w8", lambda x: dense(x, 33)),
    *on((64, 64), "tiny_bias", "float", lambda x: x @ (weights(1, 64, 64) / 4000) + 1e-7 * normal(2, 64)),
    *on((2, 3, 3, 8), "image_sized_kernel", "float", lambda x: conv(x, (3, 3), 8, 2, padding=((1, 0), (1, 0)))),
    *on((1, 16, 32), "long_padding", "float", lambda x: conv(x, (7,))),
    *on((1, 64, 32), "padded_sequence", "float", lambda x: conv(conv(x, (4,)), (3,))),
    *on((1, 16, 4, 3), "few_channels", "float", lambda x: conv(x, (9, 1))),
    *on((1, 7, 13, 3), "few_depthwise_channels", "w8a8", lambda x: conv(x, (2, 2), stride=2, groups=0)),
    *on((1, 1, 1, 64), "single_tap", "w8a16", lambda x: conv(x, (15, 15), groups=0)),
    *on((1, 50, 64), "long_stride", "float", lambda x: conv(x, (1,), stride=2, padding="VALID", groups=0)),
    *on((1, 20, 8), "long_depthwise_window", "float", lambda x: conv(x, (9,), dilation=2, groups=0)),
    *on((1, 8, 16, 40), "input_read_in_place", "float", lambda x: conv(x[:, :, 1:-1], (3, 1))),
    *on((1, 15, 6, 8), "input_read_in_place", "w8a16", cut_into_images),
    *on((1, 8, 8, 32), "output_padding", "float", lambda x: with_output_padding(conv(x, (3, 3)))),
    *on((1, 5, 1, 64), "output_padding", "w8a8", with_output_padding),
    *on((2, 13, 14, 8), "average_pool_window", "float w8a8", lambda x: pool(x, 2, 2, "both")),
    *on((1, 32, 32, 32), "even_average_pool", "w8a8", lambda x: pool(x, 4, 4)),
    *on((2, 4, 13, 40), "strided_pool_window", "float", lambda x: pool(x, 4, 2, averages=False)),
    *on((1, 32, 32, 32), "strided_pool_window", "w8a8", lambda x: pool(x, 8, 8, averages=False)),
    *on((1, 12, 12, 32), "max_pool_padding", "float", lambda x: pool(x, 2, 2, "both", averages=False)),
    *on((1, 8, 16), "partial_window", "float w8a8", lambda x: pool(x, 5, 8, "VALID", averages=False)),
    Program("gather_axis", "float", picked, (normal(0, 2, 5, 32), np.int32([3, 0, 4]))),
    *on((32, 16), "gather_last_row", "w8a16", lambda x: dense(dense(x, 16)[::-1], 16)),
    *on((1, 8, 8, 8), "pad_value", "float", lambda x: conv(padded_with(1.5, x), (3, 3))),
    *on((1, 16, 8, 8), "constant_concat", "float", lambda x: pad(pad(x, 1), 4)),
    *on((1, 8, 4, 40), "constant_concat", "w8a16", lambda x: dense(pad(pad(dense(x, 8), 1), 4), 8)),
    *on((8, 32), "exp_underflow", "float", lambda x: jnp.exp(-100 * jnp.abs(x))),
    *on((8, 32), "softplus", "float", lambda x: nn.softplus(x - 6)),
    *on((8, 32), "sigmoid_tail", "float", lambda x: nn.sigmoid(x - 10)),
    *on((64, 256), "wide_log_softmax", "float", lambda x: nn.log_softmax(jnp.where(x > 0, x, -300))),
    *on((64, 64), "tanh_after_product", "float", lambda x: jnp.tanh(dense(x, 128) / 20)),
    *on((16, 32), "tanh_after_dense", "w8a16", lambda x: jnp.tanh(dense(x, 16))),
    Program("clamp_after_product", "w8a16", relu6_with_headroom, (normal(0, 64, 32),), is_quantized=True),
    *on((4, 32), "square_outer_product", "float", lambda x: jnp.tanh(x)[:, :, None] * jnp.abs(x)[:, None, :]),
    *on((2, 14, 2), "narrow_sequences", "float", lambda x: times_its_mean(pool(x, 3, 1, "VALID", averages=False))),
    *on((2, 64, 16), "narrow_rms_norm", "float w8a8", lambda x: plain(x, "rms norm")),
    *on((8, 32), "signed_zeros", "float", lambda x: jnp.where(-nn.relu(x) == 0, x, -x)),
    *on((1, 20, 32), "wide_clamp", "float", lambda x: conv(x, (3,))),
]
