"""What goes to the NPU by default, what stays on the host, and how the report says so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, call, check_on_npu, normal, on_cpu, weights

X, W, B = normal(0, 64, 256), weights(1, 256, 256), normal(2, 256)


def dense(x, w, b):
    return jnp.tanh(x @ w + b)


def host_reasons(f, *args, **options):
    return {op.op: op.reason for op in jax_qnn.explain(f, *args, tune="off", **options).host_ops}


def test_the_first_example_is_one_launch(npu, qnn):
    @jax.jit
    def model(x, w, b):
        return jax.nn.relu(jnp.matmul(x, w) + b)

    args = jax.device_put((np.ones((128, 512), "f4"), np.ones((512, 512), "f4"), np.zeros(512, "f4")), qnn)
    y, seen, warned = call(npu, model, *args)
    assert (seen.launches, warned) == (1, []) and (y == 512).all()


def test_vmap_over_a_dense_layer(npu):
    check_on_npu(npu, jax.vmap(dense, (0, None, None)), X, W, B)
    check_on_npu(npu, jax.vmap(dense, (0, 0, None)), normal(0, 4, 16, 256), normal(1, 4, 256, 256) / 16, B)


def test_the_gradient_of_a_dense_layer(npu):
    gradient = jax.grad(lambda x, w, b: jnp.square(dense(x, w, b)).sum(), (0, 1, 2))
    check_on_npu(npu, gradient, X, W, B)
    assert "dot_general" not in host_reasons(gradient, X, W, B)


def test_a_custom_gradient(npu):
    @jax.custom_vjp
    def layer(x, w):
        return x @ w

    layer.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (2 * g @ saved[1].T, saved[0].T @ jnp.clip(g, -1, 1)))
    gradient = jax.grad(lambda x, w: jnp.square(layer(x, w)).sum(), (0, 1))
    check_on_npu(npu, gradient, X, W)
    assert "dot_general" not in host_reasons(gradient, X, W)


def test_a_scan_over_stacked_layers_is_one_launch(npu):
    def f(x, stacked):
        return lax.scan(lambda h, w: (dense(h, w, B), h[:, :4]), x, stacked)

    check_on_npu(npu, f, X, normal(1, 3, 256, 256) / 16)


def test_a_loop_of_unknown_length_launches_its_body(npu):
    check_on_npu(npu, lambda x, w, n: lax.fori_loop(0, n, lambda _, h: dense(h, w, B), x), X, W, 3, launches=3)


@pytest.mark.parametrize("takes_branch", [True, False])
def test_a_branch_launches_only_when_taken(npu, takes_branch):
    def f(flag, x, w):
        return lax.cond(flag, lambda: x @ w, lambda: -x)

    check_on_npu(npu, f, takes_branch, X, W, launches=int(takes_branch))


def test_a_sort_between_matmuls_splits_the_graph_and_is_reported(npu):
    def f(x, w):
        return jnp.sort(x @ w) @ w

    seen = check_on_npu(npu, f, X, W, launches=2)
    report = jax_qnn.explain(f, X, W, tune="off")
    assert (report.graphs, report.cycles, report.frozen) == (2, seen.cycles, ["w"])
    (sort,) = (op for op in report.host_ops if op.op == "sort")
    assert sort.source == f"{__file__}:{f.__code__.co_firstlineno + 1}" and "no NPU kernel" in sort.reason


def test_strict_placement_names_the_op_in_the_way():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"test_placement.py:\d+.*cannot run on the NPU.*strict"):
        jax_qnn.jit(lambda x: lax.sort(x), placement="strict")(X).block_until_ready()


def test_small_and_precise_products_stay_on_the_host(npu):
    check_on_npu(npu, jnp.matmul, X[:8], W, launches=0, tolerance=1e-5)
    assert "repay a launch" in host_reasons(jnp.matmul, X[:8], W)["dot_general"]

    def precise(x, w):
        return jnp.matmul(x, w, precision="highest")

    check_on_npu(npu, precise, X, W, launches=0, tolerance=1e-5)
    assert "precision" in host_reasons(precise, X, W)["dot_general"]


def test_data_that_only_passes_by_keeps_its_bits(npu):
    def step(cache, x, w, position):
        cache = lax.dynamic_update_slice(cache, (x @ w)[:1], (position, 0))
        return cache, cache @ w, x.T

    cache = normal(3, 64, 256)
    (new_cache, _, transposed), seen, _ = call(npu, jax_qnn.jit(step, tune="off"), cache, X, W, 5)
    assert seen.launches == 1 and (transposed == X.T).all()
    assert (np.delete(new_cache, 5, 0) == np.delete(cache, 5, 0)).all()


def test_a_small_step_is_added_in_float32(npu):
    def step(w, x):
        return w - 1e-6 * jax.grad(lambda w: jnp.square(x @ w).sum())(w)

    updated, seen, _ = call(npu, jax_qnn.jit(step, tune="off"), W, X)
    assert seen.launches == 1
    assert_close(updated - W, on_cpu(step, W, X) - W)


def test_a_range_reduction_sees_every_digit_even_with_placement_all(npu):
    def f(x, w):
        return 1 / (jnp.abs(x) - jnp.round(jnp.abs(x))) @ w

    check_on_npu(npu, f, 3 + np.clip(np.abs(X), 0.5, 2) / 1000, W, placement="all")


def test_empty_and_scalar_arrays_beside_a_matmul(npu):
    def f(x, w, empty, gain):
        h = jnp.concatenate([empty, x]) @ w * gain
        return h @ w, h[:0] @ w, h.max()

    check_on_npu(npu, f, X, W, normal(0, 0, 256), np.float32(0.7))


def test_only_the_op_that_qnn_refuses_moves_to_the_host(npu):
    def f(x, w):
        return jax.nn.softmax(x @ w) @ w.T

    with npu.fault("refuse Softmax"):
        check_on_npu(npu, f, X, W, launches=2)
        reasons = host_reasons(f, X, W)
    assert list(reasons) == ["softmax"] and "Softmax" in reasons["softmax"]


@pytest.mark.parametrize(
    "fault",
    ["fail compile", "crash compile", "fail load", "fail launch", pytest.param("hang compile", marks=pytest.mark.slow)],
)
def test_a_failing_npu_gives_the_right_answer_and_a_warning(npu, fault):
    w = weights(sum(map(ord, fault)), 256, 256)  # no other test's graph, which the cache would hold
    with npu.fault(fault):
        y, seen, warned = call(npu, jax_qnn.jit(lambda x, w: x @ w, tune="off"), X, w)
    assert seen.launches == 0 and len(warned) == 1 and "test_placement.py" in warned[0]
    assert_close(y, X @ w, 1e-5)


def test_a_chip_without_a_cost_model_is_priced_on_its_proxy():
    report = jax_qnn.explain(dense, X, W, B, soc="X Elite", tune="off")
    assert report.graphs == 1 and report.cycles > 0 and report.cost_soc != report.soc
