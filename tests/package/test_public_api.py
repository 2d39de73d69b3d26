"""Pins what users depend on. A change here breaks them."""

import dataclasses
import inspect
import re
from pathlib import Path

import jax_qnn
from jax_qnn import _native

SIGNATURES = {
    "compare": "(f, /, *args, **options)",
    "explain": "(f, /, *args, **options)",
    "export": (
        "(f, /, *args, path, format=None, ranges=None, share_weights=True, ports=None, state_argnums=None, "
        "input_names=None, output_names=None, host_weights=True, **options)"
    ),
    "get_backend_name": "()",
    "get_cmake_dir": "()",
    "get_qnn_sdk_root": "()",
    "get_target_device_info": "()",
    "is_native_available": "()",
    "is_qnn_sdk_available": "()",
    "jit": "(f=None, /, frozen_argnums=None, **options)",
    "load": "(path, /, **options)",
    "profile": "(f, /, *args, **options)",
    "quantize": (
        "(f, /, calibration=None, scheme='w8a16', *, method='mse', percentile=99.99, overrides=None, max_error=None, "
        "soc=None, progress=None, frozen_argnums=None, cache_bits=None)"
    ),
    "set_qnn_sdk_root": "(path)",
    "sync": "()",
}
CLASSES = ["Calibration", "ChipComparison", "Finding", "Graph", "Layer", "Model", "QnnWarning", "Quantized", "Report"]
OPTIONS = ["backend", "soc", "placement", "verify", "tune", "power", "vtcm_mb", "library_dir", "cache_dir", "log"]
OPTIONS += ["dump", "skip_workarounds", "schedule_seed", "schedule", "context_mb"]
MANUAL = (Path(__file__).parents[2] / "docs" / "api.md").read_text()


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def public_names(kind):
    return {field.name for field in dataclasses.fields(kind)} | {name for name in dir(kind) if name[0] != "_"}


def test_the_names_and_signatures():
    assert sorted(jax_qnn.__all__) == sorted([*CLASSES, *SIGNATURES, "hub"])
    assert {name: bare_signature(getattr(jax_qnn, name)) for name in SIGNATURES} == SIGNATURES
    assert re.fullmatch(r"\d+\.\d+\.\d+", jax_qnn.__version__)


def test_the_fields_of_a_report():
    assert public_names(jax_qnn.Report) >= {
        "graphs",
        "host_ops",
        "cycles",
        "spill_bytes",
        "layers",
        "frozen",
        "changes",
    }
    assert public_names(jax_qnn.Layer) >= {"op", "file", "line", "source", "reason", "graph", "qnn_ops"}


def test_the_options():
    assert _native.option_names() == OPTIONS


def test_the_manual_covers_every_name_and_option():
    assert [name for name in (*jax_qnn.__all__, *OPTIONS) if not re.search(rf"`(jax_qnn\.)?{name}\b", MANUAL)] == []


def test_the_functions_of_the_earlier_package(monkeypatch, tmp_path):
    monkeypatch.setenv("QNN_SDK_ROOT", "")
    assert jax_qnn.get_qnn_sdk_root() is None
    jax_qnn.set_qnn_sdk_root(tmp_path / "absent")
    assert jax_qnn.get_qnn_sdk_root() == str(tmp_path / "absent")
    assert (jax_qnn.get_backend_name(), jax_qnn.is_native_available(), jax_qnn.is_qnn_sdk_available()) == (
        "qnn",
        True,
        True,
    )
    expected = {"platform": "qnn", "has_qnn_sdk": True, "qnn_sdk_root": str(tmp_path / "absent")}
    assert jax_qnn.get_target_device_info().items() >= expected.items()


def test_an_sdk_root_comes_before_the_wheel_which_is_never_imported(run_python, tmp_path):
    libraries = tmp_path / "lib" / "x86_64-linux-clang"
    libraries.mkdir(parents=True)
    (libraries / "libQnnSystem.so").touch()
    code = f"""
        import sys, jax_qnn
        print(jax_qnn.get_target_device_info()["library_dir"])
        jax_qnn.set_qnn_sdk_root({str(tmp_path)!r})
        print(jax_qnn.get_target_device_info()["library_dir"], any("onnx" in name for name in sys.modules))
    """
    wheel, sdk = run_python(code, JAX_QNN_LIBRARY_DIR=None).stdout.splitlines()
    assert wheel.endswith("onnxruntime_qnn")
    assert sdk == f"{libraries} False"
