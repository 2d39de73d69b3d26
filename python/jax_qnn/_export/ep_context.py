"""Wraps a context binary in an ONNX model, whose one EPContext node ONNX Runtime gives to its QNN provider."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_LARGEST_MODEL = 2**31 - 2**20  # protobuf's limit, less room for the graph
_OPSETS = {"": 21, "com.microsoft": 1}
_IR_VERSION = 10


def onnx_package() -> ModuleType:
    try:
        return importlib.import_module("onnx")
    except ImportError:
        raise ImportError('format="onnx" needs the package onnx: pip install onnx') from None


def wrap_in_onnx(file: Path, description: Mapping[str, Any]) -> None:
    """Replaces the context binary in `file` with a model that has the same ports."""
    onnx = onnx_package()
    (function,) = description["functions"]
    inputs, outputs = function["inputs"], function["outputs"] + function["checks"]
    if file.stat().st_size > _LARGEST_MODEL:
        raise ValueError('an ONNX file holds at most 2 GB. Quantize the model, or export it with format="context"')

    def described(port: Mapping[str, Any]) -> Any:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port["tensor"]["dtype"]))
        return onnx.helper.make_tensor_value_info(port["name"], kind, port["tensor"]["shape"])

    node = onnx.helper.make_node(
        "EPContext",
        [port["name"] for port in inputs],
        [port["name"] for port in outputs],
        name=function["name"],
        domain="com.microsoft",
        embed_mode=1,
        ep_cache_context=file.read_bytes(),
        ep_sdk_version=description["qairt_version"],
        source="QNN",
    )
    graph = onnx.helper.make_graph([node], function["name"], [*map(described, inputs)], [*map(described, outputs)])
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="jax_qnn")
    file.write_bytes(model.SerializeToString())
