"""State that the library keeps from call to call, in bundles and in context binaries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, normal, on_cpu, weights

W = weights(1, 16, 16)
ROWS = normal(0, 6, 1, 16)


def attend(x, position, keys):
    return jax.nn.softmax(jnp.where(jnp.arange(len(keys)) <= position, x @ keys.T / 4, -1e9)) @ keys


def by_dynamic_update(x, position, cache):
    cache = lax.dynamic_update_slice(cache, x @ W, (position, 0))
    return attend(x, position, cache), cache


def by_index_in_a_tree(x, position, cache):
    cache = {"keys": cache["keys"].at[position].set(x[0] @ W), "at": cache["at"].at[0, position].set(position + 1)}
    return cache, attend(x, position, cache["keys"])


def by_layer_in_a_stack(x, position, cache):
    for layer in range(2):
        cache = lax.dynamic_update_slice(cache, (x @ W)[None], (layer, position, 0))
        x = attend(x, position, cache[layer])
    return x, cache


def by_sliding(x, position, window):
    window = jnp.concatenate([window[1:], x @ W])
    return attend(x, position + 8, window), window


CACHE = normal(2, 8, 16)
STEPS = {
    by_dynamic_update: (CACHE, [1, 16]),
    by_index_in_a_tree: ({"keys": CACHE, "at": np.zeros((1, 8), np.int32)}, [1, 16]),
    by_layer_in_a_stack: (np.stack([CACHE, -CACHE]), [1, 1, 16]),
    by_sliding: (CACHE, [8, 16]),
}


@pytest.mark.parametrize("format", ["bundle", "context"])
@pytest.mark.parametrize("step", STEPS)
def test_steps_carry_their_state(tmp_path, step, format):
    example, rows = STEPS[step]
    options = {"format": format, "state_argnums": 2, "tune": "off", "placement": "all", "frozen_argnums": ()}
    (function,) = jax_qnn.export(step, ROWS[0], np.int32(3), example, path=tmp_path / "m", **options)["functions"]
    outputs = {port["name"]: port for port in function["outputs"]}
    assert outputs[function["state"][-1]["updates"][0]["output"]]["shape"] == rows
    model = jax_qnn.load(tmp_path / "m")
    assert [port.name for port in model.functions[0].inputs] == ["x", "position"]
    cache = jax.tree.map(np.zeros_like, example)
    for position, x in enumerate(ROWS):
        wanted, cache = sorted(on_cpu(step, x, np.int32(position), cache), key=lambda part: np.shape(part) != x.shape)
        assert_close(model(x, np.int32(position)), [wanted], 1e-2)
        assert model.last_run.launches >= 1 and not model.last_run.host_runs
    assert_close([model.state[port.name] for port in model.state.ports], jax.tree.leaves(cache), 1e-2)


def test_functions_share_a_state_and_a_context(tmp_path, npu):
    def prefill(rows, cache):
        return lax.dynamic_update_slice(jnp.zeros_like(cache), rows @ W, (0, 0))

    functions = {"prefill": (prefill, ROWS[:4, 0], CACHE), "decode": (by_dynamic_update, ROWS[0], np.int32(3), CACHE)}
    jax_qnn.export(functions, path=tmp_path / "m", state_argnums=-1, share_weights=False, tune="off", frozen_argnums=())
    with npu.watch() as seen:
        model = jax_qnn.load(tmp_path / "m")
        assert model(ROWS[:4, 0], function="prefill") == []
        (got,) = model(ROWS[4], np.int32(4), function="decode")
    assert (seen.loads, seen.launches) == (1, 2)
    assert_close(got, on_cpu(by_dynamic_update, ROWS[4], np.int32(4), on_cpu(prefill, ROWS[:4, 0], CACHE))[0], 1e-2)


def test_state_under_two_names_is_told_of_and_can_be_renamed(bundled):
    x = np.float32([1, 2])
    functions = {"add": (lambda total: total + 1, x), "double": (lambda count: 2 * count, x)}
    with pytest.warns(jax_qnn.QnnWarning, match="one calls it total and the other count"):
        bundled(functions, state_argnums=0, placement="host")
    model = jax_qnn.load(bundled(functions, state_argnums=0, placement="host", input_names={"double": ["total"]}))
    model(function="add"), model(function="double")
    assert model.state["total"].tolist() == [2, 2]


def test_a_failed_run_and_another_state_leave_a_state_alone(bundled):
    model = jax_qnn.load(bundled(by_dynamic_update, ROWS[0], np.int32(3), CACHE, state_argnums=2, host_weights=False))
    model.state["cache"] = CACHE
    with pytest.raises(ValueError, match="NaN"):
        model(ROWS[0] * np.nan, np.int32(0))
    other = model.new_state()
    model(ROWS[0], np.int32(99), state=other)  # which is clamped to the last row
    np.testing.assert_array_equal(model.state["cache"], CACHE)
    assert other["cache"].any(1).tolist() == [False] * 7 + [True]
    other.reset()
    assert not other["cache"].any()


def test_which_result_is_the_state(bundled):
    def swap(x, a, b):
        return b, a + x, a

    x = np.float32([1, 2])
    model = jax_qnn.load(bundled(swap, x, x, x, state_argnums={1: 0, 2: 1}, placement="host"))
    assert [model(x)[0].tolist() for _ in range(5)] == [[0, 0], [0, 0], [1, 2], [1, 2], [2, 4]]
    with pytest.warns(jax_qnn.QnnWarning, match=r"could update its argument 1, and result\[2\] was taken"):
        bundled(swap, x, x, x, state_argnums=1, placement="host")
    with pytest.raises(ValueError, match=r"argument 0 of main is state, .* no result has its structure"):
        bundled(lambda x: x.sum(), x, state_argnums=0)
    with pytest.raises(ValueError, match="a is in frozen_argnums, and so cannot be state"):
        bundled(swap, x, x, x, state_argnums={1: 1}, frozen_argnums=1)
