"""Constant scales and shifts after a product move into its weights and one bias."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.passes import normal, run_passes

A, B, C = normal(3, 6)


def conv(x, w, layout="NHWC", **options):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=(layout, "HWIO", layout), **options)


def batch_norm(y):
    return (y - A) * lax.rsqrt(B * B + 1e-5) * C + A


FOLDS = {
    "batch norm": (lambda w, x: batch_norm(conv(x, w)), (3, 3, 6, 6)),
    "depthwise": (lambda w, x: batch_norm(conv(x, w, feature_group_count=6)), (3, 3, 1, 6)),
    "channels first": (lambda w, x: batch_norm(conv(x, w, "NCHW").transpose(0, 2, 3, 1)), (3, 3, 6, 6)),
    "dense": (lambda w, x: 1 - (x @ w + A) / 3 * B, (6, 6)),
    "weights first": (lambda w, x: batch_norm(jnp.einsum("oi,bhwi->bhwo", w, x)), (6, 6)),
    "heads": (lambda w, x: ((x @ w).reshape(2, 36, 2, 3) + A.reshape(2, 3)).transpose(0, 2, 1, 3) * 0.3, (6, 6)),
}


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", FOLDS)
def test_a_chain_becomes_one_add(name, dtype):
    f, shape = FOLDS[name]
    outcome = run_passes(
        lambda w, x: f(w, x).astype(dtype), normal(*shape, dtype=dtype), normal(2, 6, 6, 6, dtype=dtype), frozen=1
    )
    assert outcome.work in ({"convolution": 1, "add": 1}, {"dot_general": 1, "add": 1})
    outcome.assert_close()


def test_the_bias_is_added_directly_to_the_product():
    outcome = run_passes(lambda w, x: (x @ w).T + A[:, None], normal(6, 6), normal(4, 6), frozen=1)
    product = outcome.lines("dot_general")[0].split(":")[0].strip()
    assert f"add {product}," in outcome.lines("add")[0]
    outcome.assert_exact()


def test_a_float16_product_that_is_scaled_in_float32_does_not_overflow():
    w, x = normal(6, 6, dtype=np.float16), 1000 * normal(4, 6, dtype=np.float16)
    outcome = run_passes(lambda w, x: (x @ w).astype(np.float32) * 200, w, x, frozen=1)
    assert outcome.work == {"dot_general": 1}
    (before,), (after,) = outcome.before, outcome.after
    np.testing.assert_allclose(after, before, rtol=0, atol=4e-3 * np.abs(before).max())


STAYING = {
    "by row": lambda w, x: (x @ w) * A[:, None],
    "an infinite factor": lambda w, x: (x @ w) / np.arange(6),
    "an infinite shift": lambda w, x: (x @ w + np.where(np.arange(6) < 3, 0, -np.inf)) * 3,
    "a tiny factor": lambda w, x: (x @ w) * 1e-5,
    "a divisor": lambda w, x: A / (x @ w),
    "another user": lambda w, x: ((x @ w) * A, x @ w),
    "shared weights": lambda w, x: (jnp.tanh(x @ w) @ w) * A,
    "weights that vary": lambda w, x: (x @ x) * A,
    "highest precision": lambda w, x: jnp.matmul(x, w, precision="highest") * A,
}


@pytest.mark.parametrize("name", STAYING)
def test_what_cannot_fold_stays(name):
    outcome = run_passes(STAYING[name], normal(6, 6), normal(6, 6, seed=1), frozen=1)
    assert outcome.ops["multiply"] + outcome.ops["divide"] == 1
    outcome.assert_exact()
