"""Elementwise ops run on the NPU alone, under any broadcasting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes
from jax import lax

import jax_qnn
from support.on_npu import call, check_strict, drawn, normal

ANY_SIGN = [
    *(jnp.abs, jnp.negative, jnp.exp, jnp.exp2, jnp.expm1, jnp.tanh, jnp.sin, jnp.cos, jnp.floor, jnp.ceil, jnp.sign),
    *(jnp.square, lax.erf, lax.logistic, jax.nn.relu, jax.nn.relu6, jax.nn.gelu, jax.nn.silu, jax.nn.hard_swish),
    *(jax.nn.softplus, jax.nn.elu, jax.nn.leaky_relu),
]
POSITIVE = [jnp.log, jnp.log2, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.reciprocal]
BINARY = [jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.maximum, jnp.minimum, jnp.power]
COMPARISONS = [jnp.equal, jnp.not_equal, jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal]


def broadcastable(count):
    return mutually_broadcastable_shapes(num_shapes=count, max_dims=6, max_side=3).map(lambda s: s.input_shapes)


def eighths(seed, shape):
    """Values that float16 holds exactly, so that rounding flips no comparison."""
    return np.asarray(np.round(normal(seed, *shape) * 8) / 8, np.float32)


def name(f):
    return f.__name__


@pytest.mark.parametrize("f", ANY_SIGN + POSITIVE, ids=name)
@drawn(2)
@given(array_shapes(min_dims=0, max_dims=6, max_side=4))
def test_unary_ops(npu, f, shape):
    x = eighths(0, shape)
    check_strict(npu, f, np.asarray(np.abs(x) + 0.125, np.float32) if f in POSITIVE else x)


@pytest.mark.parametrize("f", BINARY + COMPARISONS, ids=name)
@drawn(3)
@given(broadcastable(2))
def test_binary_ops(npu, f, shapes):
    x, y = (eighths(i, shape) for i, shape in enumerate(shapes))
    if f in (jnp.divide, jnp.power):
        x, y = (np.asarray(np.abs(z) + 0.25, np.float32) for z in (x, y))
    check_strict(npu, f, x, y)


@drawn(12)
@given(broadcastable(3))
def test_select_by_a_mask_and_by_comparisons(npu, shapes):
    def f(mask, x, y):
        inside = (x > -1) & ~(y > 1) | mask
        return jnp.where(mask, x, y), jnp.where(inside, y, 2.0), jnp.clip(x, -0.5, 1), inside.astype(x.dtype)

    check_strict(npu, f, np.asarray(normal(0, *shapes[0]) > 0), eighths(1, shapes[1]), eighths(2, shapes[2]))


def test_a_legalized_bfloat16_op_keeps_its_constants_exact(npu):
    check_strict(npu, lax.exp2, np.asarray([3, 14], jnp.bfloat16), tolerance=1e-2)


@pytest.mark.parametrize(
    ("slope", "steepness"),
    [
        (lambda x, g: jax.vjp(jnp.tanh, x)[1](g)[0], 2),
        (lambda x, g: jax.jvp(jnp.tanh, (x,), (g,))[1], 2),
        (lambda x, g: g * (1 - jnp.tanh(x) ** 2), 2),
        (lambda x, g: (t := g * (1 - jnp.tanh(x))) + t * jnp.tanh(x), 2),
        (lambda x, g: (g + g * jnp.tanh(x)) * (1 - jnp.tanh(x)), 2),
        (lambda x, g: jax.vjp(jax.nn.sigmoid, x)[1](g)[0], 1),
    ],
)
def test_the_gradient_of_a_saturated_unit_keeps_its_digits(npu, slope, steepness):
    x = np.arange(-9, 9, 1 / 8, dtype=np.float32) / steepness
    got, seen, warned = call(npu, jax_qnn.jit(slope, placement="strict", verify="off"), x, np.full_like(x, 3))
    assert (seen.launches, warned) == (1, [])
    np.testing.assert_allclose(got, 3 * (steepness / 2 / np.cosh(steepness * x / 2)) ** 2, rtol=0.01)


def test_softplus_keeps_its_digits_in_the_tail(npu):
    x = np.float32([-1000, -100, *np.arange(-9, 12, 1 / 16), 1000])
    got, seen, warned = call(npu, jax_qnn.jit(jax.nn.softplus, placement="strict", verify="off"), x)
    assert (seen.launches, warned) == (1, [])
    np.testing.assert_allclose(got, np.logaddexp(x, 0), rtol=5e-3, atol=1e-7)


@pytest.mark.parametrize(
    "shapes", [((4, 33, 1), (4, 1, 33)), ((16, 1, 64), (16, 64, 1)), ((2, 16, 1, 8), (2, 1, 16, 8))], ids=str
)
def test_an_outer_product_of_equal_sizes(npu, shapes):
    check_strict(npu, lambda x, y: jnp.tanh(x) * jnp.tanh(y), normal(0, *shapes[0]), normal(1, *shapes[1]))
