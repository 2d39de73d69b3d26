"""The search finds cheaper graphs, and remembers them."""

import jax
import jax.numpy as jnp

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
