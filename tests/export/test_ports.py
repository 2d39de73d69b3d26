"""The types, shapes and names of an export's ports, and which arguments become ports at all."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import normal, weights

W = weights(1, 64, 64)


@pytest.fixture
def exported(tmp_path):
    def exported(f, *args, **options):
        return jax_qnn.export(f, *args, path=tmp_path / "model.bin", tune="off", **options)["functions"][0]

    return exported


def tensors(ports):
    return [(port["tensor"]["dtype"], port["tensor"]["shape"], port["tensor"]["encoding"]) for port in ports]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "uint32"])
def test_exact_ports_keep_integer_types(exported, dtype):
    low, high = max(np.iinfo(dtype).min, -30000), min(np.iinfo(dtype).max, 30000)
    x = np.random.default_rng(0).integers(low, high, (8, 64), dtype, endpoint=True)
    function = exported(lambda x: ((x / high) @ W, x[:2]), x, ports="exact")
    assert tensors(function["inputs"]) == [(dtype, [8, 64], None)]
    assert tensors(function["outputs"]) == [("float32", [8, 64], None), (dtype, [2, 64], None)]
    assert function["verified_error"] < 5e-3


def test_exact_ports_keep_floats_and_shapes(exported):
    x = normal(0, 1, 2, 2, 4, 64).astype(np.float16)
    function = exported(lambda x: x @ W.astype(np.float16), x, ports="exact")
    assert tensors(function["inputs"]) == tensors(function["outputs"]) == [("float16", [1, 2, 2, 4, 64], None)]
    assert function["verified_error"] < 5e-3
    with pytest.raises(ValueError, match="x is bfloat16, which no port of the NPU can be"):
        exported(lambda x: x @ W, x.astype(jnp.bfloat16), ports="exact")


@pytest.mark.parametrize("soc", ["SA8255", "QCM6490"])
def test_exact_ports_of_a_quantized_model_are_floats(exported, soc):
    x = normal(0, 2, 4, 64)
    model = jax_qnn.quantize(lambda x: jax.nn.relu(x @ W), [x], "w8a8", soc=soc, progress=False)
    function = exported(model, x, ports="exact", soc=soc)
    assert tensors(function["inputs"]) == tensors(function["outputs"]) == [("float32", [2, 4, 64], None)]
    assert function["verified_error"] < 0.02


def test_16_bits_take_their_whole_range(exported):
    function = exported(lambda pcm: jnp.sin(pcm / 900) @ W, np.arange(128, dtype=np.int16).reshape(2, 64))
    assert function["inputs"][0]["range"] == [-32768, 32767]


def test_names(exported):
    def f(params, x, y):
        return {"sum": x @ params["w"] + y, "y": 2 * y}

    args = {"w": W}, normal(0, 2, 64), normal(1, 2, 64)
    function = exported(f, *args, frozen_argnums=0, input_names=["past.0.key", "b"], output_names={"output_y": "twice"})
    assert [(port["name"], port["argument"]) for port in function["inputs"]] == [("past.0.key", "x"), ("b", "y")]
    assert [port["name"] for port in function["outputs"]] == ["output_sum", "twice"]
    for names, words in [
        ({"input_names": ["a"]}, "input_names has 1 names, for these 2: x, y"),
        ({"input_names": {"z": "a"}}, "renames z, which is none of: x, y"),
        ({"output_names": ["x", "b"]}, "the name x, which another port has"),
        ({"output_names": ["../a", "b"]}, "starts with an ASCII letter"),
    ]:
        with pytest.raises(ValueError, match=words):
            exported(f, *args, frozen_argnums=0, **names)


def test_a_cache_leaves_in_the_type_in_which_it_enters(exported):
    def step(x, position, cache):
        cache = lax.dynamic_update_slice(cache, x @ W, (position, 0))
        return jax.nn.softmax(x @ cache.T / 8) @ cache, cache

    function = exported(step, normal(0, 1, 64), np.int32(7), normal(1, 32, 64))
    assert function["inputs"][-1]["tensor"]["dtype"] == function["outputs"][-1]["tensor"]["dtype"] == "float16"


@pytest.mark.parametrize(("shape", "window"), [((1, 32), (1, 1)), ((2, 32), (2, 4)), ((4, 8, 3), (1, 2, 3))])
def test_integer_state_is_updated(check_export, shape, window):
    def step(x, at, rows, positions):
        return x @ W, lax.dynamic_update_slice(positions, rows, (at // 2, at, 0)[: len(shape)])

    rows = np.arange(np.prod(window), dtype=np.int32).reshape(window) + 5000
    positions = -np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    calls = [(normal(0, 2, 64), np.int32(at), rows, positions) for at in (3, 0, 6)]
    check_export(step, *calls, tolerance=1e-3, ranges={"at": (0, 6)})


def test_shapes_stand_in_for_inputs(exported):
    x = jax.ShapeDtypeStruct((2, 64), np.float32)
    with pytest.warns(jax_qnn.QnnWarning, match="is not verified"):
        function = exported(lambda params, x: x @ params["w"], {"w": W}, x)
    assert (function["frozen"], function["verified_error"]) == (["params['w']"], None)
    with pytest.raises(ValueError, match="x is in frozen_argnums, and so needs values"):
        exported(lambda x, y: y @ x.T, x, normal(0, 2, 64), frozen_argnums=0, verify="off")
    with pytest.raises(ValueError, match=r"symbolic shape \(n, 64\), and the NPU needs fixed sizes"):
        exported(lambda x: x @ W, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 64"), np.float32))


def test_a_close_guess_of_weights_is_told(exported, recwarn):
    exported(lambda params, x: x @ params["w"], {"w": W}, normal(0, 2, 64))
    exported(lambda a, b: a @ b, normal(0, 2, 64), W, frozen_argnums=1)
    assert not [warning for warning in recwarn if warning.category is jax_qnn.QnnWarning]
    with pytest.warns(jax_qnn.QnnWarning, match="took b for weights"):
        exported(lambda a, b: a @ b, normal(0, 2, 64), W)
