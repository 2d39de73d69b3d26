"""Programs that keep their channels first, or move pixels about, are right and keep their channels last on the NPU."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.on_npu import ON_HTP, check_strict, normal, qnn_ops, weights


def conv(x, seed, features):
    """A 3 x 3 convolution with channels first."""
    return lax.conv(x, weights(seed, 3, 3, x.shape[1], features).transpose(3, 2, 0, 1), (1, 1), "SAME")


def shuffle_unit(x):
    kept, changed = jnp.split(x, 2, 1)
    x = jnp.concatenate([kept, jax.nn.relu(conv(changed, 3, 8))], 1)
    return x.reshape(2, 2, 8, 8, 12).swapaxes(1, 2).reshape(x.shape)


def pixel_shuffle(x):
    return x.reshape(2, 4, 2, 2, 8, 12).transpose(0, 1, 4, 2, 5, 3).reshape(2, 4, 16, 24)


def pixel_unshuffle(x):
    return x.reshape(2, 16, 4, 2, 6, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 64, 4, 6)


def space_to_depth(x):
    return x.reshape(2, 16, 4, 2, 6, 2).transpose(0, 3, 5, 1, 2, 4).reshape(2, 64, 4, 6)


def patches_and_back(x):
    """As in MobileViT: a sequence for each place in a patch, by way of axes that mix channels and rows."""
    x = x[:1].reshape(16 * 4, 2, 6, 2).swapaxes(1, 2).reshape(1, 16, 24, 4).swapaxes(1, 3).reshape(4, 24, 16)
    x = x + jax.nn.relu(x @ weights(4, 16, 16))
    return x.reshape(1, 4, 24, 16).swapaxes(1, 3).reshape(16 * 4, 6, 2, 2).swapaxes(1, 2).reshape(1, 16, 8, 12)


def repeated(x):
    return x.repeat(2, 2).repeat(2, 3)


MOVES = [shuffle_unit, pixel_shuffle, pixel_unshuffle, space_to_depth, patches_and_back, repeated]


@pytest.mark.parametrize("move", MOVES)
def test_a_move_between_convolutions_needs_no_transpose(npu, move, tmp_path):
    check_strict(npu, lambda x: conv(move(conv(x, 1, 16)), 2, 8), normal(0, 2, 8, 8, 12), dump=tmp_path)
    assert not ON_HTP or qnn_ops(tmp_path).count("Transpose") == 2  # of the input and of the result


def test_a_pixel_shuffle_may_end_in_planes(npu, tmp_path):
    def f(x):
        return conv(x, 1, 12).reshape(1, 3, 2, 2, 8, 12).transpose(0, 1, 4, 2, 5, 3).reshape(1, 3, 16, 24)

    check_strict(npu, f, normal(0, 1, 8, 8, 12), dump=tmp_path)
    assert not ON_HTP or qnn_ops(tmp_path).count("Transpose") == 1


def test_a_sum_of_two_layouts_takes_the_one_that_its_user_wants(npu, tmp_path):
    def f(x):
        x = jnp.abs(x)
        for seed in range(3):
            x = x + conv(x, seed, 8) / 2
        return conv(x, 4, 8)

    check_strict(npu, f, normal(0, 1, 8, 8, 12), dump=tmp_path)
    assert qnn_ops(tmp_path).count("Transpose") == 2


def test_a_dense_layer_keeps_the_shape_of_its_image(npu, tmp_path):
    def f(x):
        return conv(jnp.einsum("nchw,cd->ndhw", conv(x, 1, 16), weights(2, 16, 16)), 3, 8)

    check_strict(npu, f, normal(0, 1, 8, 7, 9), dump=tmp_path)
    [graph] = tmp_path.glob("*/*-emit.qnn")
    assert len(re.findall(r"\[1,7,9,\d+\] = Conv2d", graph.read_text())) == 3


MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.mark.parametrize(
    ("size", "stride", "padding", "planar"),
    [(3, 2, "SAME", True), (7, 2, "SAME", False), (3, 1, "SAME", True), (4, 4, "VALID", True), (8, 8, "VALID", False)],
)
@pytest.mark.parametrize("top", [1, 255])
def test_a_frame_is_normalised_and_swapped_by_convolutions(npu, size, stride, padding, planar, top, tmp_path):
    def f(x):
        x = x.transpose(0, 2, 3, 1) if planar else x
        x = ((x[..., ::-1] if top == 1 else x[..., [1, 2, 0]]) / top - MEAN) / DEVIATION
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, weights(1, size, size, 3, 8), (stride, stride), padding, None, None, layout)

    x = np.random.default_rng(0).uniform(0, top, (1, 3, 16, 24) if planar else (1, 16, 24, 3)).astype(np.float32)
    check_strict(npu, f, x, dump=tmp_path)
    assert not ON_HTP or not [op for op in qnn_ops(tmp_path) if op.startswith(("ElementWise", "Gather"))]


def test_the_bias_of_a_narrow_layer_is_not_taken_for_the_next_ones_normalisation(npu):
    def f(x):
        return conv(conv(x, 1, 3) + normal(2, 3, 1, 1), 3, 16)

    check_strict(npu, f, normal(0, 1, 16, 8, 8))
