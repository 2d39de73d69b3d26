"""Layers that the HTP takes far too long for as they are written, and the forms that they get instead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from support.on_npu import ON_HTP, check_on_npu, drawn, normal, weights

pytestmark = pytest.mark.skipif(not ON_HTP, reason="only the HTP gets these forms")


def conv(x, seed, size, features, stride=1, padding="SAME", dilation=1, groups=1):
    rank = x.ndim - 2
    kernel = weights(seed, *[size] * rank, x.shape[-1] // groups, features)
    names = ("NHWC", "HWIO", "NHWC") if rank == 2 else ("NWC", "WIO", "NWC")
    padding = padding if isinstance(padding, str) else [(padding, padding)] * rank
    y = lax.conv_general_dilated(x, kernel, (stride,) * rank, padding, None, (dilation,) * rank, names, groups)
    return y + normal(seed, features) / 4


AFTER_A_STEM = {
    "nothing": lambda y: y,
    "residual": lambda y: y + conv(jax.nn.relu(conv(y, 2, 3, y.shape[-1], groups=y.shape[-1])), 3, 1, y.shape[-1]),
    "halved": lambda y: conv(y, 2, 3, y.shape[-1], stride=2, padding=1, groups=y.shape[-1]),
    "narrower": lambda y: conv(jax.nn.silu(conv(y, 2, 5, 8)), 3, 3, 24, stride=2),
    "unpadded": lambda y: conv(y * normal(2, y.shape[-1]) + normal(3, y.shape[-1]), 4, 3, 12, padding="VALID"),
    "pooled": lambda y: lax.reduce_window(y, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
    "gated": lambda y: y * jax.nn.sigmoid(y.mean((1, 2), keepdims=True)),
}


@drawn(16)
@given(
    image=st.sampled_from([(1, 64, 64, 3), (1, 66, 72, 3), (2, 64, 68, 1), (1, 80, 64, 4)]),
    size=st.sampled_from([3, 5, 7]),
    stride=st.sampled_from([1, 2, 2]),
    features=st.sampled_from([16, 16, 32, 64]),
    is_centred=st.booleans(),
    is_normalised=st.booleans(),
    in_planes=st.booleans(),
    after=st.sampled_from(list(AFTER_A_STEM)),
)
def test_a_stem_on_wide_blocks(npu, image, size, stride, features, is_centred, is_normalised, in_planes, after):
    def f(x):
        x = x.transpose(0, 2, 3, 1) if in_planes else x
        x = (x - normal(7, image[3]) / 2) * (2 + normal(8, image[3]) / 2) if is_normalised else x
        y = conv(x, 1, size, 16 if stride == 1 else features, stride, size // 2 if is_centred else "SAME")
        return conv(AFTER_A_STEM[after](jax.nn.hard_swish(y)), 5, 1, 40)

    x = normal(0, *image)
    check_on_npu(npu, f, x.transpose(0, 3, 1, 2) if in_planes else x, placement="all")


def test_a_narrow_depthwise_layer_after_a_stem_stays_on_pairs(npu):
    def f(x):
        return conv(AFTER_A_STEM["residual"](jax.nn.relu(conv(x, 1, 3, 16, 2))), 5, 1, 64).max((1, 2))

    assert "DepthWiseConv2d" not in check_on_npu(npu, f, normal(0, 1, 128, 128, 3), placement="all").ops


@drawn(8)
@given(
    side=st.sampled_from([2, 5, 6, 7, 12, 14, 19, 28]),
    wider=st.sampled_from([0, 3]),
    channels=st.sampled_from([3, 64, 72]),
)
def test_the_mean_of_an_image_of_any_size(npu, side, wider, channels):
    def f(x):
        y = jax.nn.relu(conv(x, 1, 1, channels))
        return y * conv(y.mean((1, 2), keepdims=True), 2, 1, channels)

    check_on_npu(npu, f, normal(0, 1, side, side + wider, 8), placement="all")


@drawn(6)
@given(
    groups=st.sampled_from([2, 3, 7, 9, 19, 32]),
    width=st.sampled_from([2, 3, 8, 16, 24]),
    stride=st.sampled_from([1, 2]),
    size=st.sampled_from([1, 3]),
)
def test_groups_that_fill_no_whole_blocks(npu, groups, width, stride, size):
    def f(x):
        y = jax.nn.relu(conv(x, 1, 1, groups * width))
        return conv(jax.nn.relu(conv(y, 2, size, groups * width, stride, groups=groups)), 3, 1, 16)

    check_on_npu(npu, f, normal(0, 1, 9, 12, 8), placement="all")


@drawn(8)
@given(
    length=st.sampled_from([2048, 2500, 4096]),
    channels=st.sampled_from([8, 16, 32]),
    dilation=st.sampled_from([1, 3, 5]),
    padding=st.sampled_from(["SAME", "SAME", "VALID"]),
    batch=st.sampled_from([1, 2]),
)
def test_a_vocoder_on_folded_samples(npu, length, channels, dilation, padding, batch):
    def f(x):
        y = conv(x, 1, 1, channels)
        y += conv(jax.nn.leaky_relu(y, 0.1), 2, 11, channels, dilation=dilation)
        return conv(jax.nn.leaky_relu(conv(y, 3, 3, channels, padding=padding), 0.1), 4, 7, 1)

    check_on_npu(npu, f, normal(0, batch, length, 8), placement="all")


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((1, 4000, 1), 10, 5, "VALID"),
        ((2, 4003, 1), 400, 160, 200),
        ((1, 2051, 2), 3, 4, "SAME"),
        ((1, 4096, 1), 7, 3, 1),
    ],
)
def test_a_waveform_with_a_long_stride(npu, shape, size, stride, padding):
    check_on_npu(npu, lambda x: jax.nn.relu(conv(x, 1, size, 32, stride, padding)), normal(0, *shape), placement="all")


def average(x, window, strides):
    return lax.reduce_window(x, 0.0, lax.add, window, strides, "VALID") / np.prod(window)


def two_branches(y):
    both = jnp.stack([jax.nn.relu(conv(y, 2, 3, 64)), jax.nn.relu(conv(y, 3, 3, 64))], 1)
    return (both * normal(4, 2, 1, 1, 64)).sum(1)


# The limits are a few times today's cycles, and far below those of the forms as written.
SLOW_AS_WRITTEN = {
    "stride and dilation": ((1, 56, 56, 32), lambda y: conv(y, 2, 3, 128, 2, 2, dilation=2), 1_000_000),
    "on an odd image": ((1, 29, 27, 32), lambda y: conv(y, 2, 3, 32, 2, 4, dilation=4), 1_000_000),
    "wide dilation": ((1, 33, 33, 640), lambda y: conv(y, 2, 3, 64, dilation=12), 2_000_000),
    "pool of a sequence": ((1, 196, 384), lambda y: average(y, (1, 4, 1), (1, 4, 1)), 200_000),
    "pool of 3": ((2, 100, 64), lambda y: average(y, (1, 3, 1), (1, 3, 1)), 200_000),
    "pool of 16 x 16": ((1, 32, 32, 128), lambda y: average(y, (1, 16, 16, 1), (1, 16, 16, 1)), 300_000),
    "pool of 10 x 10": ((1, 20, 30, 64), lambda y: average(y, (1, 10, 10, 1), (1, 10, 10, 1)), 300_000),
    "stacked branches": ((1, 28, 28, 64), two_branches, 500_000),
    "square": ((1, 28, 28, 256), lambda y: jax.nn.relu(y) ** 2.0, 200_000),
    "cube": ((1, 28, 28, 256), lambda y: y**3.0, 200_000),
}


@pytest.mark.parametrize("name", SLOW_AS_WRITTEN)
def test_a_layer_that_is_slow_as_written(npu, name):
    shape, middle, limit = SLOW_AS_WRITTEN[name]

    def f(x):
        return conv(jax.nn.relu(middle(conv(x, 1, 1, shape[-1]))), 9, 1, 16)

    assert check_on_npu(npu, f, normal(0, *shape[:-1], 16), placement="all").cycles < limit


def test_a_max_pool_takes_a_pad_of_minus_infinity_as_its_own(npu):
    def f(x):
        y = jnp.pad(conv(x, 1, 3, 16) - 3, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=-jnp.inf)
        return conv(lax.reduce_window(y, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "VALID"), 2, 1, 16)

    check_on_npu(npu, f, normal(0, 1, 12, 12, 8), placement="strict")


def as_torch_gathers(scores, places):
    heads, rows = (lax.broadcasted_iota(jnp.int32, places.shape, axis) for axis in (0, 1))
    return scores[heads, rows, places]


@pytest.mark.parametrize("take", [as_torch_gathers, lambda x, i: jnp.take_along_axis(x, i, -1, mode="clip")])
@pytest.mark.parametrize("is_constant", [True, False])
def test_each_row_of_scores_picks_its_relative_positions(npu, take, is_constant):
    distances = np.clip(np.arange(40)[:, None] - np.arange(40) + 32, 0, 63)
    places = np.ascontiguousarray(np.broadcast_to(distances, (3, 40, 40)), np.int32)

    def f(x, given):
        return take(x @ weights(1, 32, 64), places if is_constant else given) @ weights(2, 40, 16)

    assert check_on_npu(npu, f, normal(0, 3, 40, 32), places, placement="all").ops["GatherElements"] == 1


def test_a_large_array_picks_along_its_rows(npu):
    def f(x, places):
        return jnp.take_along_axis(x @ weights(1, 32, 512), places, -1, mode="clip")

    places = np.random.default_rng(0).integers(0, 512, (6, 128, 16), np.int32)
    assert check_on_npu(npu, f, normal(0, 6, 128, 32), places, placement="all").ops["GatherElements"] == 1


@pytest.mark.parametrize(
    "pick",
    [
        lambda z: z[:, *np.triu_indices(7, 1)],
        lambda z: z.transpose(1, 2, 0)[np.tril_indices(7)].T,
        lambda z: z.at[:, np.array([[0, 9], [3, 2]]), np.array([[8, 1], [4, 6]])].get(mode="clip").reshape(-1, 4),
    ],
)
def test_constant_pairs_of_indices_are_one_take(npu, pick):
    def f(x):
        picked = pick(x @ x.mT / 4)
        return picked @ weights(1, picked.shape[1], 32)

    check_on_npu(npu, f, normal(0, 128, 7, 16), placement="strict")


@pytest.mark.parametrize("shape", [(1, 1, 11, 1), (1, 40, 1, 1), (1, 24, 24, 1)])
@pytest.mark.parametrize("step", [3, 10])
def test_every_few_samples_of_one_channel(npu, shape, step):
    def f(x):
        return conv(jnp.tanh(conv(x, 1, 1, 1))[:, ::step, ::step], 2, 1, 1)

    check_on_npu(npu, f, normal(0, *shape), placement="strict")
