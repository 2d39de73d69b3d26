"""Weights are compiled in, and a call with other weights still gets its own answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from support.on_npu import assert_close, call, check_on_npu, normal, weights

X = normal(0, 64, 256)


def frozen_in(f, *args, **options):
    return jax_qnn.explain(f, *args, tune="off", **options).frozen


def run_each(npu, f, all_weights):
    """Checks one call for each of the weights, and returns how many graphs each call loaded."""
    loads = []
    for w in all_weights:
        y, seen, warned = call(npu, f, X, w)
        assert (seen.launches, warned) == (1, [])
        assert_close(y, X @ np.asarray(w))
        loads.append(seen.loads)
    return loads


def test_kernels_biases_and_tables_are_frozen_but_not_data():
    def f(params, ids, residual):
        return (params["table"][ids] * params["gain"]) @ params["w"] + params["b"] + residual

    params = {"table": normal(1, 9, 256), "gain": normal(2, 256), "w": weights(3, 256, 256), "b": normal(4, 256)}
    assert frozen_in(f, params, np.zeros(64, np.int32), X) == [f"params['{name}']" for name in sorted(params)]


def test_a_pytree_on_the_left_holds_the_weights():
    assert frozen_in(lambda p, x: p["w"] @ x, {"w": weights(1, 256, 256)}, X.T) == ["p['w']"]


def test_weights_that_come_back_updated_are_not_frozen():
    assert frozen_in(lambda x, w: w - 0.01 * x.T @ (x @ w), X, weights(1, 256, 256)) == []


def test_frozen_argnums_overrides_the_guess():
    assert frozen_in(lambda x, w: x @ w, X, weights(1, 256, 256), frozen_argnums=0) == ["x"]


def test_changed_weights_thaw_and_steady_ones_freeze_again(npu, qnn):
    old, new = (jax.device_put(weights(seed, 256, 256), qnn) for seed in (1, 2))
    f = jax_qnn.jit(lambda x, w: x @ w, tune="off")
    assert run_each(npu, f, [old] * 2 + [new] * 6) == [1, 0, 1, 0, 0, 0, 1, 0]
    assert run_each(npu, f, [old] * 8) == [1] + [0] * 7  # it waits longer the second time


def test_equal_bytes_reuse_the_graph(npu):
    w = weights(1, 256, 256)
    assert run_each(npu, jax_qnn.jit(lambda x, w: x @ w, tune="off"), [w, w.copy(), w.copy()]) == [1, 0, 0]


def test_a_numpy_array_that_changes_in_place_gives_the_new_answer(npu):
    memory = np.zeros(256 * 1024 + 16, np.float32)  # large and aligned, so that borrowing it would be tempting
    w = memory[-memory.ctypes.data % 64 // 4 :][: 256 * 1024].reshape(256, 1024)
    f = jax_qnn.jit(lambda x, w: x @ w, tune="off")
    for seed in (1, 1, 2):
        w[:] = weights(seed, 256, 1024)
        run_each(npu, f, [w])


@pytest.mark.parametrize("updates_inside", [True, False])
def test_training_stops_compiling_after_the_third_step(npu, qnn, updates_inside):
    rate = 20  # above 28 the descent is unstable, and rounding decides its path
    target = np.tanh(X @ weights(1, 256, 256))
    with_gradient = jax.value_and_grad(lambda w, x: jnp.square(jnp.tanh(x @ w) - target).mean())

    def descend(w, x):
        loss, gradient = with_gradient(w, x)
        return loss, w - rate * gradient

    f = jax_qnn.jit(descend if updates_inside else with_gradient, tune="off")
    w, losses = weights(2, 256, 256), []
    for step in range(100):
        (loss, out), seen, _ = call(npu, f, w, X)
        w = out if updates_inside else w - rate * out
        assert seen.launches >= 1 and (step < 3 or seen.compiles == 0)
        losses.append(loss)
    w = weights(2, 256, 256)
    for _ in range(100):
        loss, w = jax.jit(descend)(w, X)
    assert float(losses[-1]) == pytest.approx(float(loss), rel=0.02) and loss < losses[0] / 20


def test_a_recurrence_from_a_state_of_zeros_freezes_its_weights():
    def f(xs, w):
        return jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x), None), jnp.zeros_like(X), xs)[0]

    assert frozen_in(f, np.stack([X] * 3), weights(1, 256, 256)) == ["w"]


def test_donated_weights_that_come_back_unchanged_are_frozen(npu):
    f = jax_qnn.jit(lambda p, x: (x @ p["w"] * p["gain"], p), donate_argnums=0, tune="off")
    params = jax.device_put({"w": weights(1, 256, 256), "gain": normal(2, 256)}, jax.devices("qnn")[0])
    assert jax_qnn.explain(f, params, X).frozen == ["p['gain']", "p['w']"]
    for _ in range(3):
        with npu.watch() as seen:
            y, params = jax.block_until_ready(f(params, X))
        assert (seen.loads, seen.launches) == (0, 1)  # explain has loaded the graph
        assert_close(np.asarray(y), X @ weights(1, 256, 256) * normal(2, 256))


def test_a_float_mask_is_not_taken_for_a_bias():
    def f(x, w, mask):
        return jax.nn.softmax(x @ w + (1 - mask) * -1e4)

    assert frozen_in(f, X, weights(1, 256, 256), np.ones((1, 256), np.float32)) == ["w"]


@pytest.mark.slow
def test_a_large_operand_that_stays_an_input_is_pointed_out_once(npu):
    f = jax_qnn.jit(lambda x, experts: x @ experts, tune="off")
    x, experts = normal(0, 2, 2, 1024), jax.device_put(weights(1, 2, 1024, 1024), jax.devices("qnn")[0])
    [warning] = [text for _ in range(40) for text in call(npu, f, x, experts)[2]]
    assert "experts has been the same array for 32 calls" in warning


def test_a_large_weight_is_found_in_the_cache_by_what_it_is_computed_from(npu):
    x, w = normal(0, 64, 256), weights(77, 256, 256)
    nudged = w.copy()
    nudged[-1, -1] += 8

    def compiles(f):
        return check_on_npu(npu, f, x).compiles

    assert [compiles(lambda x: x @ w), compiles(lambda x: x @ w.copy())] == [1, 0]
    assert compiles(lambda x: x @ nudged) == 1
    assert [compiles(lambda x, k=k: k * (x @ w)) for k in (2, 3, 2)] == [1, 1, 0]
    assert compiles(lambda x: jnp.einsum("ij,kj->ik", x, w)) == 1
