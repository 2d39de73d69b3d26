"""Repeatable inputs and small building blocks for the cases.

Only a region with a matmul or convolution of real size goes to the NPU, so a case about the NPU puts its hazard next
to one, in the same jit. Multiplying by `identity()` is such work, and is exact for values that float16 can hold.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax


def full_precision(case):
    """Mark a case that must be as accurate as float32."""
    case.tolerance = 1e-5
    return case


def normal(stream, *shape):
    return np.random.default_rng(stream).standard_normal(shape).astype(np.float32)


def weights(stream, *shape):
    """Weights that keep activations near 1, with the output features last."""
    return normal(stream, *shape) / math.sqrt(math.prod(shape[:-1]))


def integers(stream, low, high, *shape, dtype=np.int32):
    return np.random.default_rng(stream).integers(low, high, shape).astype(dtype)


def choices(stream, values, *shape):
    return np.random.default_rng(stream).choice(np.float32(values), shape)


def identity(size=256):
    return np.eye(size, dtype=np.float32)


def bits(x):
    """A float32 result as integers, so that it is compared exactly."""
    return lax.bitcast_convert_type(x, jnp.int32)


def conv(x, w, strides=(1, 1), padding="SAME", layout="NHWC", **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=(layout, "HWIO", layout), **options)


def current_device():
    """The default device of this thread; other threads do not inherit it."""
    return jnp.zeros(()).device
