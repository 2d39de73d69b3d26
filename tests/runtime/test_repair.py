"""Verification catches what the other guards miss, and keeps as much as it can on the NPU."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_qnn
from support.on_npu import assert_close, call, normal, on_cpu, weights

X, W = normal(0, 64, 256), weights(1, 256, 256)


def checked_call(npu, jitted, f, *args):
    got, seen, warned = call(npu, jitted, *args)
    assert_close(got, on_cpu(f, *args))
    return seen, warned


def test_a_corrupted_result_is_caught(npu):
    def f(x, w):
        return x @ w

    with npu.fault("corrupt"):
        unguarded, _, _ = call(npu, jax_qnn.jit(f, tune="off", verify="off"), X, W)
        seen, warned = checked_call(npu, jax_qnn.jit(f, tune="off"), f, X, W)
    assert np.abs(unguarded - X @ W).max() > 0.5
    assert seen.launches and len(warned) == 1 and f"test_repair.py:{f.__code__.co_firstlineno + 1}" in warned[0]


def test_only_verify_always_checks_steady_calls(npu):
    for verify, is_caught in ("first", False), ("always", True):
        f = jax_qnn.jit(lambda x, w: x @ w, tune="off", verify=verify)
        call(npu, f, X, W)
        with npu.fault("corrupt"):
            got, _, warned = call(npu, f, 2 * X, W)
        assert bool(warned) == is_caught == np.allclose(got, 2 * X @ W, atol=0.05)


def test_verified_ranges_outlive_their_executable_until_a_call_disproves_them(npu):
    def is_caught(x, verify="first"):
        with npu.fault("corrupt"):
            return bool(call(npu, jitted(verify), x, W)[2])

    def jitted(verify):
        jax.clear_caches()
        return jax_qnn.jit(lambda x, w: x @ w, tune="off", verify=verify)

    for disproof in {"x": 100 * X}, {"x": X, "verify": "always"}:
        assert is_caught(X)
        _, seen, warned = call(npu, jitted("first"), X, W)
        assert (seen.launches, warned) == (1, [])
        assert not is_caught(2 * X)
        assert is_caught(**disproof)
    assert is_caught(X)


def test_a_residual_stream_past_65504_is_rescaled(npu):
    def f(x, up, w):
        h = x @ up + x @ up.T
        for _ in range(2):
            h = h + jax.nn.relu(h * lax.rsqrt(jnp.square(h).mean(-1, keepdims=True) + 1e-6) @ w) @ up
        return h * lax.rsqrt(jnp.square(h).mean(-1, keepdims=True) + 1e-6)

    jitted, args = jax_qnn.jit(f, tune="off"), (X, 4e4 * W, weights(2, 256, 256))
    _, warned = checked_call(npu, jitted, f, *args)
    assert len(warned) == 1 and "rescaled" in warned[0] and "test_repair.py:" in warned[0]
    seen, warned = checked_call(npu, jitted, f, *args)
    assert (seen.launches, seen.compiles, warned) == (1, 0, [])
    report = jax_qnn.explain(jitted, *args)
    assert not report.host_ops and "rescaled" in report.changes[0]


def test_gradients_that_underflow_are_rescaled_and_new_factors_need_no_compile(npu):
    f = jax.grad(lambda w, x, target: jnp.square(x @ w - target).sum() / 128)
    jitted = jax_qnn.jit(f, tune="off")
    _, warned = checked_call(npu, jitted, f, W, 1e-4 * X, 1e-4 * X[::-1])
    assert len(warned) == 1 and "rescaled" in warned[0]
    for scale in 1e-7, 1e-11, 1.0:
        seen, warned = checked_call(npu, jitted, f, W, scale * X, scale * X[::-1])
        assert seen.launches and (seen.compiles, warned) == (0, [])


def test_factors_for_large_inputs_are_given_up_for_small_ones(npu):
    jitted, quiet = jax_qnn.jit(lambda x: x @ (40 * W), tune="off"), X * np.logspace(0, -4, 64, dtype="f4")[:, None]
    assert "rescaled" in call(npu, jitted, 1e4 * X)[2][0]
    got, seen, warned = call(npu, jitted, quiet)
    assert (seen.compiles, warned) == (0, [])
    assert_close(got[-1], quiet[-1] @ (40 * W))


def test_overflow_that_arrives_in_a_later_call(npu):
    def f(x, up, down):
        return jnp.tanh(jax.nn.relu(x @ up) @ down / 8000)

    jitted = jax_qnn.jit(f, tune="off")
    for gain in 100, 100, 8000, 100:
        seen, _ = checked_call(npu, jitted, f, gain * X, 30 * W, W / 30)
        assert seen.launches


def test_an_op_that_rescaling_cannot_save_moves_alone(npu):
    def f(x, w):
        return jnp.tanh(jax.nn.relu(x @ w + 3000) - 3000) @ w

    jitted = jax_qnn.jit(f, tune="off")
    for _ in range(3):
        seen, _ = checked_call(npu, jitted, f, X, W)
    assert seen.launches == 2
    assert "dot_general" not in {op.op for op in jax_qnn.explain(jitted, X, W).host_ops}


def test_a_comparison_that_rounding_flips_is_no_failure(npu):
    def f(x, w):
        signs = jnp.where(x @ w > 0.1, 1.0, -1.0)
        return signs, signs @ w

    (signs, _), seen, warned = call(npu, jax_qnn.jit(f, tune="off"), X, W)
    flipped = signs != on_cpu(f, X, W)[0]
    assert seen.launches and not warned
    assert flipped.any() and np.abs(X @ W - 0.1)[flipped].max() < 2e-3


def test_repeated_calls_give_the_same_bytes(npu):
    f = jax_qnn.jit(lambda x, w: jax.nn.softmax(x @ w) @ w, tune="off")
    results, seen, _ = call(npu, lambda: [f(X, W) for _ in range(10)])
    assert seen.launches == 10 and len({result.tobytes() for result in results}) == 1
