"""Whole programs in bundles, run through the library."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, normal, on_cpu, weights

W = weights(1, 32, 32)
X = normal(0, 8, 32)


def layer(x):
    return jax.nn.relu(x @ W)


def counts(model):
    run = model.last_run
    return run.launches, run.host_runs, run.verifications


def test_a_loop_a_branch_and_sampling_give_the_plugins_very_bits(bundled, npu):
    def generate(params, x, key):
        x = lax.while_loop(lambda x: abs(x).max() > 1, lambda x: x @ params["w"] / 2, x)
        x = lax.cond(x.sum() > 0, jnp.sort, jnp.negative, x)
        return {"token": jax.random.categorical(key, x @ params["w"]), "x": x}

    args, key = ({"w": W}, 3 * X), jax.random.key(3)
    path = bundled(generate, *args, jax.random.key(0), frozen_argnums=0)
    assert [file.name for file in path.parent.iterdir()] == [path.name]
    model = jax_qnn.load(path)
    assert [[port.name for port in ports] for ports in (model.functions[0].inputs, model.functions[0].outputs)] == [
        ["x", "key"],
        ["output_token", "output_x"],
    ]
    with npu.watch() as seen:
        got = model(args[1], key)
    assert counts(model) == (seen.launches, 0, 0) and seen.launches > 2
    wanted = jax_qnn.jit(generate, 0, placement="all", tune="off")(*args, key)
    np.testing.assert_equal(got, [np.asarray(leaf) for leaf in jax.tree.leaves(wanted)])


@pytest.mark.parametrize(
    ("scale", "words"), [(1e6, "an input of this NPU graph"), (-1, "sqrt: its operand is outside")]
)
def test_a_guard_turns_to_the_host_or_fails(bundled, scale, words):
    def f(x):
        return jnp.sqrt(x) @ W

    x = abs(X) + 1
    model = jax_qnn.load(bundled(f, x))
    with pytest.warns(jax_qnn.QnnWarning, match=rf"test_bundles\.py:\d+ .*{words}.*on the host"):
        np.testing.assert_allclose(model(scale * x)[0], on_cpu(f, scale * x), rtol=1e-4, atol=1e-3)
    assert counts(model) == (0, 1, 0)
    assert_close(model(x)[0], on_cpu(f, x))
    assert counts(model) == (1, 0, 0)
    lean = jax_qnn.load(bundled(f, x, host_weights=False))
    with pytest.raises(ValueError, match=rf"host_weights=False.*test_bundles\.py:\d+ .*{words}"):
        lean(scale * x)
    assert_close(lean(x)[0], on_cpu(f, x))


def test_inputs_unlike_the_example_are_verified(bundled):
    model = jax_qnn.load(bundled(layer, X))
    for expected in ((1, 0, 1), (1, 0, 0)):
        assert_close(model(100 * X)[0], on_cpu(layer, 100 * X))
        assert counts(model) == expected
    with pytest.warns(jax_qnn.QnnWarning, match="off the host's"):
        assert_close(model(1e-8 * X)[0], on_cpu(layer, 1e-8 * X))
    assert counts(model) == (0, 1, 1)


def test_a_branch_that_the_example_skips_is_verified_in_the_app(bundled, npu):
    def f(x, flag):
        return lax.cond(flag, lambda x: jnp.tanh(x @ W.T * 3), lambda x: x, x)

    model = jax_qnn.load(bundled(f, X, False))
    with npu.fault("corrupt"), pytest.warns(jax_qnn.QnnWarning, match="off the host's"):
        assert_close(model(X, True)[0], on_cpu(f, X, True))
    assert_close(model(X, True)[0], on_cpu(f, X, True))
    assert counts(model) == (1, 0, 1)


@pytest.mark.parametrize(("scale", "gain"), [(1e-7, 1), (1e3, 1e3)])
def test_a_rescaled_graph_keeps_its_factors(bundled, scale, gain):
    def f(x):
        return layer(jax.nn.relu(x @ (gain * W)))

    with pytest.warns(jax_qnn.QnnWarning, match="rescaled"):
        model = jax_qnn.load(bundled(f, scale * X, host_weights=False))
    x = 0.9 * scale * X[::-1]
    assert_close(model(x)[0], on_cpu(f, x))
    assert counts(model) == (1, 0, 0)


def test_a_quantized_model(bundled):
    quantized = jax_qnn.quantize(layer, [X], "w8a8", progress=False)
    model = jax_qnn.load(bundled(quantized, X))
    for x in (X, 8 * X):  # which saturates the levels in JAX too, and so needs no verifying
        assert_close(model(x)[0], on_cpu(quantized, x), 0.02)
        assert counts(model) == (1, 0, 0)


def test_several_functions_shapes_and_chips(bundled, npu):
    functions = {"layer": [(layer, X), (layer, X[:2])], "order": (lambda x: x.argsort(), X[0])}
    path = bundled(functions, soc=["8 Gen 3", "SA8255"])
    model = jax_qnn.load(path)
    for x in (X[:2], X):
        assert_close(model(x, function="layer")[0], on_cpu(layer, x))
        assert model.last_run.device.startswith("the simulator of SA8255") and counts(model) == (1, 0, 0)
    np.testing.assert_array_equal(model(X[1])[0], X[1].argsort())
    with pytest.raises(ValueError, match=r"no function called layer for inputs .*\n  layer\(x: float32 \[8, 32\]\)"):
        model(X[:3], function="layer")
    other = jax_qnn.load(path, soc="8 Gen 3")
    assert_close(other(X)[0], on_cpu(layer, X))
    assert other.last_run.device.startswith("the simulator of SM8650")
    with pytest.raises(RuntimeError, match="none of its 2 chips will do: the binary is for another chip: SM8650"):
        jax_qnn.load(path, soc="8 Elite")(X)


def test_without_an_npu_the_caller_chooses(bundled, npu):
    path = bundled(layer, X)
    with npu.fault("fail load"):
        with pytest.raises(RuntimeError, match="QNN could not load the context binary"):
            jax_qnn.load(path)(X)
        with pytest.warns(jax_qnn.QnnWarning, match="layer runs on the host: .*could not load"):
            model = jax_qnn.load(path, npu="preferred")
            assert_close(model(X)[0], on_cpu(layer, X), 1e-5)
    assert (model.last_run.device, counts(model)) == ("the host", (0, 1, 0))
    with npu.watch() as seen:
        assert_close(jax_qnn.load(path, npu="off")(X)[0], on_cpu(layer, X), 1e-5)
    assert seen.loads == 0
    with pytest.raises(RuntimeError, match="lacks the weights for the host"):
        jax_qnn.load(bundled(layer, X, host_weights=False), npu="off")(X)


def test_weights_for_the_host_are_stored_once(bundled):
    table = normal(2, 4096, 32)

    def look_up(ids):
        return jnp.asarray(table)[ids]

    ids = np.arange(4, dtype=np.int32)
    path = bundled({"f": [(look_up, ids), (look_up, ids[:2])]}, placement="host", ranges={"ids": (0, 99)})
    assert path.stat().st_size < 1.1 * table.nbytes
    with pytest.raises(ValueError, match="input ids: element 1 is 100, outside the range of 0 to 99"):
        jax_qnn.load(path)(ids[:2] + 99)


def test_a_callback_is_refused_with_its_line(bundled, tmp_path):
    def f(x):
        return lax.fori_loop(0, 2, lambda _, x: jax.pure_callback(np.sort, x, x), x)

    with pytest.raises(ValueError, match=r"test_bundles\.py:\d+ .*calls back into Python"):
        bundled(f, X)
    assert not list(tmp_path.iterdir())


def test_an_example_of_ones_leaves_the_first_launch_to_be_verified(tmp_path):
    jax_qnn.export(layer, np.ones_like(X), path=tmp_path / "model.bundle", placement="all", tune="off")
    model = jax_qnn.load(tmp_path / "model.bundle")
    model(np.tanh(X))
    assert counts(model) == (1, 0, 1)
