"""Measures a function on a real device in Qualcomm AI Hub. It needs `pip install qai-hub`, and an account."""

import dataclasses
import importlib
import json
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jax_qnn import _export, _hub_target
from jax_qnn._jit import as_qnn_function
from jax_qnn._report import Layer, Report
from jax_qnn._spinner import spinner

__all__ = ["profile"]

_SUFFIXES = {"context": ".bin", "dlc": ".dlc"}
_NODE = re.compile(r"node_(\d+)")


def _client_package() -> Any:
    try:
        return importlib.import_module("qai_hub")
    except ImportError as error:
        raise ImportError("Qualcomm AI Hub needs its client: pip install qai-hub") from error


def _as_stored(array: Any, tensor: Mapping[str, Any]) -> np.ndarray:
    values = np.asarray(array).reshape(tensor["shape"])
    if "factor" in tensor:
        values = values.astype(np.float64) / tensor["factor"]
    if encoding := tensor["encoding"]:
        levels = np.rint(values.astype(np.float32) / encoding["scale"]) - encoding["offset"]
        values = np.clip(levels, 0, np.iinfo(tensor["dtype"]).max)
    return values.astype(tensor["dtype"])


def _as_numbers(array: np.ndarray, tensor: Mapping[str, Any]) -> np.ndarray:
    numbers, encoding = array.astype(np.float64).ravel(), tensor["encoding"]
    is_levels = encoding and np.issubdtype(array.dtype, np.integer)
    if is_levels:
        numbers = (numbers + encoding["offset"]) * encoding["scale"]
    return numbers * float(tensor.get("factor", 1))


def _error(function: Mapping[str, Any], outputs: Mapping[str, Sequence[np.ndarray]], expected: Any) -> float:
    """AI Hub may give the outputs names of its own, and then they go by their order."""
    ports = function["outputs"]
    has_our_names = all(port["name"] in outputs for port in ports)
    batches = [outputs[port["name"]] for port in ports] if has_our_names else list(outputs.values())[: len(ports)]
    worst = 0.0
    for port, batch, leaf in zip(ports, batches, jax.tree.leaves(expected), strict=True):
        want = np.asarray(leaf, np.float64).ravel()
        gap = np.abs(_as_numbers(batch[0], port["tensor"]) - want).max()
        worst = float(np.maximum(worst, gap / np.abs(want).max() if gap else 0.0))
    return worst


def _with_row(layer: Layer, row: Mapping[str, Any]) -> Layer:
    """A layer may be several of QNN's nodes."""
    units = sorted({*(layer.compute_unit or "").split("+"), row["compute_unit"]} - {""})
    sums = {
        field: (getattr(layer, field) or 0) + row[key]
        for field, key in (("microseconds", "execution_time"), ("measured_cycles", "execution_cycles"))
        if key in row
    }
    return dataclasses.replace(layer, compute_unit="+".join(units), **sums)


def _merged(function: Mapping[str, Any], measured: Mapping[str, Any], error: float | None, device: str) -> Report:
    report, owners = Report.from_json(json.dumps(function["report"])), function["node_layers"]
    layers = list(report.layers)
    rest = Layer("other", graph=0, qnn_ops=("inputs, outputs, and index and mask work",))
    for row in measured["execution_detail"]:
        node = _NODE.search(row["name"])
        owner = owners[int(node[1])] if node and int(node[1]) < len(owners) else -1
        if owner < 0:
            rest = _with_row(rest, row)
        else:
            layers[owner] = _with_row(layers[owner], row)
    layers += [rest] if rest.compute_unit else []
    graph = dataclasses.replace(
        report.graph_details[0],
        measured_microseconds=measured["execution_summary"]["estimated_inference_time"],  # the least that it measured
        measured_cycles=sum(layer.measured_cycles or 0 for layer in layers) or None,
        error=error,
    )
    return dataclasses.replace(report, graph_details=[graph], layers=layers, measured_on=f"{device} in AI Hub")


def _dynamic_arguments(f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
    """Those that are not static. The trace has the others' structures, in order."""
    wanted = [jax.tree.structure(info) for info in as_qnn_function(f, options).trace(*args).args_info[0]]
    found: list[Any] = []
    for argument in args:
        is_arrays = all(hasattr(leaf, "dtype") for leaf in jax.tree.leaves(argument))
        if len(wanted) == len(args) or (is_arrays and jax.tree.structure(argument) in wanted[len(found) :][:1]):
            found.append(argument)
    if len(found) != len(wanted):
        raise TypeError("beside static arguments, pass the others to AI Hub as arrays, not as Python numbers")
    return found


def profile(
    f: Callable[..., Any],
    /,
    *args: Any,
    device: Any,
    soc: str | int,
    format: Literal["context", "dlc"] = "context",
    ranges: _export.Ranges | None = None,
    hub_options: str = "",
    timeout: int | None = None,
    client: Any = None,
    **options: Any,
) -> Report:
    """Exports `f(*args)`, uploads it with its weights and arguments, and reports what a device measured.

    Args:
        f, *args, format, ranges, **options: As for `jax_qnn.export`.
        device: A `qai_hub.Device`, or the name of one, such as "Samsung Galaxy S24".
        soc: That device's chip.
        hub_options: Flags for the job, in AI Hub's syntax. Unless they name a QAIRT version, one that can load the file
            is added.
        timeout: How many seconds to wait for the job.
        client: A `qai_hub.Client`; by default one with the account that `qai-hub configure` set up.
    """
    _export.check_format(format, list(_SUFFIXES))
    package = _client_package()
    device = package.Device(device) if isinstance(device, str) else device
    functions = _export.functions_of(f, args)
    # With every argument kept, an input's position is that of its array among the arguments.
    options |= {"soc": soc, "keep_unused": True}
    arrays = jax.tree.leaves(_dynamic_arguments(f, args, options))
    client = client or package.Client()
    devices, frameworks = _hub_target.find_devices(client, device), client.get_frameworks()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, next(iter(functions)) + _SUFFIXES[format])
        with spinner("Exporting for AI Hub"):
            path.touch()
            description = _export.compile_to(path, functions, format, ranges or {}, options, reports=True)
        device = _hub_target.choose_device(device, devices, description, format)
        hub_options = _hub_target.with_qairt_version(hub_options, frameworks, description["qairt_version"], format)
        (function,) = description["functions"]
        inputs = {port["name"]: [_as_stored(arrays[port["position"]], port["tensor"])] for port in function["inputs"]}
        job = client.submit_inference_job(
            model=str(path), device=device, inputs=inputs, name=function["name"], options=hub_options, profile=True
        )
    status = job.wait(timeout=timeout)
    if not status.success:
        raise RuntimeError(f"the job {job.url} failed in AI Hub: {status.message}")
    if not (measured := job.download_profile()):
        raise RuntimeError(f"the job {job.url} has no profile")
    outputs = job.download_output_data()
    on_host = {"placement": "host", "donate_argnums": (), "donate_argnames": ()}
    error = _error(function, outputs, as_qnn_function(f, options | on_host)(*args)) if outputs else None
    return _merged(function, measured, error, device.name or "a device")
