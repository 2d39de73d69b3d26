"""Reductions, pools, softmax, norms and attention run on the NPU alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from jax import lax

from support.on_npu import check_strict, drawn, normal


@st.composite
def arrays_and_axes(draw, most_axes=None):
    """An array, an order to read it in, and some axes."""
    shape = draw(array_shapes(max_dims=6, min_side=2, max_side=4))
    axes = draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, max_size=most_axes, unique=True))
    return normal(0, *shape), draw(st.permutations(range(len(shape)))), tuple(axes)


@pytest.mark.parametrize("reduce", [jnp.sum, jnp.mean, jnp.max, jnp.min], ids=lambda f: f.__name__)
@drawn(6)
@given(arrays_and_axes(), st.booleans())
def test_reductions(npu, reduce, drawn_input, keepdims):
    x, order, axes = drawn_input
    check_strict(npu, lambda x: reduce(x.transpose(order), axes, keepdims=keepdims), x)


@pytest.mark.parametrize(("softmax", "op"), [(jax.nn.softmax, "Softmax"), (jax.nn.log_softmax, "LogSoftmax")])
@drawn(6)
@given(arrays_and_axes(most_axes=1))
def test_softmax_over_any_axis(npu, softmax, op, drawn_input):
    x, order, (axis,) = drawn_input
    assert check_strict(npu, lambda x: softmax(3 * x.transpose(order), axis), x).ops[op] == 1


@drawn(8)
@given(arrays_and_axes(), st.booleans(), st.sampled_from([(), (1,)]))
def test_norms_over_any_axes(npu, drawn_input, centres, frozen):
    x, _, axes = drawn_input

    def f(x, scale):
        if centres:
            x = x - x.mean(axes, keepdims=True)
        return x * lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + 0.01) * scale

    scale = normal(1, *[size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    seen = check_strict(npu, f, x, scale, frozen_argnums=frozen, tolerance=1e-2)
    assert (seen.ops["LayerNorm"] + seen.ops["GroupNorm"] if centres else seen.ops["RmsNorm"]) == 1


@drawn(12)
@given(
    st.booleans(), st.sampled_from(["NWC", "NHWC", "NCHW", "HW"]), st.integers(2, 3), st.integers(1, 2), st.booleans()
)
def test_pooling(npu, takes_maximum, layout, window, stride, pads):
    def along_image(size):
        return [size if axis in "HW" else 1 for axis in layout]

    def f(x):
        pool = (-jnp.inf, lax.max) if takes_maximum else (0.0, lax.add)
        return lax.reduce_window(x, *pool, along_image(window), along_image(stride), "SAME" if pads else "VALID")

    check_strict(npu, f, normal(0, *[{"N": 2, "C": 3, "H": 7, "W": 6}[axis] for axis in layout]) - 4)


@pytest.mark.parametrize(
    ("window", "strides"), [((2, 3), (1, 1)), ((4, 4), (1, 1)), ((1, 3), (1, 1)), ((3, 4), (2, 2)), ((3, 1), (2, 2))]
)
@pytest.mark.parametrize("pool", [(-np.inf, lax.max), (0.0, lax.add)])
def test_windows_that_the_npu_s_own_pools_get_wrong(npu, window, strides, pool):
    check_strict(
        npu, lambda x: lax.reduce_window(x, *pool, (1, *window, 1), (1, *strides, 1), "SAME"), normal(0, 1, 10, 11, 5)
    )


@pytest.mark.parametrize("window", [(1, 2, 2, 1), (1, 3, 1, 1), (1, 3, 3, 1)])
def test_the_gradient_of_a_max_pool_goes_to_the_first_maximum(npu, window):
    def f(x):
        pooled, pull_back = jax.vjp(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID"), x)
        return pull_back(pooled + 5)

    check_strict(npu, f, np.round(normal(0, 2, 7, 6, 3)))


@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize("epsilon", [1e-12, 1e-6])
def test_a_norm_of_rows_that_are_zero_or_tiny(npu, centres, epsilon):
    def f(x):
        x = x - x.mean(-1, keepdims=True) if centres else x
        return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)

    check_strict(npu, f, normal(0, 5, 96) * np.float32([[0], [1e-3], [1e-2], [1], [1e3]]))


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("size", [(12, 10), (3, 7)])
def test_resize(npu, method, size):
    check_strict(npu, lambda x: jax.image.resize(x, (2, *size, 3), method), normal(0, 2, 6, 5, 3))


@pytest.mark.parametrize("shape", [(2, 64, 16), (20, 4, 32), (2, 4, 32, 8)])
def test_rms_norm_of_narrow_rows(npu, shape):
    assert check_strict(
        npu, lambda x: x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 0.1), normal(0, *shape)
    ).ops["RmsNorm"]


@pytest.mark.parametrize(("tokens", "heads", "key_heads"), [(5, 4, 4), (1, 6, 2), (128, 8, 8), (7, 3, 1)])
@pytest.mark.parametrize("extra", ["causal", "mask", "bias"])
def test_attention(npu, tokens, heads, key_heads, extra):
    q, k, v = normal(0, 2, tokens, heads, 8), normal(1, 2, 9, key_heads, 8), normal(2, 2, 9, key_heads, 8)
    noise = normal(3, 2, heads, tokens, 9)
    operand = {"causal": {}, "mask": {"mask": (noise > 0) | (np.arange(9) == 0)}, "bias": {"bias": noise}}[extra]

    def f(q, k, v, operand):
        return jax.nn.dot_product_attention(q, k, v, is_causal=extra == "causal", **operand)

    seen = check_strict(npu, f, q, k, v, operand)
    assert seen.ops["Softmax"] and "ElementWiseExp" not in seen.ops
