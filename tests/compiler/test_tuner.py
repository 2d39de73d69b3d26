"""The search finds cheaper graphs, and remembers them."""

import jax
import jax.numpy as jnp
import pytest

import jax_qnn
from support.on_npu import check_on_npu, normal, weights


def dense(x, w):
    return jax.nn.relu(x @ w)


def test_a_tuned_graph_is_cheaper_and_right(npu):
    args = normal(0, 96, 384), weights(1, 384, 256)
    assert check_on_npu(npu, dense, *args, tune="quick").cycles < check_on_npu(npu, dense, *args, tune="off").cycles


def test_other_weights_of_the_same_shape_need_no_second_search(npu):
    x = normal(0, 64, 320)
    assert check_on_npu(npu, dense, x, weights(1, 320, 256), tune="quick").compiles > 4
    assert check_on_npu(npu, lambda *args: dense(*args), x, weights(2, 320, 256), tune="quick").compiles == 1


def test_a_second_process_compiles_nothing(npu, run_python):
    program = """
        import jax_qnn, numpy as np
        print(jax_qnn.jit(lambda x, w: x @ w)(np.ones((72, 256), "f4"), np.ones((256, 256), "f4"))[0, 0])
    """
    for is_cold in (True, False):
        with npu.watch() as seen:
            assert run_python(program).stdout == "256.0\n"
        assert seen.launches == 1 and (seen.compiles > 0) == is_cold


def test_an_array_of_rank_five_enters_and_leaves_at_rank_four():
    def f(x, w):
        return jnp.tanh(x @ w)

    x, w = normal(0, 2, 2, 4, 4, 256), weights(1, 256, 256)
    assert jax_qnn.explain(f, x, w, tune="off").cycles <= jax_qnn.explain(f, x.reshape(64, 256), w, tune="off").cycles


@pytest.mark.slow
def test_a_graph_too_large_to_search_is_tuned_a_few_layers_at_a_time(npu):
    """At 13 x 13 x 1,000, a mean costs the least one axis after the other."""

    def f(x):
        for features in (*range(1400, 1040, -24), 256, 264, 1000):
            kernel = weights(features, features, x.shape[1], 1, 1)
            x = jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "VALID"))
        return x.mean((2, 3))

    x = normal(0, 1, 32, 13, 13)
    tuned, guessed = (jax_qnn.explain(f, x, tune=effort) for effort in ("quick", "off"))
    assert "mean by rows 1" in tuned.graph_details[0].spelling
    assert tuned.cycles < guessed.cycles


def test_a_saved_schedule_gives_the_same_graph_with_no_search(npu):
    args = normal(0, 96, 384), weights(1, 384, 256)
    [tuned] = jax_qnn.explain(dense, *args).graph_details
    seen = check_on_npu(npu, dense, *args, schedule=f" {tuned.spelling} ;\n")
    assert seen.cycles == tuned.cycles and seen.compiles <= 1


@pytest.mark.parametrize("schedule", ["dense 999", "heads 1", "dense", "dense 1x", ";"])
def test_a_schedule_that_does_not_fit_is_an_error(schedule):
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"option schedule: .* does not fit its graph, which has 'dense 0"
    ):
        jax_qnn.explain(dense, normal(0, 96, 384), weights(1, 384, 256), schedule=schedule)
