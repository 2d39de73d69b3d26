"""What JAX can ask of a compiled function."""

import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import jax_qnn
from jax_qnn import _native


def layer(x, w):
    return jnp.tanh(x @ w)


@pytest.fixture
def arguments(qnn):
    return jax.device_put((np.ones((4, 8), np.float32), np.full((8, 8), 0.125, np.float32)), qnn)


def test_the_plugin_exports_only_its_entry_point():
    listing = subprocess.check_output([shutil.which("nm"), "-D", "--defined-only", _native.PLUGIN_PATH], text=True)
    assert [line.split()[-1] for line in listing.splitlines()] == ["GetPjrtApi"]


def test_the_device_names_its_chip_and_is_not_the_default(qnn):
    assert repr(jax.devices("qnn")) == "[QnnDevice(id=0)]"
    assert "SA8255" in qnn.device_kind
    assert "simulated" in qnn.device_kind
    assert jax.default_backend() == "cpu"


def test_a_compiled_function_describes_itself(arguments):
    compiled = jax.jit(layer, donate_argnums=0).lower(*arguments).compile()
    assert "tanh" in compiled.as_text()
    assert compiled.cost_analysis()["flops"] == 2 * 4 * 8 * 8 + 4 * 8
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.alias_size_in_bytes) == (384, 128, 128)


def test_a_serialized_executable_runs_with_its_options(qnn, npu, arguments):
    compiled = jax_qnn.jit(jnp.matmul, placement="all").lower(*arguments).compile()
    loaded = serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled), backend=qnn.client)
    with npu.watch() as seen:
        np.testing.assert_array_equal(loaded(*arguments), np.ones((4, 8)))
    assert seen.launches == 1


def test_a_damaged_executable_is_refused(qnn, arguments):
    good = qnn.client.serialize_executable(jax.jit(layer).lower(*arguments).compile().runtime_executable())
    for bad in (good[:-9], good[:-9] + bytes(9), good.replace(b"JAXQNNEX", b"ELSEWHER")):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"damaged|not an executable"):
            qnn.client.deserialize_executable(bad, [qnn])


def test_an_exported_function_round_trips(qnn, arguments):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), np.float32)
    weights = jax.ShapeDtypeStruct((8, 8), np.float32)
    exported = jax.export.export(jax.jit(layer), platforms=["qnn", "cpu"])(rows, weights)
    restored = jax.export.deserialize(exported.serialize(vjp_order=1))
    y = restored.call(*arguments)
    assert y.devices() == {qnn}
    np.testing.assert_allclose(y, np.full((4, 8), np.tanh(1)), rtol=1e-6)
    gradient = jax.grad(lambda x: restored.call(x, arguments[1]).sum())(arguments[0])
    np.testing.assert_allclose(gradient, 1 - np.tanh(1) ** 2, rtol=1e-5)


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cpu"]])
def test_a_function_that_was_exported_for_the_cpu_runs(qnn, npu, arguments, platforms):
    def f(x, w):
        return jax.lax.platform_dependent(x, cpu=lambda x: x @ w, default=lambda x: -x)

    exported = jax.export.export(jax.jit(f), platforms=platforms)(*arguments)
    with npu.watch() as seen:
        np.testing.assert_array_equal(jax_qnn.jit(exported.call, placement="all")(*arguments), np.ones((4, 8)))
    assert seen.launches == 1
    with pytest.raises(ValueError, match="exported for platforms"):
        jax.export.export(jax.jit(f), platforms=["tpu"])(*arguments).call(*arguments)


def test_options_of_xla_are_let_through_and_unknown_ones_refused(arguments):
    options = {"xla_cpu_enable_fast_math": False, "exec_time_optimization_effort": 0.0}
    np.testing.assert_allclose(jax.jit(layer, compiler_options=options)(*arguments), np.tanh(1), rtol=1e-6)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"No such compile option: 'placement'.* begin with qnn_"):
        jax.jit(layer, compiler_options={"placement": "all"})(*arguments)


def test_the_persistent_cache_serves_a_second_process(run_python, tmp_path):
    code = """
        import jax, numpy as np
        jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
        for platform in ("qnn", "cpu"):
            print(jax.jit(lambda x: x * 3)(jax.device_put(np.int32(2), jax.devices(platform)[0])))
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": tmp_path / "cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    assert run_python(code, **cache).stdout.split() == ["6", "6"]
    assert run_python(code, **cache).stdout.split() == ["hit", "6", "hit", "6"]
