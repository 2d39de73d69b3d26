"""Run JAX on Qualcomm's Hexagon NPU. Importing this package registers the `qnn` platform with JAX."""

from jax_qnn import _plugin, hub
from jax_qnn._environment import (
    get_backend_name,
    get_qnn_sdk_root,
    get_target_device_info,
    is_native_available,
    is_qnn_sdk_available,
    set_qnn_sdk_root,
)
from jax_qnn._explain import compare, explain, profile
from jax_qnn._export import export
from jax_qnn._jit import jit
from jax_qnn._load import Model, get_cmake_dir, load
from jax_qnn._quantize import Calibration, Quantized, quantize
from jax_qnn._report import ChipComparison, Finding, Graph, Layer, Report
from jax_qnn._warnings import QnnWarning, sync

__version__ = "0.2.0"

__all__ = [
    "Calibration",
    "ChipComparison",
    "Finding",
    "Graph",
    "Layer",
    "Model",
    "QnnWarning",
    "Quantized",
    "Report",
    "compare",
    "explain",
    "export",
    "get_backend_name",
    "get_cmake_dir",
    "get_qnn_sdk_root",
    "get_target_device_info",
    "hub",
    "is_native_available",
    "is_qnn_sdk_available",
    "jit",
    "load",
    "profile",
    "quantize",
    "set_qnn_sdk_root",
    "sync",
]

_plugin.register()
