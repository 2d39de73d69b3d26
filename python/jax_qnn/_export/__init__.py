"""jax_qnn.export."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from jax_qnn._export.ep_context import onnx_package, wrap_in_onnx
from jax_qnn._export.order import Function, Functions, Interface, Names, Ranges, compile_to, functions_of
from jax_qnn._export.state import StateArgnums
from jax_qnn._files import staged, user_path
from jax_qnn._jit import as_qnn_function
from jax_qnn._quantize.account import add_quantization
from jax_qnn._spinner import spinner
from jax_qnn._warnings import warn

__all__ = ["FORMATS", "Ranges", "check_format", "compile_to", "export", "functions_of", "manifest_path"]

MANIFEST_VERSION = 2
FORMATS = ("context", "dlc", "onnx", "bundle")
_FORMATS_BY_SUFFIX = {".bundle": "bundle", ".dlc": "dlc", ".onnx": "onnx"}


def manifest_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def check_format(format: str, valid: Sequence[str] = FORMATS) -> None:
    if format not in valid:
        raise ValueError(f"unknown format {format!r}; the valid ones are {', '.join(valid)}")


def _check_fits_format(format: str, functions: Functions, soc: Any) -> None:
    if isinstance(soc, list | tuple):
        raise ValueError('a context binary is for one chip; export once for each soc, or with format="bundle"')
    if any(len(shapes) > 1 for shapes in functions.values()):
        raise ValueError('each graph of a file needs a name of its own; give each shape one, or use format="bundle"')
    if format == "onnx":
        onnx_package()
        if len(functions) > 1:
            raise ValueError("an ONNX model holds one function; export each to a file of its own")


def _manifest_version(description: Mapping[str, Any]) -> int:
    """Only a file with factors or transposed state gets version 2, which a reader that would ignore them refuses."""
    ports = (port for function in description["functions"] for port in (*function["inputs"], *function["outputs"]))
    return MANIFEST_VERSION if any("factor" in port["tensor"] or "axes" in port for port in ports) else 1


def _write_manifest(file: Path, beside: Path, format: str, description: Mapping[str, Any]) -> dict[str, Any]:
    from jax_qnn import __version__

    with file.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    manifest = {
        "version": _manifest_version(description),
        "format": format,
        "bytes": file.stat().st_size,
        "sha256": checksum,
        "jax_qnn_version": __version__,
        **description,
    }
    text = json.dumps(manifest, indent=2, ensure_ascii=False)
    short_lists = re.sub(r"\[\n[-\d,\s]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    beside.write_text(short_lists + "\n", encoding="utf-8")
    return manifest


def _export_bundle(
    path: Path,
    functions: Functions,
    ranges: Ranges,
    options: Mapping[str, Any],
    interface: Interface,
    host_weights: bool,
) -> dict[str, Any]:
    from jax_qnn import __version__

    if options.get("soc") in ([], ()):
        raise ValueError("soc names no chip")
    with staged(path) as (file,):
        manifest = compile_to(
            file, functions, "bundle", ranges, options, interface, host_weights=bool(host_weights), version=__version__
        )
        return manifest | {"bytes": file.stat().st_size}


def _export_graphs(
    path: Path,
    functions: Functions,
    format: str,
    ranges: Ranges,
    options: Mapping[str, Any],
    interface: Interface,
    share_weights: bool,
) -> dict[str, Any]:
    _check_fits_format(format, functions, options.get("soc"))
    with staged(path, manifest_path(path)) as (file, beside):
        inner = "context" if format == "onnx" else format
        description = compile_to(file, functions, inner, ranges, options, interface, shares_weights=bool(share_weights))
        for function in description["functions"]:
            add_quantization(function, *functions[function["name"]][0], options)
        if format == "onnx":
            wrap_in_onnx(file, description)
            del description["xxh128"]  # which was of the context binary alone
        return _write_manifest(file, beside, format, description)


def _tell_of_close_guesses(function: Mapping[str, Any]) -> None:
    """A tree that is all weights is no close guess. A bare array is, and so is one with inputs in its tree."""

    def argument_of(name: str) -> str:
        return re.split(r"[\[.]", name)[0]

    with_inputs = {argument_of(port["argument"]) for port in function["inputs"]}
    close = [name for name in function["frozen"] if argument_of(name) in {name, *with_inputs}]
    if close:
        listed = ", ".join(close[:8]) + (f" and {len(close) - 8} more" if len(close) > 8 else "")
        warn(
            f"the export of {function['name']} took {listed} for weights, so their values are built into the file. "
            "Name the weights with frozen_argnums to confirm or change that."
        )


def _tell_of_unshared_state(functions: Sequence[Mapping[str, Any]]) -> None:
    """Functions share state by name, so a prefill that calls its cache otherwise would fill one that nothing reads."""
    stateful = [function for function in functions if function.get("state")]
    for first, second in itertools.combinations(stateful, 2):
        types = [[(state["dtype"], state["shape"]) for state in each["state"]] for each in (first, second)]
        names = [[state["name"] for state in each["state"]] for each in (first, second)]
        if types[0] == types[1] and set(names[0]).isdisjoint(names[1]):
            warn(
                f"{first['name']} and {second['name']} do not share their state, since one calls it {names[0][0]} and "
                f"the other {names[1][0]}. To share it, give it one name, in the functions or with input_names."
            )
            return


def export(
    f: Function | Mapping[str, Sequence[Any]],
    /,
    *args: Any,
    path: str | os.PathLike[str],
    format: Literal["context", "dlc", "onnx", "bundle"] | None = None,
    ranges: Ranges | None = None,
    share_weights: bool = True,
    ports: Literal["quick", "exact"] | None = None,
    state_argnums: StateArgnums | Mapping[str, StateArgnums] | None = None,
    input_names: Names | Mapping[str, Names] | None = None,
    output_names: Names | Mapping[str, Names] | None = None,
    host_weights: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Compiles all of `f(*args)` into one file for a device, checks it on `args`, and returns its manifest.

    Args:
        f: A plain or jitted function; or, for several that share their weights, a dict from each one's name to a tuple
            of the function and its arguments. For a bundle, a list of such tuples gives several shapes.
        *args: Real arguments. The weights among them go into the file, and the others become its inputs. An input may
            be a `jax.ShapeDtypeStruct`, and then nothing is verified.
        path: The file to write. Unless it is a bundle, its manifest is written beside it, with ".json" added.
        format: "bundle" for any program, with its host ops, which libjaxqnn runs. The others need the whole function to
            be one NPU graph: "context" for a QNN context binary, "onnx" for the same inside an ONNX model, and "dlc".
            By default the suffix of `path` names it, and any other gives "context".
        ranges: The lowest and highest value of integer inputs, by name, in place of those that are assumed.
        share_weights: False gives each function a copy of its own, which the simulator needs to load the binary.
        ports: "exact" gives each tensor JAX's type and shape, and is the default for "onnx". "quick", the default
            otherwise, gives it those that take the fewest cycles.
        state_argnums: The arguments that the function returns updated, such as a KV cache. Only what changed leaves
            the graph. A dict also gives the position of each one's result.
        input_names: A name for each input, or a dict from default names to new ones.
        output_names: The same for the outputs. With several functions, this and the two before it may be a dict with
            an entry for each.
        host_weights: Whether a bundle also holds its graphs' weights for the host, which can then take over.
        **options: Those of `jax_qnn.jit`, such as `soc` and `frozen_argnums`. For a bundle, `soc` may be a list.

    Raises:
        ValueError: The NPU cannot run the function, or gets it wrong. Nothing is written.
    """
    path = user_path(path)
    chosen = _FORMATS_BY_SUFFIX.get(path.suffix.lower(), "context") if format is None else format
    check_format(chosen)
    if ports not in (None, "quick", "exact"):
        raise ValueError(f"unknown ports {ports!r}; the valid ones are quick, exact")
    functions = functions_of(f, args)
    interface = Interface(
        ports == "exact" or (not ports and chosen == "onnx"), state_argnums, input_names, output_names
    )
    with spinner(f"Exporting {', '.join(functions)}"):
        if chosen == "bundle":
            manifest = _export_bundle(path, functions, ranges or {}, options, interface, host_weights)
        else:
            manifest = _export_graphs(path, functions, chosen, ranges or {}, options, interface, share_weights)
    _tell_of_unshared_state(manifest["functions"])
    if options.get("frozen_argnums") is None:
        for function in manifest["functions"]:
            if as_qnn_function(functions[function["name"]][0][0], {}).guesses_weights:
                _tell_of_close_guesses(function)
    return manifest
