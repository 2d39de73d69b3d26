"""Inside a graph, constant scales and shifts fold into the product after them, or into one pair."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.passes import normal, run_passes

LEGALIZED = ("all", "legalize=0")
MEAN, GAIN, BIAS = normal(8, seed=1), 1 + normal(8, seed=2) / 5, normal(8, seed=3)


def batch_norm(x):
    return (x - MEAN) / 1.5 * GAIN + BIAS


def conv(x, padding="VALID", groups=1):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, normal(3, 3, 8 // groups, 16), (1, 1), padding, None, None, layout, groups)


def legalized(f):
    outcome = run_passes(f, normal(2, 6, 5, 8), passes=LEGALIZED)
    outcome.assert_close()
    return outcome


def on_data(outcome):
    """The ops on arrays of the input's shape."""
    return [op for op in ("add", "subtract", "multiply") for line in outcome.lines(op) if "[2,6,5,8] =" in line]


@pytest.mark.parametrize(
    "product",
    [conv, lambda x: conv(x, groups=2), lambda x: conv(x, groups=8), lambda x: x @ normal(8, 4) + normal(4)],
    ids=["plain", "grouped", "depthwise", "dense"],
)
def test_a_batch_norm_folds_into_the_product_after_it(product):
    assert on_data(legalized(lambda x: product(batch_norm(x)))) == []


def test_padding_keeps_a_shift_out_of_its_convolution():
    assert on_data(legalized(lambda x: conv(batch_norm(x), "SAME"))) == ["add", "multiply"]
    assert on_data(legalized(lambda x: conv(x * GAIN, "SAME"))) == []


def test_a_batch_norm_before_an_activation_is_one_scale_and_one_shift():
    assert on_data(legalized(lambda x: jax.nn.relu(1 - batch_norm(x)))) == ["add", "multiply"]


def test_a_large_mean_is_still_subtracted_first():
    assert on_data(legalized(lambda x: conv((x - 1000 * GAIN) * GAIN))) == ["subtract", "multiply"]


def test_a_tiny_scale_stays_out_of_the_weights():
    assert on_data(legalized(lambda x: conv(x * (GAIN / 1000)))) == ["multiply"]


def test_only_a_permutation_of_the_channels_folds():
    assert "float32[2,6,5,8]" not in "".join(legalized(lambda x: conv(x[..., np.roll(range(8), 3)])).lines("gather"))
    assert "float32[2,6,5,8]" in "".join(legalized(lambda x: conv(x[..., [0, 0, 2, 1, 4, 5, 6, 7]])).lines("gather"))
    assert legalized(lambda x: conv(x[:, ::-1])).ops["reverse"] == 1


def test_a_hard_sigmoid_after_a_product_is_one_clamp():
    outcome = legalized(lambda x: jnp.minimum(jnp.maximum(x @ normal(8, 4) + 3, 0), 6) / 6)
    assert outcome.work == {"dot_general": 1, "add": 1, "maximum": 1, "minimum": 1}


def branch(x, size, stride=1, groups=1, padding=None):
    kernel, pads = normal(8, 8 // groups, size, size), [(size // 2 if padding is None else padding,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), pads, None, None, ("NHWC", "OIHW", "NHWC"), groups)


@pytest.mark.parametrize(
    ("f", "count"),
    [
        (lambda x: batch_norm(branch(x, 3)) + branch(x, 1) + batch_norm(x), 1),
        (lambda x: x + GAIN * (branch(x, 1, groups=8) + branch(x, 5, groups=8) - batch_norm(x)), 1),
        (lambda x: branch(x, 3, 2, groups=2) - branch(x, 1, 2, groups=2), 1),
        (lambda x: branch(x, 3, groups=2) + x, 1),
        (lambda x: branch(x, 3, groups=2) + branch(x, 1), 2),
        (lambda x: branch(x, 3) + branch(jnp.abs(x), 1), 2),
    ],
)
def test_branches_of_one_input_become_one_convolution(f, count):
    assert legalized(f).ops["convolution"] == count


def test_a_batch_norm_folds_into_the_convolutions_that_were_joined_before_it():
    outcome = legalized(lambda x: jax.nn.gelu(batch_norm(jnp.concatenate([x @ normal(8, 3), x @ normal(8, 5)], -1))))
    assert on_data(outcome) == [] and outcome.ops["gelu"] == 2
