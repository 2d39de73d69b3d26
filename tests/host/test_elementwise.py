"""Kernels agree with the CPU backend at the ends of their types' ranges, in whole vectors and in what is left over."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


def edges(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {low, low + 1, low // 2, low // 3, -7, -2, -1, 0, 1, 2, 3, 7, high // 3, high // 2 + 1, high - 1, high}
    return np.array(sorted(value for value in values if value >= low), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division(matches_cpu, dtype):
    x, y = np.meshgrid(edges(dtype), edges(dtype))
    matches_cpu(lambda x, y: (lax.div(x, y), lax.rem(x, y), lax.sign(x)), x.ravel()[1:], y.ravel()[1:])


def test_floats_saturate_as_integers(matches_cpu):
    near = np.concatenate([edges(dtype) for dtype in INTEGERS]) + np.array([[-1], [-0.5], [0], [0.5], [300]])
    x = np.float32([*near.ravel(), np.nan, np.inf, -np.inf, 1e30, -1e30])
    matches_cpu(lambda x: [x.astype(dtype) for dtype in INTEGERS], x)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint32, np.int16])
def test_running_sums_and_maxima_of_long_rows(matches_cpu, dtype):
    x = np.random.default_rng(0).integers(-50, 50, (3, 700)).astype(dtype)
    if dtype == np.float32:
        x[1, 300] = jnp.nan
    matches_cpu(lambda x: [op(x, 1, reverse) for op in (lax.cumsum, lax.cummax) for reverse in (False, True)], x)
