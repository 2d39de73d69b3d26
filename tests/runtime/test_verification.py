"""A call's results are held to the program as it was sent, and an earlier call excuses only its like."""

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jax_qnn
from support.on_npu import assert_close, call, normal, on_cpu, weights

X, W, V = normal(0, 64, 256), weights(1, 256, 256), weights(2, 256, 256)


def unit_length(h):
    return h / jnp.maximum(jnp.linalg.norm(h, axis=-1, keepdims=True), 1e-12)


def magnified(x):
    """Float16 rounds the sum to within 0.25, which is nothing beside 600, but the host then takes that away."""
    return jnp.sort(x @ W + 600) - 600


def test_a_host_op_that_magnifies_rounding_moves_the_op_that_rounds(npu):
    jitted = jax_qnn.jit(magnified, tune="off")
    got, _, warned = call(npu, jitted, X)
    assert_close(got, on_cpu(magnified, X))
    assert len(warned) == 1 and "test_verification.py" in warned[0] and ": add: with it on the NPU" in warned[0]
    got, seen, warned = call(npu, jitted, X)
    assert (seen.launches, warned) == (1, [])
    assert_close(got, on_cpu(magnified, X))


@pytest.mark.parametrize("ending", [lambda h: h, lambda h: unit_length(h.reshape(16, 4, 256).sum(1) / 3)])
def test_the_dead_channels_of_a_last_norm_are_no_fault(npu, ending):
    gain = np.where(np.arange(256) % 100, 1, 2e-8).astype(np.float32)

    def f(x):
        return ending(nn.standardize(x @ W) * gain + 0.1 * gain)

    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    assert (seen.launches, warned) == (1, []) and "LayerNorm" in seen.ops
    assert_close(got, on_cpu(f, X))


def test_compare_gives_the_error_of_the_results():
    report = jax_qnn.compare(lambda x: magnified(x), X, tune="off")
    assert report.graph_details[0].error < 1e-3 and report.error > 0.05
    assert jax_qnn.Report.from_json(report.to_json()).error == report.error


def test_callbacks_run_once_though_the_call_is_verified_and_mended(npu):
    heard = []

    def noise(x):
        heard.append(x)
        return np.float32(len(heard))

    def f(x):
        return magnified(x) * jax.experimental.io_callback(noise, jax.ShapeDtypeStruct((), np.float32), x[0, 0])

    got, _, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    assert len(heard) == len(warned) == 1
    assert_close(got, on_cpu(magnified, X))


def test_a_donated_argument_is_verified_as_it_was(npu, qnn):
    def f(cache, x):
        return lax.dynamic_update_slice(cache, cache[:64] + magnified(x), (0, 0))

    cache = normal(3, 128, 256)
    got, _, warned = call(npu, jax_qnn.jit(f, tune="off", donate_argnums=0), jax.device_put(cache.copy(), qnn), X)
    assert len(warned) == 1
    assert_close(got, on_cpu(f, cache, X))


@pytest.mark.parametrize(
    "beside",
    [
        lambda y: jnp.where(np.arange(256) % 16 == 0, y, -1e4),
        lambda y: y + np.where(normal(5, 64, 256) > 2, 0, -1e4).astype(np.float32),
        lambda y: y * np.logspace(0, 3.5, 256, dtype=np.float32),
    ],
    ids=["a mask", "a mask that is added", "other units"],
)
def test_large_elements_do_not_hide_wrong_ones(npu, beside):
    def f(x):
        lost = nn.relu(x @ W + 2000) - 2000  # in steps of 1
        return beside(jnp.where(np.arange(256) < 32, lost, x @ V))

    got, _, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    want = on_cpu(f, X)
    assert warned and np.abs(got - want)[np.abs(want) < 10].max() < 0.05


@pytest.mark.parametrize(
    "decide",
    [
        lambda h: h > 0.1,
        lambda h: h.reshape(-1, 4).argmax(1),
        lambda h: jnp.argsort(h),
        lambda h: jnp.take_along_axis(X, lax.top_k(h, 100)[1], 1),
        lambda h: (100 * h).astype(jnp.int32),
        lambda h: 1 / h,
    ],
    ids=["mask", "class", "order", "box", "cast", "pole"],
)
def test_what_a_tpu_would_flip_too_is_no_failure(npu, decide):
    def f(x):
        return decide(x @ W)

    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    assert (seen.launches, warned) == (1, [])
    assert not np.allclose(got, on_cpu(f, X), rtol=0.05)


def test_a_few_elements_that_magnify_any_rounding_are_no_failure(npu):
    gains = np.where(normal(3, 64, 256) > 0, 500, 1).astype(np.float32)

    def f(x):
        return jnp.tanh(nn.leaky_relu(x @ W, 0.5) * gains)

    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    assert (seen.launches, warned) == (1, [])
    assert np.abs(got - on_cpu(f, X)).max() > 0.05


def test_a_loop_that_rounding_keeps_from_converging_ends_anyway(npu):
    matrix = np.eye(16, dtype=np.float32) + weights(3, 16, 16) / 8

    def f(x):
        b = x[0, :16]
        y = lax.while_loop(lambda y: jnp.abs(matrix @ y - b).max() > 1e-5, lambda y: y - (matrix @ y - b), 0 * b)
        return jnp.argsort(x @ W), y

    (_, y), seen, warned = call(npu, jax_qnn.jit(f, tune="off"), X)
    assert (seen.launches, warned) == (1, [])
    assert_close(matrix @ y, X[0, :16])


@pytest.mark.parametrize("warm_up", [np.ones_like(X), 3 * np.eye(64, 256, dtype=np.float32)], ids=["ones", "mild"])
@pytest.mark.parametrize(
    "hide",
    [unit_length, lambda h: nn.standardize(nn.relu(8 * h) * (8 * h[:, ::-1]))],
    ids=["a length", "a gated unit"],
)
def test_an_overflow_after_a_warm_up_is_rescaled(npu, warm_up, hide):
    edges = 40 * (W - W.mean(0))

    def f(x):
        return hide(x @ edges + 4 * normal(3, 256)) @ V

    jitted, x = jax_qnn.jit(f, tune="off"), 3 * np.random.default_rng(0).random((64, 256), np.float32)
    assert call(npu, jitted, warm_up)[2] == []
    for is_first in True, False:
        got, seen, warned = call(npu, jitted, x)
        assert_close(got, on_cpu(f, x))
        assert ["rescaled" in text for text in warned] == [True] * is_first
    assert seen.launches == 1


def test_an_overflow_is_caught_with_verification_off(npu):
    def f(x):
        return unit_length(x @ W) @ V

    got, _, warned = call(npu, jax_qnn.jit(f, tune="off", verify="off"), 35 * X)
    assert_close(got, on_cpu(f, 35 * X))
    assert len(warned) == 1 and "beyond 65504" in warned[0]


def test_a_call_near_the_limit_vouches_for_little_more(npu):
    def f(x):
        return nn.relu(x @ (100 * W)) @ (V / 100)

    jitted = jax_qnn.jit(f, tune="off")
    assert call(npu, jitted, 100 * X)[2] == []
    assert_close(call(npu, jitted, 350 * X)[0], on_cpu(f, 350 * X))


def test_a_warm_up_on_ones_vouches_only_for_ones(npu):
    jitted, ones = jax_qnn.jit(lambda x: x @ weights(7, 256, 256), tune="off"), np.ones_like(X)
    call(npu, jitted, ones)
    with npu.fault("corrupt"):
        assert call(npu, jitted, ones)[2] == []  # so a steady call is not verified
        assert len(call(npu, jitted, np.tanh(X))[2]) == 1


def test_an_error_from_folded_activations_is_removed(npu):
    def f(x):
        return nn.gelu(x @ (W / 4) - 2, approximate=False) @ V

    jitted = jax_qnn.jit(f, tune="off")
    folded, _, _ = call(npu, jax_qnn.jit(f, tune="off", verify="off"), X)
    assert call(npu, jitted, X)[2] == []
    got, seen, warned = call(npu, jitted, X)
    want = on_cpu(f, X)
    assert (seen.launches, warned) == (1, [])
    assert np.std(got - want) < np.std(folded - want) / 2
    assert "apart from its products" in jax_qnn.explain(jitted, X).changes[0]


def test_the_noise_in_a_gradient_that_is_zero_is_no_failure(npu):
    def step(momentum, bias, x):
        gradient = jax.grad(lambda bias: jnp.square(nn.relu(nn.standardize(x @ W + bias, 0)) @ V).sum())(bias)
        return 0.9 * momentum + gradient

    _, seen, warned = call(
        npu, jax_qnn.jit(step, tune="off", frozen_argnums=()), normal(3, 256) / 10, normal(4, 256), X
    )
    assert (seen.launches, warned) == (1, [])


def attend_to_twins(x, slope, has_window):
    """Its tokens come in pairs with equal keys, so that only a bias or a mask tells them apart."""
    q, k, v = x @ W, jnp.repeat((x @ V)[::2], 2, 0), x @ weights(3, 256, 256)
    scores = q @ k.T + slope * np.arange(64, dtype=np.float32) if slope else q @ k.T
    return nn.softmax(jnp.where(np.tri(64) > np.tri(64, k=-4), scores, -1e9) if has_window else scores) @ v


@pytest.mark.parametrize(("slope", "has_window", "gain"), [(0.25, False, 6), (0, True, 28)], ids=["a bias", "a mask"])
def test_large_scores_defeat_neither_bias_nor_mask(npu, slope, has_window, gain):
    def f(x):
        return attend_to_twins(x, slope, has_window)

    def wrong_rows(got):
        return (np.abs(got - on_cpu(f, x)).max(1) > 0.1 * gain).sum()

    jitted, x = jax_qnn.jit(f, tune="off"), gain * X
    as_planned = call(npu, jax_qnn.jit(f, tune="off", verify="off"), x)[0]
    assert call(npu, jitted, x)[2] == []
    got, seen, warned = call(npu, jitted, x)
    assert (seen.launches, warned) == (1, [])
    assert wrong_rows(got) == 0 < wrong_rows(as_planned)
    assert "centres its large attention scores" in jax_qnn.explain(jitted, x).changes[0]


def test_a_rescaled_graph_keeps_a_tiny_bias(npu):
    def f(x):
        return x @ W + 1e-7 * normal(3, 256)

    jitted = jax_qnn.jit(f, tune="off")
    assert ["rescaled" in text for text in call(npu, jitted, 1e-7 * X)[2]] == [True]
    got, seen, warned = call(npu, jitted, 1e-7 * X)
    assert (seen.launches, warned) == (1, [])
    assert_close(got, on_cpu(f, 1e-7 * X))


def test_a_call_vouches_for_no_rows_that_are_far_quieter(npu):
    def f(x):
        return (x @ W) * (x @ V)

    jitted, x = jax_qnn.jit(f, tune="off"), X * np.where(np.arange(64) % 2, 1e-4, 1).astype(np.float32)[:, None]
    assert call(npu, jitted, X)[2] == []
    got, _, warned = call(npu, jitted, x)
    assert len(warned) == 1
    assert_close(got[1::2], on_cpu(f, x)[1::2])


def test_a_tiny_bias_is_added_apart_for_quiet_rows(npu):
    def f(x):
        return x @ W + 2e-6 * normal(3, 256)

    jitted, x = jax_qnn.jit(f, tune="off"), X * np.where(np.arange(64) % 2, 1e-5, 1).astype(np.float32)[:, None]
    assert call(npu, jitted, x)[2] == []
    got, seen, warned = call(npu, jitted, x)
    assert (seen.launches, warned) == (1, [])
    assert_close(got[1::2], on_cpu(f, x)[1::2])


def test_a_comparison_that_a_rounded_bias_flips_in_a_few_rows_is_caught(npu):
    """One bias is at the edge of the band, where float16's steps are as large as the signal. A TPU flips nothing."""
    bias = np.where(np.arange(256) == 7, 1.5 + 1.5e-3, normal(3, 256)).astype(np.float32)

    def f(x):
        h = x @ W + bias
        return nn.sigmoid(jnp.where(abs(h - 1) < 0.5, 1, h) @ V - 7)

    got, _, warned = call(npu, jax_qnn.jit(f, tune="off"), X / 1000)
    assert len(warned) == 1 and "test_verification.py" in warned[0]
    np.testing.assert_allclose(got, on_cpu(f, X / 1000), rtol=0.02)


def test_one_tiny_entry_of_a_bias_is_kept_once_a_result_is_made_of_it(npu):
    def f(x):
        return nn.relu(x @ W + np.where(np.arange(256) == 5, 1.5e-5, normal(3, 256)).astype(np.float32)).reshape(
            512, 32
        )

    jitted = jax_qnn.jit(f, tune="off")
    assert call(npu, jitted, X)[1].compiles == 1
    got, _, warned = call(npu, jitted, X / 1e6)
    assert warned == []
    np.testing.assert_allclose(got, on_cpu(f, X / 1e6), rtol=0.02)
