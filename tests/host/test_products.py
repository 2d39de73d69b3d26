"""Matrix products and convolutions at sizes that the harnesses do not reach, where the executor changes its method."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def integers(dtype, *shape):
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
@pytest.mark.parametrize("depth", [255, 259, 1023, 1025, 40000])
def test_integer_products_are_exact_and_wrap_around(on_host, dtype, depth):
    x, w = integers(dtype, 9, depth), integers(dtype, 8, depth)
    x[0], w[0] = (np.iinfo(dtype).min or np.iinfo(dtype).max,) * 2  # the largest sum
    x[0, 0] = w[0, 0] = 1  # which is then odd
    exact = x.astype(np.int64) @ w.astype(np.int64).T
    for wanted in dtype, np.int32:
        (product,) = on_host(partial(jnp.inner, preferred_element_type=wanted), x, w)
        np.testing.assert_array_equal(product, exact.astype(wanted), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize(
    ("window", "padding", "options"),
    [
        ((4, 4), [(2, 2), (2, 2)], {"lhs_dilation": (2, 2)}),
        ((3, 2), [(-1, 4), (3, -2)], {"lhs_dilation": (2, 3)}),
        ((1, 1), [(0, 1), (0, 1)], {"lhs_dilation": (2, 2)}),
        ((3, 3), [(2, 1), (1, 1)], {"lhs_dilation": (1, 2), "window_strides": (2, 1), "rhs_dilation": (2, 1)}),
        ((3, 3), [(2, 1), (1, 1)], {"lhs_dilation": (2, 4), "window_strides": (3, 2), "rhs_dilation": (3, 2)}),
        ((3, 3), [(1, 2), (1, 2)], {"lhs_dilation": (2, 2), "feature_group_count": 16}),
        ((3, 3), [(1, 2), (1, 2)], {"lhs_dilation": (2, 2), "batch_group_count": 2}),
        ((5, 5), [(2, 2), (2, 2)], {"feature_group_count": 2}),
    ],
)
def test_large_convolutions(matches_cpu, dtype, window, padding, options):
    x = integers(np.int8, 2, 16, 21, 18).astype(dtype)
    w = integers(np.int8, 16, 16 // options.get("feature_group_count", 1), *window).astype(dtype)
    matches_cpu(partial(lax.conv_general_dilated, padding=padding, **{"window_strides": (1, 1)} | options), x, w)
