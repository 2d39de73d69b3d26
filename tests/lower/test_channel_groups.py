"""Slices, joins and broadcasts within groups of channels leave the tensor where it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.on_npu import ON_HTP, check_on_npu, drawn, normal, weights

pytestmark = pytest.mark.skipif(not ON_HTP, reason="only the HTP gets these forms")

ROWS = st.sampled_from([(32,), (128,), (77,), (197,), (2, 40), (1, 7, 7), (1, 14, 12), (3, 8, 4)])
GROUPS = st.sampled_from([1, 2, 3, 4, 6, 12])
WIDTHS = st.sampled_from([4, 6, 16, 24, 32, 48, 64, 96])


def between_layers(middle, groups, width):
    """`middle` gets [..., groups, width]."""

    def f(x, *more):
        y = middle((x @ weights(1, 24, groups * width)).reshape(*x.shape[:-1], groups, width), *more)
        y = y.reshape(*x.shape[:-1], -1)
        return y @ weights(2, y.shape[-1], 16)

    return f


def turn_halves(x, cos, sin):
    first, second = jnp.split(x, 2, -1)
    return x * cos + jnp.concatenate([-second, first], -1) * sin


def turn_pairs(x, cos, sin):
    return x * cos + jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape) * sin


def turn_apart(x, cos, sin):
    (first, second), half = jnp.split(x, 2, -1), x.shape[-1] // 2
    cos, sin = cos[..., :half], sin[..., :half]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


@drawn(8)
@given(rows=ROWS, groups=GROUPS, width=WIDTHS, start=st.sampled_from([0, 1, 2]), step=st.sampled_from([1, 1, 2, 3]))
def test_a_slice_of_each_group(npu, rows, groups, width, start, step):
    def middle(y):
        return jnp.tanh(y[..., start * width // 3 :: step]) if start else y[..., : width // 2 : step] ** 2

    check_on_npu(npu, between_layers(middle, groups, width), normal(0, *rows, 24), placement="all")


@drawn(6)
@given(rows=ROWS, groups=GROUPS, width=WIDTHS, with_ones=st.booleans())
def test_a_join_in_each_group(npu, rows, groups, width, with_ones):
    def middle(y):
        return jnp.concatenate([jax.nn.relu(y), jnp.ones_like(y[..., :1]) if with_ones else y, y[..., :2]], -1)

    check_on_npu(npu, between_layers(middle, groups, width), normal(0, *rows, 24), placement="all")


@drawn(8)
@given(
    rows=ROWS,
    groups=GROUPS,
    width=WIDTHS,
    turn=st.sampled_from([turn_halves, turn_pairs, turn_apart]),
    is_constant=st.booleans(),
)
def test_rotary_angles(npu, rows, groups, width, turn, is_constant):
    angles = normal(3, *rows[-1:], 1, width)
    tables = np.cos(angles), np.sin(angles)
    f = between_layers((lambda y: turn(y, *tables)) if is_constant else turn, groups, width)
    check_on_npu(npu, f, normal(0, *rows, 24), *(() if is_constant else tables), placement="all")


@pytest.mark.parametrize(("turn", "products"), [(turn_halves, 2), (turn_apart, 2), (turn_pairs, 5)])
def test_rotary_angles_cost_little_beside_their_layers(npu, turn, products):
    angles = normal(3, 128, 1, 64)
    x = normal(0, 128, 24)
    turned = between_layers(lambda y: turn(y, np.cos(angles), np.sin(angles)), 6, 64)
    seen = check_on_npu(npu, turned, x, placement="all")
    assert seen.ops["Conv2d"] + seen.ops["FullyConnected"] == products
    assert seen.cycles < 100_000


@drawn(5)
@given(rows=ROWS, height=st.sampled_from([5, 7, 8, 16]), width=st.sampled_from([6, 8, 16]))
def test_an_outer_sum_as_of_relative_positions(npu, rows, height, width):
    def f(x):
        sums = (x @ weights(1, 24, height))[..., :, None] + (x @ weights(2, 24, width))[..., None, :]
        return jax.nn.relu(sums.reshape(*rows, -1)) @ weights(3, height * width, 16)

    assert check_on_npu(npu, f, normal(0, *rows, 24), placement="all").cycles < 200_000


def test_pixels_times_channels_in_planes_take_no_transpose_of_their_own(npu):
    def conv(x, seed, channels):
        return jax.lax.conv(x, weights(seed, 1, 1, x.shape[1], channels).transpose(3, 2, 0, 1), (1, 1), "SAME")

    def f(x):
        y = conv(x, 1, 32)
        return conv(conv(y, 2, 1) * y.mean((2, 3), keepdims=True), 3, 32).mean((2, 3))

    assert check_on_npu(npu, f, normal(0, 1, 16, 28, 28) + 1, placement="all").ops["Transpose"] == 1
