"""The parts of a concatenation share a grid, where that loses nothing."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_qnn import quantize
from support.on_npu import normal, weights
from support.quantized import NPU_ERROR, conv, run_on_npu, samples

SHAPE = 1, 8, 8, 16
X = normal(0, *SHAPE)


def branch(x, seed, gain=1):
    return jax.nn.relu(conv(x, gain * weights(seed, 1, 1, x.shape[-1], 16)))


def inception(x):
    return branch(jnp.concatenate([branch(x, 1), branch(x, 2, 0.3)], -1), 3)


def split_again(x):
    first, second = jnp.split(jnp.concatenate([branch(x, 1), branch(x, 2, 0.3)], -1), [8], -1)
    return branch(first, 3) + branch(second, 4)


@pytest.mark.parametrize(("f", "scheme"), [(inception, "w8a8"), (inception, "w8a16"), (split_again, "w8a16")])
def test_no_part_is_converted(npu, f, scheme):
    g = quantize(f, samples(*SHAPE), scheme)
    limit = NPU_ERROR[8 if scheme == "w8a8" else 16]
    assert "Convert" not in run_on_npu(npu, g, X, limit=limit).ops
    older = quantize(f, dataclasses.replace(g.calibration, recipe=3), scheme)
    assert "Convert" in run_on_npu(npu, older, X, limit=limit).ops


@pytest.mark.parametrize(("scheme", "gain"), [("w8a8", 0.02), ("w8a16", 1e-4)])
def test_a_quiet_part_that_is_read_elsewhere_keeps_its_grid(scheme, gain):
    def f(x):
        quiet = branch(x, 2, gain)
        return branch(jnp.concatenate([branch(x, 1), quiet], -1), 3), branch(quiet, 4, 1 / gain)

    assert quantize(f, samples(*SHAPE), scheme).error < (0.04 if scheme == "w8a8" else 0.015)


def test_a_clamped_part_stays_clamped(npu):
    def f(x):
        parts = jax.nn.relu6(conv(x, 8 * weights(1, 1, 1, 16, 16))), conv(x, 8 * weights(2, 1, 1, 16, 16))
        return conv(jnp.concatenate(parts, -1), np.eye(32, dtype=np.float32)[None, None])

    g = quantize(f, samples(*SHAPE), "w8a16")
    run_on_npu(npu, g, X, limit=NPU_ERROR[16])
    assert g(X)[..., :16].max() == pytest.approx(6, abs=0.01)
