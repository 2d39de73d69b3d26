"""Matmuls and convolutions in every form run on the NPU alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from jax import lax

from support.on_npu import ON_HTP, check_on_npu, check_strict, drawn, normal, weights

SIZES = st.integers(1, 5)


@st.composite
def dot_operands(draw):
    batch, contracted, left, right = (draw(st.lists(SIZES, max_size=most)) for most in (3, 2, 2, 2))
    assume(np.prod(contracted) > 1 or left or right)
    shapes, places = [], []
    for free in (left, right):
        sizes = batch + contracted + free
        order = draw(st.permutations(range(len(sizes))))
        shapes.append([sizes[i] for i in order])
        places.append([order.index(i) for i in range(len(batch + contracted))])
    count = len(batch)
    return shapes, (tuple(p[count:] for p in places), tuple(p[:count] for p in places))


@drawn(30)
@given(dot_operands(), st.sampled_from([(), (0,), (1,)]))
def test_dot_general_in_any_form(npu, operands, frozen):
    (left, right), numbers = operands
    check_strict(
        npu, lambda a, b: lax.dot_general(a, b, numbers), normal(0, *left), normal(1, *right), frozen_argnums=frozen
    )


@pytest.mark.parametrize("rows", [1, 7, 300, 331])
def test_a_dense_layer_takes_its_bias_and_relu(npu, rows):
    args = normal(0, rows, 24), weights(1, 24, 40), normal(2, 40)
    seen = check_strict(npu, lambda x, w, b: jax.nn.relu(x @ w + b), *args)
    assert "ElementWiseAdd" not in seen.ops and seen.ops["Relu"] == 1


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_sixteen_bit_operands(npu, dtype):
    x, w = normal(0, 9, 24).astype(dtype), weights(1, 24, 40).astype(dtype)
    check_strict(npu, jnp.matmul, x, w, tolerance=2 * float(jnp.finfo(dtype).eps))


@st.composite
def convolutions(draw):
    rank = draw(st.integers(1, 3))

    def each(strategy):
        return [draw(strategy) for _ in range(rank)]

    feature_groups, batch_groups = draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)]))
    features, outputs = draw(st.integers(1, 3)), draw(st.integers(1, 3)) * feature_groups * batch_groups
    image = [draw(st.integers(1, 2)) * batch_groups, features * feature_groups, *each(st.integers(2, 8))]
    kernel = [outputs, features, *each(st.integers(1, 3))]
    specs = [tuple(draw(st.permutations(range(rank + 2)))) for _ in range(3)]
    rarely_two = st.sampled_from([1, 1, 2])
    options = {
        "window_strides": each(st.integers(1, 3)),
        "padding": each(st.tuples(st.integers(-1, 3), st.integers(-1, 3))),
        "lhs_dilation": each(rarely_two),
        "rhs_dilation": each(rarely_two),
        "dimension_numbers": lax.ConvDimensionNumbers(*specs),
        "feature_group_count": feature_groups,
        "batch_group_count": batch_groups,
    }
    shapes = [
        [sizes[spec.index(i)] for i in range(rank + 2)] for sizes, spec in zip((image, kernel), specs, strict=False)
    ]
    return shapes, options


@drawn(40)
@given(convolutions(), st.sampled_from([(), (1,)]))
def test_convolution_in_any_form(npu, convolution, frozen):
    (image, kernel), options = convolution

    def f(x, w):
        return lax.conv_general_dilated(x, w, **options)

    args = normal(0, *image), normal(1, *kernel)
    assume(jax.eval_shape(f, *args).size)
    check_strict(npu, f, *args, frozen_argnums=frozen)


@drawn(12)
@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 3), st.sampled_from(["SAME", "VALID"]), st.integers(1, 2))
def test_transposed_convolution(npu, rank, window, stride, padding, dilation):
    def f(x, w):
        return lax.conv_transpose(x, w, (stride,) * rank, padding, rhs_dilation=(dilation,) * rank)

    check_strict(npu, f, normal(0, 2, *[5, 4, 3][:rank], 3), weights(1, *[window] * rank, 3, 4))


@pytest.mark.parametrize(
    ("window", "stride", "padding"), [(7, 2, (3, 3)), (3, 2, (0, 1)), (4, 4, (0, 0)), (5, 4, (1, 2))]
)
def test_a_strided_convolution_of_an_image_works_on_blocks_of_pixels(npu, window, stride, padding):
    def f(x, w):
        return lax.conv_general_dilated(x, w, (stride,) * 2, [padding] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC"))

    seen = check_strict(npu, f, normal(0, 2, 16, 24, 3), weights(1, window, window, 3, 8))
    assert seen.ops["SpaceToDepth"] == 1


def test_channels_first_layers_are_transposed_only_at_the_ends(npu):
    def f(x, kernels, gain):
        for w in kernels:
            x = jnp.tanh(lax.conv(x, w, (1, 1), "SAME")) * gain + x
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 1), "VALID")
        return x

    kernels = [normal(i, 6, 6, 3, 3) / 8 for i in range(3)]
    assert check_strict(npu, f, normal(0, 1, 6, 9, 10), kernels, normal(4, 6, 1, 1)).ops["Transpose"] == 2


def test_the_input_gradient_of_a_strided_convolution(npu):
    def f(dy, w):
        return lax.conv_transpose(dy, w, (2, 2), "SAME")

    check_strict(npu, f, normal(0, 2, 4, 4, 8), weights(1, 3, 3, 8, 8), frozen_argnums=())


@pytest.mark.parametrize("groups", [1, 8])
def test_an_unpadded_convolution_of_images_cut_from_a_tall_one(npu, groups):
    def f(x, w):
        images, layout = jnp.tanh(x).reshape(3, 10, 10, 8), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(images, w, (1, 1), "VALID", None, None, layout, groups)

    check_strict(npu, f, normal(0, 30, 10, 8), weights(1, 3, 3, 8 // groups, 8))


def test_a_dilated_kernel_of_the_size_of_its_image(npu):
    def f(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), ((0, 0), (0, 1)), rhs_dilation=(1, 2))

    check_strict(npu, f, normal(0, 2, 1, 3, 2), normal(1, 5, 1, 3, 2))


@pytest.mark.parametrize("start", [0, 1])
def test_skipping_pixels_between_convolutions(npu, start):
    def f(x, w):
        layout = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)[:, start::2, start:-1:3]

    seen = check_strict(npu, f, normal(0, 2, 9, 12, 3), weights(1, 3, 3, 3, 5))
    if ON_HTP:
        assert seen.ops["DepthWiseConv2d"] == 2


def test_a_pad_of_zeros_becomes_the_convolution_s_own(npu):
    def f(x, w):
        return lax.conv(jnp.pad(x, ((0, 0), (0, 0), (2, 0), (1, 1))), w, (1, 2), "VALID")

    assert "Concat" not in check_strict(npu, f, normal(0, 2, 3, 6, 7), normal(1, 4, 3, 3, 3) / 5).ops


def test_a_convolution_of_padded_features(npu):
    def f(x):
        return lax.conv_general_dilated(
            jnp.pad(x, (0, 1), constant_values=1.5)[None, :, None], kernel, (1,), [(2, 2)], feature_group_count=2
        )

    kernel = normal(1, 4, 1, 3)
    check_strict(npu, f, normal(0, 1))


def test_a_tiny_bias_stays_tiny(npu):
    w, bias = weights(1, 64, 64) / 4000, 1e-7 * normal(2, 64)
    check_on_npu(npu, lambda x: x @ w + bias, normal(0, 64, 64), placement="all")


@pytest.mark.parametrize(("size", "groups"), [(3, 1), (3, 16), (5, 16), (7, 16), (7, 1)])
def test_a_kernel_as_large_as_its_image_may_keep_that_size(npu, size, groups):
    def f(x):
        kernel, layout = weights(1, size, size, 16 // groups, 16), ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout, groups)

    check_strict(npu, f, normal(0, 1, size, size, 16))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, (1, 1)), (5, 1, (2, 2)), (4, 1, (3, 0)), (8, 4, (2, 2))]
)
def test_a_sequence_of_many_channels_is_a_column_of_pixels(npu, size, stride, padding):
    def conv(x, seed, features):
        kernel, layout = weights(seed, size, 128, features), ("NWC", "WIO", "NWC")
        return lax.conv_general_dilated(x, kernel, (stride,), [padding], None, None, layout)

    check_strict(npu, lambda x: conv(jnp.abs(conv(x, 1, 128)), 2, 8), normal(0, 2, 48, 128))
