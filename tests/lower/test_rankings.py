"""An argmax or a top-k between two products stays in their graph, with whatever it indexes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jax_qnn
from support.on_npu import ON_HTP, assert_close, call, check_on_npu, normal, on_cpu, weights

TOKENS, EXPERTS = 24, 8
ROWS = np.arange(TOKENS)[:, None]
TABLE = normal(2, EXPERTS, 32)


def scores(rows=TOKENS, length=EXPERTS):
    """Apart by more than rounding, or else tied."""
    return np.random.default_rng(0).integers(-3, 4, (rows, length)).astype(np.float32) / 2


def between_products(choose):
    def f(x):
        y = choose(x @ np.eye(x.shape[-1], dtype=x.dtype))
        return y @ weights(1, y.shape[-1], 16)

    return f


def gates(spread, k=2):
    return lambda x: spread(x, *lax.top_k(x, k))


RANKINGS = {
    "one-hot of an argmax": lambda x: nn.one_hot(x.argmax(-1), EXPERTS),
    "rows at an argmin": lambda x: jnp.asarray(TABLE)[x.argmin(-1)],
    "take": lambda x: jnp.take(TABLE, x.argmax(-1), axis=0),
    "take columns": lambda x: jnp.take(TABLE.T, x.argmax(-1), axis=1),
    "rows of the data": lambda x: x[x.argmax(0)],
    "one row": lambda x: x[x[:, 0].argmax()],
    "the position itself": lambda x: x.argmax(-1, keepdims=True) + x,
    "one-hot gates": gates(lambda x, p, i: (nn.one_hot(i, EXPERTS) * nn.softmax(p)[..., None]).sum(1)),
    "scattered gates": gates(lambda x, p, i: jnp.zeros_like(x).at[ROWS, i].set(nn.softmax(p))),
    "added gates": gates(lambda x, p, i: x.at[ROWS, i].add(p), 3),
    "put_along_axis": gates(lambda x, p, i: jnp.put_along_axis(-x, i, p, 1, inplace=False)),
    "vmapped gates": jax.vmap(gates(lambda x, p, i: jnp.zeros_like(x).at[i].set(p))),
    "take_along_axis": gates(lambda x, p, i: jnp.take_along_axis(x + TABLE[:, 0], i, 1), 4),
    "indexed by rows": gates(lambda x, p, i: (x + TABLE[:, 0])[ROWS, i]),
    "a threshold": gates(lambda x, p, i: jnp.where(x >= p[:, -1:], x, 0)),
    "any": gates(lambda x, p, i: jnp.where((i == 3).any(-1, keepdims=True), x, -x)),
    "the runner-up": gates(lambda x, p, i: jnp.asarray(TABLE)[i[:, 1]]),
    "all of them": gates(lambda x, p, i: i.astype(x.dtype), EXPERTS),
    "a gradient": jax.grad(lambda x: (lax.top_k(x, 2)[0] * np.float32([1, 3])).sum()),
}


@pytest.mark.parametrize("name", RANKINGS)
def test_a_ranking_is_part_of_the_graph(npu, name):
    check_on_npu(npu, between_products(RANKINGS[name]), scores(), placement="strict")


def test_every_position_of_the_longest_row_is_exact(npu):
    order = np.random.default_rng(0).permutation(2048)

    def f(x):
        positions = (x @ np.eye(2, dtype=np.float32)).argmax(0)
        return positions, nn.one_hot(positions, 2048) @ weights(1, 2048, 4)

    for first in 0, 1023, 2045, *order[:3]:
        x = np.zeros((2048, 2), np.float32)
        x[first, 0] = x[-1, 1] = 1
        check_on_npu(npu, f, x, placement="all")


def test_the_lowest_numbers_are_ranked_once_each(npu):
    x = np.float32([[-65504, 1, -65504, -65504]])
    check_on_npu(npu, between_products(gates(lambda x, p, i: i.astype(x.dtype), 4)), x, placement="strict")


def test_positions_that_float16_cannot_hold_are_the_hosts_to_compute_with(npu):
    f = between_products(lambda x: x.argmax(-1, keepdims=True) + x[:, :4])
    check_on_npu(npu, f, scores(2, 2049), placement="all", launches=2)


def test_a_top_k_of_many_stays_in_the_graph(npu):
    """QNN's op takes equal entries in any order, so these have none."""
    distinct = np.float32(np.arange(32).reshape(2, 16) * 7 % 16 - 8)
    check_on_npu(npu, between_products(gates(lambda x, p, i: p + i, 9)), distinct, placement="all")


def experts(x, layers=3, width=128, precision=None):
    for layer in range(layers):
        router = jnp.dot(x, weights(layer, width, EXPERTS), precision=precision)
        shares, chosen = lax.top_k(nn.softmax(router), 2)
        shares /= shares.sum(-1, keepdims=True)
        gate = (nn.one_hot(chosen, EXPERTS) * shares[..., None]).sum(-2)
        hidden = nn.silu(jnp.einsum("td,edf->tef", x, normal(layer + 10, EXPERTS, width, 64) / width**0.5))
        x += jnp.einsum("tef,efd->td", hidden * gate[..., None], normal(layer + 20, EXPERTS, 64, width) / 8)
    return x


def test_a_mixture_of_experts_is_one_graph_though_rounding_flips_a_route(npu):
    x, f = normal(0, 512, 128), jax_qnn.jit(experts, tune="off")
    _, _, warned = call(npu, f, x)
    got, seen, warned_later = call(npu, f, x)
    assert (seen.launches, warned, warned_later) == (1, [], [])
    want = on_cpu(experts, x)
    rerouted = np.abs(got - want).max(-1) > 0.01 * np.abs(want).max()
    assert rerouted.any() == ON_HTP and rerouted.mean() < 0.02


def test_a_router_in_float32_routes_as_the_cpu_does(npu):
    x = normal(0, 512, 128)
    check_on_npu(npu, lambda x: experts(x, layers=1, precision="highest"), x)


def test_a_nan_is_ranked_by_the_host(npu):
    f, x = between_products(RANKINGS["rows at an argmin"]), scores()
    x[3, 5] = np.nan
    got, _, warned = call(npu, jax_qnn.jit(f, placement="all", tune="off"), x)
    assert len(warned) == 1
    assert_close(got, on_cpu(f, x))
