"""A release of JAX that breaks one of our patches costs that patch's feature, one warning, and nothing else."""

import textwrap
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from jax_qnn import _internals
from jax_qnn._cli import main
from jax_qnn._internals import late_start
from jax_qnn._internals.patch import Patch, Refusal
from support import readme

PATCHES = {patch.name: patch for patch in _internals.PATCHES if patch.is_needed}


def import_without(module, attribute):
    """JAX itself goes on using it, as if under a new name, so it is gone only while we look for it."""
    return textwrap.dedent(f"""
        import jax, jax.extend.core.primitives, jax.interpreters.mlir
        import jax._src.{module} as owner
        kept = vars(owner).pop("{attribute}")
        import jax_qnn
        owner.{attribute} = kept
    """)


IMPORT_WITHOUT_JIT_INFO = """
import functools, jax
jit = jax.jit

@functools.wraps(jit)
def opaque_jit(f):
    jitted = jit(f)
    del jitted._jit_info
    return jitted

jax.jit = opaque_jit
import jax_qnn
jax.jit = jit
"""

# For each patch, code that imports the package without what that patch needs.
BROKEN_IMPORTS = {
    "callbacks": import_without("callback", "emit_python_callback"),
    "cpu_lapack": import_without("lib", "lapack"),
    "cpu_rules": import_without("interpreters.mlir", "_platform_specific_lowerings"),
    "dlpack": import_without("array", "ArrayImpl"),
    "donation": import_without("interpreters.mlir", "_platforms_with_donation"),
    "fork_guard": import_without("compiler", "compile_or_get_cached"),
    "jitted": IMPORT_WITHOUT_JIT_INFO,
    "late_start": import_without("xla_bridge", "_backend_errors"),
    "nested_options": import_without("interpreters.partial_eval", "custom_staging_rules"),
    "persistent_cache": import_without("compilation_cache", "is_cache_used"),
    "shared_memory": import_without("interpreters.pxla", "batched_device_put"),
    "unused_arguments": import_without("interpreters.pxla", "_dce_jaxpr"),
}

# It reaches every wrapper that the CPU backend can.
ON_THE_CPU = """
import jax, jax.numpy as jnp, numpy as np
inner = jax.jit(lambda x: jnp.linalg.eigh(x)[0])
outer = jax.jit(lambda x: jax.pure_callback(np.negative, x[0], inner(x)))
result = outer(jax.device_put(np.diag(np.float32([1, 2]))))
assert result.devices() == set(jax.devices("cpu"))
assert np.from_dlpack(result).tolist() == [-1, -2] and result.__dlpack_device__() == (1, 0)
"""


def test_every_patch_that_this_jax_needs_is_active():
    assert {patch.name: patch.failure for patch in _internals.PATCHES} == dict.fromkeys(BROKEN_IMPORTS)


@pytest.mark.parametrize("name", PATCHES)
def test_what_a_patch_needs_is_gone(name, run_python, npu):
    with npu.watch() as seen:
        result = run_python(BROKEN_IMPORTS[name] + readme.PROGRAM + ON_THE_CPU, PYTHONWARNINGS="always")
    readme.check_output(result.stdout)
    assert seen.launches == 1
    assert result.stderr.count("Warning: ") == 1
    assert f"since its patch {name} failed (AttributeError" in result.stderr


def test_the_private_modules_are_gone(run_python, npu):
    code = """
        import sys, jax, jax.extend.backend, jax.extend.core.primitives, jax.interpreters.mlir
        names = ["array", "callback", "compilation_cache", "compiler", "interpreters.mlir", "interpreters.pxla"]
        kept = {f"jax._src.{name}": sys.modules[f"jax._src.{name}"] for name in names}
        sys.modules.update(dict.fromkeys(kept))
        import jax_qnn
        sys.modules.update(kept)
    """
    with npu.watch() as seen:
        result = run_python(textwrap.dedent(code) + readme.PROGRAM + ON_THE_CPU)
    readme.check_output(result.stdout)
    assert seen.launches == 1
    assert "since its patch donation failed (ModuleNotFoundError" in result.stderr


def test_without_a_way_to_register_there_is_no_device_and_the_cpu_works(run_python):
    code = "try: jax.devices('qnn')\nexcept RuntimeError as error: print(error)"
    result = run_python(import_without("xla_bridge", "register_plugin") + ON_THE_CPU + code)
    assert "cannot load the plugin of jax_qnn" in result.stdout and "register_plugin" in result.stdout
    assert result.stderr == ""


def raise_at_once(function, *args, **kwargs):
    raise AttributeError("it has moved")


def raise_afterwards(function, *args, **kwargs):
    function(*args, **kwargs)
    raise AttributeError("it has moved")


@pytest.mark.parametrize("wrapper", [raise_at_once, raise_afterwards])
@pytest.mark.parametrize("name", [name for name, patch in PATCHES.items() if patch.wrappers])
def test_a_wrapper_raises(name, wrapper, monkeypatch, capsys, npu):
    patch = PATCHES[name]
    monkeypatch.setattr(patch, "wrappers", dict.fromkeys(patch.wrappers, wrapper))
    monkeypatch.setattr(patch, "failure", None)
    with warnings.catch_warnings(record=True) as heard, npu.watch() as seen:
        warnings.simplefilter("always")
        exec(readme.PROGRAM, {})
        exec(ON_THE_CPU, {})
        assert jax_qnn.jit(jax.jit(jnp.negative))(1) == -1
        late_start._start_if_possible()
    readme.check_output(capsys.readouterr().out)
    assert seen.launches == 1
    [warning] = heard
    assert warning.category is jax_qnn.QnnWarning
    assert f"since its patch {name} failed (AttributeError: it has moved)" in str(warning.message)


def test_a_kernel_of_jaxlib_that_refuses_its_call_gives_way_to_ours(run_python):
    code = """
        import ctypes, jax, jax_qnn, numpy as np
        calls = []
        refuse = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda frame: calls.append(frame) or frame)
        jax_qnn._native.extension().set_jaxlib_kernel(b"lapack_ssyevd_ffi", refuse)
        print(jax_qnn.jit(jax.numpy.linalg.eigvalsh)(np.float32([[[2, 1], [1, 2]]] * 2)).tolist(), len(calls))
    """
    result = run_python(code, PYTHONWARNINGS="always")
    assert result.stdout == "[[1.0, 3.0], [1.0, 3.0]] 2\n"
    assert result.stderr.count("QnnWarning: a LAPACK kernel of this jaxlib failed") == 1


def test_doctor_lists_the_patches(monkeypatch, capsys):
    monkeypatch.setattr(PATCHES["dlpack"], "failure", "AttributeError: it has moved")
    assert main(["doctor"]) == 0
    text = capsys.readouterr().out
    assert "absent  JAX patch    dlpack failed" in text and "it has moved" in text
    for patch in _internals.PATCHES:
        assert (f"{patch.name} is active" in text) == (patch.is_needed and patch.name != "dlpack")


def test_a_deleted_function_gives_back_its_frozen_weights(run_python):
    code = """
        import gc, jax, jax_qnn, numpy as np
        device, w = jax.devices("qnn")[0], np.ones((512, 512), np.float32)
        f = jax_qnn.jit(lambda x, w: x @ w, frozen_argnums=1, placement="host")
        f(w, w).block_until_ready()
        print(len(device.client.live_executables()))
        del f
        gc.collect()
        print(len(device.client.live_executables()))
    """
    assert run_python(code).stdout.split() == ["1", "0"]


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
def test_misusing_a_patched_feature_is_an_error_and_no_warning(qnn):
    x = jax.device_put(np.ones(3), qnn)
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(12345, 0))
    x.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        x.__dlpack__()
    jax_qnn.sync()
    assert PATCHES["dlpack"].failure is None


class TestGuard:
    @pytest.fixture
    def patch(self):
        return Patch("example", "an example", lambda: None)

    @pytest.fixture
    def calls(self):
        return []

    @pytest.fixture
    def function(self, calls):
        def runtime_of(backend):
            calls.append(backend)
            return backend.runtime

        return runtime_of

    def test_the_callers_error_is_raised_from_one_call(self, patch, function, calls):
        with pytest.raises(AttributeError, match="'int' object"):
            patch.guard(function, lambda function, backend: function(backend))(1)
        assert (calls, patch.failure) == ([1], None)

    def test_the_callers_error_is_raised_through_changed_arguments(self, patch, function):
        with pytest.raises(AttributeError, match="'str' object"):
            patch.guard(function, lambda function, backend: function(str(backend)))(1)
        assert patch.failure is None

    def test_changed_arguments_that_no_longer_do_are_taken_back(self, patch, function):
        with pytest.warns(jax_qnn.QnnWarning, match="without an example.*no attribute 'runtime'"):
            guarded = patch.guard(function, lambda function, _: function(types.SimpleNamespace()))
            assert guarded(types.SimpleNamespace(runtime=7)) == 7

    @pytest.mark.parametrize("wrapper", [raise_at_once, raise_afterwards, lambda function, older, signature: None])
    def test_a_broken_wrapper_leaves_one_call(self, patch, function, calls, wrapper):
        with pytest.warns(jax_qnn.QnnWarning):
            assert patch.guard(function, wrapper)(types.SimpleNamespace(runtime=7)) == 7
        assert len(calls) == 1

    def test_a_feature_that_jax_alone_refuses_warns_beside_the_error(self, patch):
        with pytest.warns(jax_qnn.QnnWarning, match="it has moved"), pytest.raises(ValueError, match="invalid literal"):
            patch.guard(int, raise_at_once)("qnn")

    def test_a_refusal_reaches_the_caller(self, patch, function, calls):
        def refuse(function, backend):
            raise Refusal(RuntimeError("not here"))

        with pytest.raises(RuntimeError, match="not here"):
            patch.guard(function, refuse)(1)
        assert (calls, patch.failure) == ([], None)

    @pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
    def test_a_filter_that_makes_the_warning_an_error_fails_no_call(self, patch):
        assert patch.guard(abs, raise_at_once)(-1) == 1
        with pytest.raises(jax_qnn.QnnWarning):
            jax_qnn.sync()
