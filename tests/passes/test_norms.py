"""Norms and means are found however they are written, with their axes, scales and biases."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.passes import normal, run_passes


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def in_float32(x, scale, bias):
    wide = x.astype(jnp.float32)
    variance = jnp.maximum(0, (wide * wide).mean(-1) - wide.mean(-1) ** 2)
    return ((x - wide.mean(-1)[..., None]) * (lax.rsqrt(variance[..., None] + 1e-5) * scale) + bias).astype(x.dtype)


def multiplied_out(x, scale, bias):
    """As in Keras 3.15."""
    factor = lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale
    return x * factor + (-mean(x) * factor + bias)


def inverse_deviation(x):
    return lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


LAYER_NORMS = {
    "var and sqrt": lambda x, s, b: (x - mean(x)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * s + b,
    "operands swapped": lambda x, s, b: b + s * (lax.rsqrt(1e-5 + mean((x - mean(x)) ** 2)) * (x - mean(x))),
    "scale first": lambda x, s, b: s * (x - mean(x)) / (x.var(-1)[..., None] + 1e-5) ** 0.5 + b,
    "reciprocal": lambda x, s, b: (x - mean(x)) * (1 / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)) * s + b,
    "no epsilon": lambda x, s, b: (x - mean(x)) / x.std(-1, keepdims=True) * s + b,
    "standardize": lambda x, s, b: nn.standardize(x) * s + b,
    "in float32": in_float32,
    "multiplied out": multiplied_out,
    "mean taken from the bias": lambda x, s, b: x * (f := s * inverse_deviation(x)) + (b - mean(x) * f),
    "bias in the middle": lambda x, s, b: s * x * inverse_deviation(x) + b - inverse_deviation(x) * s * mean(x),
}
RMS_NORMS = {
    "rsqrt": lambda x, s: x * lax.rsqrt(mean(jnp.square(x)) + 1e-6) * s,
    "sqrt": lambda x, s: s * x / jnp.sqrt((x * x).sum(-1, keepdims=True) * (1 / 24) + 1e-6),
    "power": lambda x, s: x * (s * (mean(x**2.0) + 1e-6) ** -0.5),
    "root of the reciprocal": lambda x, s: x * jnp.sqrt(1 / (mean(x * x) + 1e-6)) * s,
    "power of the root": lambda x, s: x * jnp.sqrt(mean(x * x) + 1e-6) ** -1.0 * s,
    "in float32": lambda x, s: (x * lax.rsqrt(mean(x.astype(jnp.float32) ** 2) + 1e-6)).astype(x.dtype) * s,
}
FORMS = [((2, 3, 24), jnp.float32), ((1, 1, 24), jnp.float32), ((5, 24), jnp.bfloat16), ((24,), jnp.float16)]


@pytest.mark.parametrize(("shape", "dtype"), FORMS)
@pytest.mark.parametrize("name", LAYER_NORMS)
def test_layer_norm(name, shape, dtype):
    scale, bias = normal(2, 24, dtype=dtype)
    outcome = run_passes(LAYER_NORMS[name], normal(*shape, dtype=dtype), scale, bias)
    assert outcome.work == {"layer_norm": 1}
    outcome.assert_close()


@pytest.mark.parametrize(("shape", "dtype"), FORMS)
@pytest.mark.parametrize("name", RMS_NORMS)
def test_rms_norm(name, shape, dtype):
    outcome = run_passes(RMS_NORMS[name], normal(*shape, dtype=dtype), normal(24, dtype=dtype, seed=1))
    assert outcome.work == {"rms_norm": 1}
    outcome.assert_close()


def group_norm(x):
    """Statistics by group, repeated back over the channels."""
    groups = x.reshape(2, 4, 4, 2, 3)
    centre, variance = (jnp.repeat(f(groups, (1, 2, 4)), 3, axis=1)[:, None, None] for f in (jnp.mean, jnp.var))
    return (x - centre) * lax.rsqrt(variance + 1e-5)


@pytest.mark.parametrize(
    ("f", "work"),
    [
        (group_norm, {"layer_norm": 1}),
        (lambda x: nn.standardize(x.reshape(2, 3, -1)).reshape(x.shape), {"layer_norm": 1}),
        (lambda x: nn.standardize(x, (1, 2)) * np.arange(6), {"layer_norm": 1, "multiply": 1}),
        (lambda x: nn.standardize(x, 1) * np.arange(4)[:, None], {"layer_norm": 1, "multiply": 1}),
        (lambda x: nn.standardize(x, 1) * np.arange(4)[:, None, None], {"layer_norm": 1}),
        (lambda x: (nn.standardize(x) + np.arange(6)) * np.arange(6), {"layer_norm": 1}),
        (lambda x: (nn.standardize(x) + np.arange(6)) * x, {"layer_norm": 1, "multiply": 1}),
        (lambda x: (x - mean(x)) / x.std(-1, keepdims=True, ddof=1), {"layer_norm": 1}),
        (lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True), {"rms_norm": 1}),
        (lambda x: RMS_NORMS["rsqrt"](3 * x * x, 1), {"rms_norm": 1, "multiply": 2}),
        (lambda x: RMS_NORMS["rsqrt"](x - mean(x, 1), 1), {"rms_norm": 1, "mean": 1, "subtract": 1}),
        (lambda x: x / (std := x.std(-1, keepdims=True)) - mean(x) / std, {"layer_norm": 1}),
        (lambda x: mean(x) * inverse_deviation(x) - x * inverse_deviation(x), {"layer_norm": 1}),
        (lambda x: multiplied_out(x, 2, x), {"layer_norm": 1, "add": 1}),
        (lambda x: x.mean((1, 2)), {"mean": 1}),
        (lambda x: 0.25 * x.sum(1, keepdims=True), {"mean": 1}),
        (lambda x: x.sum(1) / 5, {"reduce": 1, "divide": 1}),
    ],
)
def test_other_axes_and_factors(f, work):
    outcome = run_passes(f, normal(2, 4, 4, 6))
    assert outcome.work == work
    outcome.assert_close()


NEAR_MISSES = {
    "epsilon outside the root": lambda x: (x - mean(x)) / (x.std(-1, keepdims=True) + 0.1),
    "mean over another axis": lambda x: (x - mean(x, 0)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),
    "variance laid across": lambda x: (x - mean(x)) * lax.rsqrt(x.var(-1) + 1e-5),
    "not centred": lambda x: x * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),
    "times the deviation": lambda x: (x - mean(x)) * x.std(-1, keepdims=True),
    "variance of another array": lambda x: x * lax.rsqrt(mean(x.T * x.T) + 1e-5),
    "no square": lambda x: x * lax.rsqrt(mean(x * x.T) + 9),
    "a floor above zero": lambda x: x * lax.rsqrt(jnp.maximum(mean(x * x), 1)),
    "mean added": lambda x: x * inverse_deviation(x) + mean(x) * inverse_deviation(x),
    "mean scaled otherwise": lambda x: x * inverse_deviation(x) - 2 * mean(x) * inverse_deviation(x),
    "mean without the gain": lambda x: x * inverse_deviation(x) * x[0] - mean(x) * inverse_deviation(x),
    "scaled mean over another axis": lambda x: x * inverse_deviation(x) - mean(x, 0) * inverse_deviation(x),
    "root of another quotient": lambda x: x * jnp.sqrt(jnp.abs(x[0]) / mean(x * x)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    outcome = run_passes(NEAR_MISSES[name], normal(8, 8))
    assert not outcome.ops.keys() & {"layer_norm", "rms_norm"}
    outcome.assert_close()


@pytest.mark.parametrize("f", [nn.standardize, lambda x: multiplied_out(x, 2, 1), lambda x: RMS_NORMS["rsqrt"](x, 1)])
def test_nan_and_infinity_spoil_the_same_elements(f):
    x = normal(4, 24)
    x[0, 3], x[1, 0], x[2] = np.nan, np.inf, 0
    run_passes(f, x).assert_close()


def test_a_norm_is_raised_beside_its_gradient():
    loss = jax.value_and_grad(lambda x, s, b: jnp.sin(LAYER_NORMS["var and sqrt"](x, s, b)).sum(), (0, 1, 2))
    outcome = run_passes(loss, normal(4, 24), *normal(2, 24))
    assert outcome.ops["layer_norm"] == 1
    outcome.assert_close()
