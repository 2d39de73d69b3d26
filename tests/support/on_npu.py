"""Runs a function on the NPU, and compares it with JAX's CPU backend."""

import os
import re
import warnings

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, settings

import jax_qnn

FLOAT16_TOLERANCE = 5e-3
# `make test-backends` runs tests/lower on backends that have other ops, and compute in float32.
ON_HTP = os.environ.get("JAX_QNN_BACKEND", "htp") == "htp"


def drawn(examples):
    """Settings for a test over drawn shapes. EXAMPLES_TIMES in the environment multiplies their number."""
    count = examples * int(os.environ.get("EXAMPLES_TIMES", "1"))
    return settings(
        max_examples=count,
        phases=[Phase.generate],
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def normal(seed, *shape):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def weights(seed, *shape):
    """Weights that keep activations near 1, with the output features last."""
    return normal(seed, *shape) / np.float32(np.sqrt(np.prod(shape[:-1])))


def on_cpu(f, *args):
    return jax.tree.map(np.asarray, jax.jit(f)(*jax.device_put(args, jax.devices("cpu")[0])))


def assert_close(got, want, tolerance=FLOAT16_TOLERANCE, least_scale=0.0):
    """Floats agree to a share of their largest finite magnitude, and all else exactly."""
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if jax.numpy.issubdtype(b.dtype, np.floating):
            a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
            scale = np.abs(b[np.isfinite(b)]).max(initial=least_scale)
            np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(a, b)


def call(npu, f, *args):
    """The result of a call, what the meter saw, and the texts of our warnings."""
    with warnings.catch_warnings(record=True) as caught, npu.watch() as seen:
        warnings.simplefilter("always")
        result = jax.tree.map(np.asarray, f(*args))
        jax_qnn.sync()
    return result, seen, [str(w.message) for w in caught if w.category is jax_qnn.QnnWarning]


def check_on_npu(npu, f, *args, tolerance=FLOAT16_TOLERANCE, least_scale=0.0, launches=1, **options):
    """`f` gives the CPU's result from the NPU's own, since verification is off and nothing was warned of."""
    got, seen, warned = call(npu, jax_qnn.jit(f, **{"verify": "off", "tune": "off"} | options), *args)
    assert (seen.launches, warned) == (launches, [])
    assert_close(got, on_cpu(f, *args), tolerance, least_scale)
    return seen


def check_strict(npu, f, *args, **options):
    """The same with every op on the NPU, for operands near 1."""
    return check_on_npu(npu, f, *args, **{"placement": "strict", "least_scale": 1.0} | options)


def qnn_ops(dump):
    """The ops of the one graph that the option `dump` wrote to that folder, as the lowering emitted them."""
    [graph] = dump.glob("*/*-emit.qnn")
    return re.findall(r"= (\w+) ", graph.read_text())
