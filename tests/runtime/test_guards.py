"""Each way in which the HTP's arithmetic is not IEEE gets the right answer through the default settings.

Multiplying by the identity is exact for what float16 holds, and brings the op after it to the NPU.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, call, check_on_npu, normal, on_cpu, weights

X, W, EYE = normal(0, 64, 256), weights(1, 256, 256), np.eye(256, dtype=np.float32)
VERIFY = pytest.mark.parametrize("verify", ["first", "off"])


def drawn_from(*values):
    return np.random.default_rng(0).choice(np.float32(values), X.shape)


def check_warns_once(npu, f, args, words, **options):
    """Two calls are right, and only the first warns. Returns what the meter saw of the second."""
    jitted = jax_qnn.jit(f, tune="off", **options)
    for expected_warnings in (1, 0):
        got, seen, warned = call(npu, jitted, *args)
        assert_close(got, on_cpu(f, *args))
        assert len(warned) == expected_warnings and all(words in w and "test_guards.py:" in w for w in warned)
    return seen


@VERIFY
@pytest.mark.parametrize("bad", [np.nan, np.inf, -1e6])
def test_an_input_that_the_npu_cannot_hold_runs_on_the_host(npu, verify, bad):
    f, spoilt = jax_qnn.jit(lambda x, w: x @ w, tune="off", verify=verify), X.copy()
    spoilt[3, 17] = bad
    for x, launches, warning_count in (X, 1, 0), (spoilt, 0, 1), (spoilt, 0, 0), (X, 1, 0):
        got, seen, warned = call(npu, f, x, W)
        assert (seen.launches, len(warned)) == (launches, warning_count)
        assert_close(got, on_cpu(jnp.matmul, x, W))


def test_a_saturated_result_is_caught_without_verification(npu):
    check_warns_once(npu, lambda x, w: x @ w, (500 * X, 1600 * W), "beyond 65504", verify="off")


def test_exp_of_very_negative_values_is_zero(npu):
    seen = check_on_npu(npu, lambda x, eye, w: jnp.exp(x @ eye) @ w, drawn_from(0, -1, -89, -100, -30000), EYE, W)
    assert seen.ops["ElementWiseExp"] == 1


@VERIFY
@pytest.mark.parametrize(
    ("op", "hazard"),
    [
        (jnp.exp, 20),
        (jnp.exp, 1000),
        (jnp.log, 0),
        (jnp.log, -1),
        (jnp.sqrt, -1),
        (lax.rsqrt, 0),
        (jax.nn.log_softmax, 300),
        (jnp.sin, 511),
        (jnp.cos, 2048),
        (lambda x: 1e-3 / x, 0),
        (lambda x: x**x, 0),
    ],
)
def test_an_op_outside_its_domain_moves_to_the_host(npu, verify, op, hazard):
    def f(x, eye, w):
        h = op(x @ eye)
        return h, jnp.nan_to_num(jnp.tanh(h)) @ w + jnp.tanh(h) @ w

    x = np.ones_like(X)
    x[5, 7] = hazard
    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off", verify=verify), x, EYE, W)
    assert seen.launches and any("left the range" in w for w in warned)
    assert_close(got, on_cpu(f, x, EYE, W))


def test_division_by_a_tiny_value(npu):
    def f(x, eye, divisor, w):
        return jnp.minimum((x @ eye) / divisor / 1e4, 20) @ w

    seen = check_warns_once(npu, f, (drawn_from(1e-3, 2e-3), EYE, drawn_from(1, 1e-8), W), "divide")
    assert seen.launches == 2


@pytest.mark.parametrize("columns", [1, X.shape[1]])
def test_division_by_a_value_whose_reciprocal_is_tiny(npu, columns):
    def f(x, eye, w):
        h = 200 * (x @ eye)
        return (h / h[:, :columns]) @ w

    x = np.ones_like(X)
    x[5] = 100
    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off", verify="off"), x, EYE, W)
    assert seen.launches and any("divide" in w and "left the range" in w for w in warned)
    assert_close(got, on_cpu(f, x, EYE, W))


@pytest.mark.parametrize("centres", [True, False])
def test_a_norm_with_an_outlier(npu, centres):
    def f(x, eye, w):
        h = x @ eye
        h = h - h.mean(-1, keepdims=True) if centres else h
        return (h * lax.rsqrt(jnp.square(h).mean(-1, keepdims=True) + 1e-5)) @ w

    x = X.copy()
    x[9, 40] = 3000
    check_on_npu(npu, f, x, EYE, W)


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_a_mask_that_hides_a_whole_row(npu, is_constant, fill):
    keep, (q, k, v) = np.tri(192, k=-1, dtype=bool), normal(0, 3, 192, 64)

    def f(q, k, v, mask):
        return jax.nn.softmax(jnp.where(jnp.tri(192, k=-1, dtype=bool) if is_constant else mask, q @ k.T / 8, fill)) @ v

    got, seen, _ = call(npu, jax_qnn.jit(f, tune="off", verify="off"), q, k, v, keep)
    assert_close(got, on_cpu(f, q, k, v, keep))
    # One launch finds that a mask which is an input hides a row. Under -inf that is NaN, which only the host can give.
    assert seen.launches == (0 if is_constant else 1) + np.isfinite(fill)


def test_an_input_that_only_masks_a_softmax_is_clamped(npu):
    bias = np.where(np.tri(64, 256, dtype=bool), 0, -np.inf).astype(np.float32)
    check_on_npu(npu, lambda x, w, bias: jax.nn.softmax(x @ w + bias) @ w, X, W, bias)


def test_integers_stay_exact(npu):
    def f(x, eye):
        n = (x @ eye).astype(jnp.int32)
        return n + 2_147_483_000, n * 1_103_515_245, (n * 1001 + 1).sum(1), (n * 1001).cumsum(1)

    check_on_npu(npu, f, drawn_from(1000, 1999, -7), EYE, placement="all")


def test_bytes_are_cast_to_their_values(npu):
    check_on_npu(npu, lambda x, w: (x.astype(jnp.float32) / 255) @ w, drawn_from(0, 7, 255).astype(np.uint8), W)


def test_argmax_compares_before_rounding(npu):
    def f(scores, table, w):
        return scores.argmax(1), table[scores.argmax(1)] @ w

    check_on_npu(npu, f, 1 + 3e-5 * normal(0, 64, 40), normal(1, 40, 256), W)


@pytest.mark.parametrize("columns", [4, 6])
def test_a_float16_matmul_of_rank_five(npu, columns):
    a, b = normal(0, 2, 3, 2, 4, 8).astype(np.float16), normal(1, 2, 3, 2, 8, columns).astype(np.float16)
    check_on_npu(npu, jnp.matmul, a, b, placement="strict")


def test_gather_indices_out_of_range(npu):
    ids = np.int32([-1, -64, 64, 5000, -5000, *range(59)])
    assert check_on_npu(npu, lambda x, w, ids: (x @ w)[ids] @ w, X, W, ids).ops["Gather"] == 1


def test_weights_out_of_range_keep_their_matmul_on_the_host(npu):
    seen = check_warns_once(
        npu, lambda x, big, w: jnp.tanh(x @ big * 1e-7) @ w, (X, 1e7 * W + 1, W), "out of the NPU's range"
    )
    assert seen.launches == 1


@pytest.mark.parametrize("placement", ["auto", "all"])
@pytest.mark.parametrize(
    "loss",
    [
        lambda z: jnp.log(jax.nn.softmax(z)),
        lambda z: jnp.log((jax.nn.softmax(z) * jnp.eye(64, 256)).sum(1)),
        lambda z: jnp.log(1 - jax.nn.sigmoid(z / 3)),
        lambda z: jnp.log(jnp.exp(jnp.minimum(z, 0))),
    ],
)
def test_a_logarithm_of_a_tiny_probability(npu, placement, loss):
    def f(x, eye):
        return loss(x @ eye)

    x = drawn_from(-20, 0, 25)
    jitted = jax_qnn.jit(f, tune="off", placement=placement)
    for _ in range(3):
        got, seen, _ = call(npu, jitted, x, EYE)
        assert seen.launches
        assert_close(got, on_cpu(f, x, EYE))


@pytest.mark.parametrize("guard", [lambda h: jax.nn.relu(h) + 1e-8, lambda h: jnp.maximum(h, 1e-10)])
def test_an_epsilon_before_the_last_logarithm_keeps_float32(npu, guard):
    x, w = normal(0, 64, 256), weights(1, 256, 256)
    got, seen, warned = call(npu, jax_qnn.jit(lambda x: jnp.log(guard(x @ w)), tune="off"), x)
    assert (seen.launches, warned) == (1, [])
    np.testing.assert_allclose(got[x @ w < -0.01], np.log(guard(np.float32(-1))), rtol=1e-6)
