"""Bad input gets a clear error, and leaves the process usable."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn

ONES = np.ones(3, np.float32)


@pytest.fixture(autouse=True)
def device_still_works(qnn):
    yield
    assert jax_qnn.jit(lambda x: x.sum())(ONES) == 3


def test_an_unknown_custom_call_is_named_with_its_line():
    line = inspect.currentframe().f_lineno + 1
    f = jax_qnn.jit(lambda x: jax.ffi.ffi_call("my_kernel", x)(x))
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"test_bad_input\.py:{line}\b.*my_kernel"):
        f(ONES).block_until_ready()


def test_an_unknown_option_lists_the_valid_ones(qnn, monkeypatch):
    x = jax.device_put(ONES, qnn)
    with pytest.raises(ValueError, match=r"'placment'.*backend, soc, placement"):
        jax_qnn.jit(jnp.sin, placment="all")
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"'placment'.*backend, soc, placement"):
        jax.jit(jnp.sin, compiler_options={"qnn_placment": "all"})(x)
    with monkeypatch.context() as environment:
        environment.setenv("JAX_QNN_PLACMENT", "all")
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"JAX_QNN_PLACMENT.*JAX_QNN_PLACEMENT"):
            jax.jit(lambda x: x + 1)(x)


@pytest.mark.parametrize(
    ("option", "value", "listed"),
    [("soc", "SM8651", "SM8650"), ("verify", True, "first, always, off"), ("vtcm_mb", -1, "from 1 to 8")],
)
def test_an_unknown_value_lists_the_valid_ones(qnn, option, value, listed):
    with pytest.raises(ValueError, match=listed):
        jax_qnn.jit(jnp.sin, **{option: value})
    with pytest.raises(jax.errors.JaxRuntimeError, match=listed):
        jax.jit(jnp.sin, compiler_options={f"qnn_{option}": value})(jax.device_put(ONES, qnn))


def test_a_failure_on_the_worker_poisons_what_depends_on_it(qnn):
    too_large = jax_qnn.jit(lambda x: jnp.broadcast_to(x[0], (1 << 27, 1 << 27)))(ONES)
    dependent = jax_qnn.jit(lambda x: x[0, 0] + 1)(too_large)
    for array in (too_large, dependent):
        with pytest.raises(jax.errors.JaxRuntimeError, match="out of memory"):
            array.block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="out of memory"):
        np.asarray(dependent)


def test_without_libraries_only_the_qnn_device_fails(run_python, tmp_path):
    code = """
        import jax, jax_qnn
        print(jax.numpy.ones(2).sum(), jax_qnn.is_qnn_sdk_available())
        try:
            jax.devices("qnn")
        except RuntimeError as error:
            print(error)
    """
    result = run_python(code, JAX_QNN_LIBRARY_DIR=tmp_path)
    assert result.stdout.startswith("2.0 False\n")
    assert str(tmp_path) in result.stdout
    assert "onnxruntime-qnn" in result.stdout
    assert result.stderr == ""


def test_host_placement_needs_no_libraries(run_python, tmp_path):
    code = "import jax; x = jax.numpy.ones((2, 2)); print((x @ x).sum(), x.device.platform)"
    result = run_python(code, JAX_QNN_LIBRARY_DIR=tmp_path, JAX_QNN_PLACEMENT="host", JAX_PLATFORMS="qnn,cpu")
    assert (result.stdout, result.stderr) == ("8.0 qnn\n", "")
    code = "import jax_qnn; y = jax_qnn.jit(lambda x: x * 2, placement='host')(4.0); print(y, y.device.platform)"
    result = run_python(code, JAX_QNN_LIBRARY_DIR=tmp_path)
    assert (result.stdout, result.stderr) == ("8.0 qnn\n", "")
