"""What float16 would lose and a TPU keeps is kept here too: by the plan alone, with no verification and no warning."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jax_qnn
from support.on_npu import call, normal, on_cpu, weights

X, W, V = normal(0, 64, 256), weights(1, 256, 256), weights(2, 256, 256)


def as_planned(npu, f, *args, launches=1):
    """The result, and the CPU's."""
    got, seen, warned = call(npu, jax_qnn.jit(f, tune="off", verify="off"), *args)
    assert (seen.launches, warned) == (launches, [])
    return got, on_cpu(f, *args)


def rms(x):
    return np.sqrt(np.mean(np.square(x, dtype=np.float64)))


def test_an_epsilon_before_a_logarithm_between_two_layers(npu):
    got, want = as_planned(npu, lambda x: jnp.log(nn.relu(x @ W) + 1e-8) @ V, X, launches=2)
    assert rms(got - want) < 0.02 * rms(want)


@pytest.mark.parametrize("rows", [64, 1024], ids=["on the host", "on the NPU"])
def test_the_probabilities_of_rare_labels(npu, rows):
    got, want = as_planned(npu, lambda x: nn.sigmoid(x @ W - 7), normal(0, rows, 256))
    np.testing.assert_allclose(got, want, rtol=0.02)


def test_a_softmax_returns_probabilities_below_float16(npu):
    got, want = as_planned(npu, lambda x: nn.softmax(5 * (x @ W)), X)
    assert want.min() < 1e-12
    np.testing.assert_allclose(got, want, rtol=0.05)


@pytest.mark.parametrize("squash", [nn.sigmoid, jnp.tanh])
def test_scores_near_1_are_ranked_in_float32(npu, squash):
    got, want = as_planned(npu, lambda x: squash(x @ W + (6 if squash is nn.sigmoid else 2)).argmax(1), X)
    assert (got == want).all()


@pytest.mark.parametrize("activation", [nn.gelu, nn.silu])
def test_the_tail_of_an_activation_before_a_logarithm(npu, activation):
    got, want = as_planned(npu, lambda x: jnp.log(jnp.abs(activation(x @ W / 4 - 3)) + 1e-8), X)
    np.testing.assert_allclose(got, want, atol=0.02)


def test_slow_gates_keep_a_long_memory(npu):
    def f(x):
        gates = nn.sigmoid(x @ (W / 2) + np.linspace(-8, -4, 256, dtype=np.float32))
        return lax.scan(lambda h, step: ((1 - step[0]) * h + step[0] * step[1],) * 2, 0 * x[0], (gates, x @ V))[1] @ W

    got, want = as_planned(npu, f, X.reshape(8, 8, 256), launches=2)
    assert rms(got - want) < 0.01 * rms(want)


@pytest.mark.parametrize(
    ("rows", "widen"),
    [(64, lambda h: 100 * h), (1024, lambda h: jnp.where(h > 0, h, -300))],
    ids=["on the host", "masked, on the NPU"],
)
def test_the_log_softmax_of_wide_logits(npu, rows, widen):
    got, _ = as_planned(npu, lambda x: jnp.exp(nn.log_softmax(widen(x @ W))), normal(0, rows, 256))
    np.testing.assert_allclose(got.sum(1), 1, rtol=5e-3)


@pytest.mark.parametrize(
    ("step", "launches"),
    [
        (lambda x, dt: x + 2e-4 * jnp.tanh(x @ W), 4),
        (lambda x, dt: x + dt * jnp.tanh(x @ W), 4),
        (lambda x, dt: x + 2e-3 * (jnp.tanh(x @ W) @ V), 4),
    ],
    ids=["constant", "argument", "folded into weights"],
)
def test_small_steps_in_a_loop_that_is_unrolled(npu, step, launches):
    def f(x, dt):
        return lax.fori_loop(0, 4, lambda _, x: step(x, dt), x)

    got, want = as_planned(npu, f, X, np.float32(2e-4), launches=launches)
    assert rms(got - want) < 0.01 * rms(want - X)


@pytest.mark.parametrize("decay", [lambda h: jnp.exp(-jnp.exp(h - 9)), lambda h: nn.sigmoid(h + 9)])
def test_a_state_that_decays_slowly(npu, decay):
    def step(state, x):
        state = state * decay(x @ W) + 1e-4 * jnp.tanh(x @ V)
        return state, state @ W

    state = normal(3, 64, 256)
    (got, _), (want, _) = as_planned(npu, step, state, X)
    assert rms(got - want) < 0.01 * rms(want - state)


def test_residual_blocks_scaled_by_a_tenth_stay_one_graph(npu):
    as_planned(npu, lambda x: lax.fori_loop(0, 4, lambda _, h: h + 0.1 * jnp.tanh(h @ V), x @ W), X)


@pytest.mark.parametrize(
    "place",
    [
        lambda y, x: y * np.float32([0.02, 1]) + np.float32([37.7749, 0]),
        lambda y, x: 0.02 * y + (x[:, :1] + 1000),
        lambda y, x: jnp.tanh(y) + 8 * np.arange(128, dtype=np.float32).reshape(64, 2),
    ],
    ids=["in one channel", "from the data", "a grid"],
)
def test_an_offset_after_the_last_layer(npu, place):
    def f(x, scale):
        return place(scale * (nn.relu(x @ W) @ V[:, :2]), x)

    got, want = as_planned(npu, lambda x: f(x, 1), X)
    signal = want - on_cpu(lambda x: f(x, 0), X)
    assert (np.abs(got - want).max(0) < 0.02 * signal.std(0)).all()


def test_a_flow_in_a_wide_image_keeps_its_fraction(npu):
    def f(x):
        column = x @ W + np.arange(800, 1056, dtype=np.float32)
        return (column - jnp.floor(column)) @ V, column

    (_, got), (_, want) = as_planned(npu, f, X, launches=2)
    assert np.abs(got - want).max() < 0.01


@pytest.mark.parametrize("normalise", [nn.standardize, nn.softmax])
def test_an_offset_before_the_first_layer(npu, normalise):
    def f(x):
        return (normalise(x) if normalise is nn.softmax else normalise(x, variance=x.var(-1, keepdims=True))) @ W

    got, want = as_planned(npu, f, 1013 + X)
    assert rms(got - want) < 5e-3 * rms(want)


@pytest.mark.parametrize("compress", [lambda mel: mel, lambda mel: jnp.log(mel + 1e-12)])
def test_the_quiet_bands_of_a_spectrum(npu, compress):
    def f(x):
        return compress(jnp.square(x) @ (np.tri(256, dtype=np.float32) - np.tri(256, k=-3, dtype=np.float32)))

    got, want = as_planned(npu, f, X * np.logspace(-5, 1, 256, dtype=np.float32), launches=0)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).min())


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x @ np.kron(np.eye(16), 2.0 ** np.arange(16)[:, None]).astype(np.float32)).astype(jnp.int32),
        lambda x: (x > 0).astype(jnp.float32).reshape(-1, 16).T @ (x > -1).astype(jnp.float32).reshape(-1, 16),
    ],
    ids=["packed bits", "counts"],
)
def test_whole_numbers_beyond_2048_are_exact(npu, f):
    got, want = as_planned(npu, f, (normal(0, 1024, 256) > 0).astype(np.float32), launches=0)
    assert want.max() > 2048 and (got == want).all()


def test_a_matrix_that_is_factored(npu):
    def f(x):
        features = jnp.tanh(x @ W)
        return jnp.linalg.cholesky(features.T @ features + 1e-3 * jnp.eye(256))

    got, _ = as_planned(npu, f, X)
    assert np.isfinite(got).all()


def test_the_features_of_a_matrix_that_is_solved_keep_a_signal_beside_their_bias(npu):
    def f(x):
        features = jnp.log(abs(x @ W + normal(3, 256)) + 1e-3)
        return jnp.linalg.solve(features.T @ features / 64 + jnp.eye(256), features.T)

    got, want = as_planned(npu, f, X / 1000)
    assert rms(got - want) < 0.002 * rms(want)


@pytest.mark.parametrize("slopes_are_constant", [True, False])
@pytest.mark.parametrize("mask_is_constant", [True, False])
def test_alibi_early_in_a_long_cache(npu, slopes_are_constant, mask_is_constant):
    slopes, t = np.float32([0.707, 0.5, 0.354, 0.25])[:, None, None], np.arange(2048, dtype=np.float32)

    def f(q, k, v, position, one):
        scores = jnp.einsum("hqd,hkd->hqk", q, k) / 8 + slopes * t * (1 if slopes_are_constant else one)
        return nn.softmax(jnp.where(t <= (20 if mask_is_constant else position), scores, -jnp.inf)) @ v

    got, want = as_planned(npu, f, normal(0, 4, 4, 64), *normal(1, 2, 4, 2048, 64), np.int32(20), np.float32(1))
    assert np.abs(got - want).max() < 5e-3 * np.abs(want).max()


@pytest.mark.parametrize("returns_keys", [False, True])
def test_a_bias_on_the_keys_is_dropped_unless_they_are_returned(npu, returns_keys):
    bias = np.concatenate([normal(3, 256), (1 if returns_keys else 100) * normal(4, 256), normal(5, 256)])

    def f(x):
        q, k, v = (y.reshape(1, 64, 4, 64) for y in jnp.split(x @ weights(6, 256, 768) + bias, 3, -1))
        return nn.dot_product_attention(q, k, v), k if returns_keys else q

    for got, want in zip(*as_planned(npu, f, X), strict=True):
        assert rms(got - want) < 3e-3 * rms(want)


ACTIVATIONS = {"silu": nn.silu, "gelu": nn.gelu, "exact gelu": lambda h: nn.gelu(h, approximate=False)}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("rows", [64, 576], ids=["on the host", "on the NPU"])
def test_a_bias_holds_the_last_activation_in_its_tail(npu, name, rows):
    bias = np.linspace(-9 if name == "silu" else -3.5, 3, 256, dtype=np.float32)
    got, want = as_planned(npu, lambda x: ACTIVATIONS[name](x @ (W / 20) + bias), normal(0, rows, 256))
    np.testing.assert_allclose(got[:, bias < -1], want[:, bias < -1], rtol=0.03)
    np.testing.assert_allclose(got, want, atol=0.01)


@pytest.mark.parametrize("rows", [64, 576], ids=["on the host", "on the NPU"])
def test_the_last_gate_is_nearly_shut(npu, rows):
    x = normal(0, rows, 256)
    got, want = as_planned(npu, lambda x: nn.silu(x @ (3 * W)) * (x @ V), x)
    is_shut = (abs(x @ (3 * W) + 7) < 2) & (abs(x @ V) > 0.5)
    np.testing.assert_allclose(got[is_shut], want[is_shut], rtol=0.03)


def test_a_large_bias_before_a_curve_on_the_host(npu):
    got, want = as_planned(npu, lambda x: jnp.exp(-jnp.square(x @ W + np.linspace(4, 9, 256))), X / 100)
    np.testing.assert_allclose(got, want, rtol=2e-3)


def test_a_sum_that_cancels_before_a_logarithm(npu):
    def f(x):
        h = x @ W + 1
        return jnp.log(jnp.square(h - h[::-1]) + 1e-12)

    got, want = as_planned(npu, f, X / 100)
    assert (np.abs(got - want) > 0.1).mean() < 0.01


def test_the_differences_of_a_layer_with_a_bias(npu):
    got, want = as_planned(npu, lambda x: jnp.diff(x @ W + normal(3, 256), axis=0), X / 1000)
    assert rms(got - want) < 2e-3 * rms(want)


def test_a_bias_before_a_sum_over_rows(npu):
    bias = np.logspace(-6, 0, 256, dtype=np.float32)
    got, want = as_planned(npu, lambda x: (x @ W + bias).sum(0), X * np.float32(1e-4))
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
