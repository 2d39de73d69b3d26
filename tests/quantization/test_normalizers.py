"""No rounding lands inside what the compiler raises to a softmax or a norm, and layers keep their released names."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec

from jax_qnn import _native, quantize
from quantization.normalizers import BIAS, CAUSAL, MIDDLES, RAISED, SHAPE, model, names
from support.on_npu import normal, weights
from support.passes import run_passes
from support.quantized import NPU_ERROR, assert_only_integers, error, run_on_npu, samples

DATA = samples(*SHAPE)
X = DATA[0]
RELEASED = json.loads(Path(__file__).with_name("normalizers_v1.json").read_text())  # by 0.2.0, from normalizers.py


def after_dense(name):
    return lambda x: MIDDLES[name](x @ weights(3, 8, 8))


def roundings(g, *args):
    return str(jax.make_jaxpr(g)(*args)).count(" round[")


@pytest.mark.parametrize("name", MIDDLES)
def test_layers_and_tensors_keep_their_names(name):
    assert names(quantize(model(MIDDLES[name]), [X])) == RELEASED[name]


@pytest.mark.parametrize("name", RAISED)
def test_the_quantized_function_still_has_its_pattern(name):
    f = after_dense(name)
    g = quantize(f, DATA)
    assert run_passes(g, X, passes=("simplify", "raise_ops")).ops[RAISED[name][1]] == 1
    assert error(g(X), f(X)) < 0.02


@pytest.mark.parametrize("name", ["layer norm after a mean", "layer norm multiplied out", "softmax after a mean"])
def test_a_pattern_of_several_layers_is_one_integer_kernel(npu, name):
    g = quantize(lambda x: after_dense(name)(x) @ weights(4, 8, 8), DATA)
    seen = run_on_npu(npu, g, X, limit=NPU_ERROR[16])
    assert_only_integers(seen)
    assert {"LayerNorm", "Softmax"} & set(seen.ops)


def test_a_layer_that_feeds_a_pattern_is_still_rounded():
    def scaled_and_masked(x):
        return jax.nn.softmax(jnp.where(CAUSAL, (x @ weights(3, 8, 8) + BIAS) / 4, -1e9))

    assert roundings(quantize(scaled_and_masked, DATA), X) == 3  # the input, the dense layer and the softmax
    assert roundings(quantize(after_dense("layer norm with a computed gain"), DATA), X) == 4  # the gain too


@pytest.fixture(scope="module")
def pooled_norm():
    """A function that gives a new quantized one, which has not yet asked the compiler, and its count of roundings."""
    f = after_dense("layer norm after a mean")
    g = quantize(f, DATA)
    return lambda: quantize(f, g.calibration), roundings(g, X)


def test_the_compiler_is_asked_while_jax_traces(pooled_norm):
    fresh, expected = pooled_norm
    assert roundings(jax.jit(jax.vmap(fresh())), X[None]) == expected
    with jax.enable_x64(), jax.disable_jit():
        assert roundings(fresh(), X) == expected


def test_the_compiler_is_asked_under_a_mesh(pooled_norm):
    fresh, expected = pooled_norm
    with jax.set_mesh(jax.make_mesh((1,), ("batch",), (AxisType.Explicit,), devices=jax.devices("cpu")[:1])):
        x = jax.device_put(X, PartitionSpec("batch"))
        assert roundings(fresh(), x) == expected
        assert roundings(jax.shard_map(fresh(), out_specs=PartitionSpec("batch"), check_vma=False), x) == expected


def test_callbacks_loops_and_random_keys_beside_a_pattern_do_no_harm(pooled_norm):
    def f(x):
        y = after_dense("layer norm after a mean")(x)
        count = jax.lax.fori_loop(0, 3, lambda _, n: n + 1, jax.pure_callback(np.argmax, jnp.int32(0), x))
        return y, jax.random.bits(jax.random.fold_in(jax.random.key(0), count).reshape(1)[0])

    assert roundings(quantize(f, DATA), X) == pooled_norm[1]


def test_it_needs_no_qnn_library(pooled_norm, tmp_path):
    script = "from quantization.test_normalizers import *; f = after_dense('layer norm after a mean')\n"
    script += "print(roundings(quantize(f, DATA), X))"
    environment = os.environ | {"JAX_QNN_LIBRARY_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120)
    assert (done.stdout.strip(), done.stderr) == (str(pooled_norm[1]), "")


def test_damaged_bytecode_is_an_error():
    with pytest.raises(RuntimeError, match="bytecode"):
        _native.find_normalizers(normal(0, 16).tobytes())
