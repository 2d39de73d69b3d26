"""jax_qnn.export."""

import contextlib
import ctypes
import hashlib
import json
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_char_p, c_void_p
from pathlib import Path
from typing import Any, Literal

import jax

from jax_qnn import _native
from jax_qnn._capture import Call, capture
from jax_qnn._files import staged, user_path
from jax_qnn._spinner import spinner

MANIFEST_VERSION = 2
FORMATS = ("context", "dlc")

Function = Callable[..., Any]
Functions = dict[str, tuple[Function, Sequence[Any]]]
Ranges = Mapping[str, tuple[int, int]]

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")


def manifest_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def check_format(format: str) -> None:
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; the valid ones are {', '.join(FORMATS)}")


def functions_of(f: Function | Mapping[str, Sequence[Any]], args: Sequence[Any]) -> Functions:
    if not isinstance(f, Mapping):
        name = getattr(f, "__name__", "")
        return {name if _NAME.fullmatch(name) else "main": (f, args)}
    is_well_formed = all(isinstance(call, tuple | list) and call and callable(call[0]) for call in f.values())
    if args or not f or not is_well_formed:
        raise TypeError('to export several functions, pass only a dict such as {"decode": (decode, params, token)}')
    for name in f:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a QNN graph: use up to 63 ASCII letters, digits and underscores")
    return {name: (call[0], call[1:]) for name, call in f.items()}


def _given_ranges(ranges: Ranges) -> list[_native.GivenRange]:
    given = []
    for name, pair in ranges.items():
        try:
            low, high = map(operator.index, pair)
        except (TypeError, ValueError):
            raise TypeError(f"the range of {name} must be two integers, (lowest, highest), not {pair!r}") from None
        if not -(2**31) <= low <= high < 2**31:
            raise ValueError(f"the range of {name}, {low} to {high}, is empty or does not fit in int32")
        given.append(_native.GivenRange(name.encode(), low, high))
    return given


def _array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * len(items))(*items)


def _capture_all(functions: Functions, options: Mapping[str, Any]) -> list[Call]:
    with contextlib.ExitStack() as undo:
        calls = []
        for f, args in functions.values():
            calls.append(capture(f, args, options))
            undo.callback(_native.extension().drop_call, calls[-1].handle)
        undo.pop_all()
    return calls


def compile_to(
    file: Path,
    functions: Functions,
    format: str,
    ranges: Ranges,
    options: Mapping[str, Any],
    *,
    shares_weights: bool = False,
    with_reports: bool = False,
) -> dict[str, Any]:
    """Fills `file`, and returns the plugin's description of it."""
    given = _given_ranges(ranges)
    calls = _capture_all(functions, options)
    paths = [path for call in calls for path, _ in jax.tree.leaves_with_path(call.results)]
    order = _native.ExportOrder(
        count=len(calls),
        calls=_array(c_void_p, [call.handle for call in calls]),
        names=_array(c_char_p, [name.encode() for name in functions]),
        output_names=_array(c_char_p, [f"output{jax.tree_util.keystr(path)}".encode() for path in paths]),
        output_count=len(paths),
        range_count=len(given),
        ranges=_array(_native.GivenRange, given),
        dlc_path=os.fsencode(file.absolute()) if format == "dlc" else None,
        shares_weights=shares_weights,
        wants_reports=with_reports,
    )
    text, binary = c_void_p(), c_void_p()
    _native.check(_native.extension().export_calls(order, text, binary))
    try:
        description: dict[str, Any] = json.loads(_native.text_of(text.value, ValueError))
    except BaseException:
        _native.extension().release(binary)
        raise
    offset, size = description.pop("context")
    with _native.result_of(binary.value, ValueError) as address:
        if format == "context":
            file.write_bytes(memoryview((ctypes.c_char * size).from_address(address + offset)))
    if not file.stat().st_size:
        raise OSError(f"Qualcomm's library wrote no DLC into {file.parent}")
    return description


def _manifest_version(description: Mapping[str, Any]) -> int:
    """Only a file with factors gets version 2, which a reader that would ignore them refuses."""
    ports = (port for function in description["functions"] for port in (*function["inputs"], *function["outputs"]))
    return MANIFEST_VERSION if any("factor" in port["tensor"] for port in ports) else 1


def export(
    f: Function | Mapping[str, Sequence[Any]],
    /,
    *args: Any,
    path: str | os.PathLike[str],
    format: Literal["context", "dlc"] | None = None,
    ranges: Ranges | None = None,
    share_weights: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Compiles all of `f(*args)` into one file for a device, checks it on `args`, and returns its manifest.

    Args:
        f: A plain or jitted function; or, for several that share their weights, a dict from each one's name to a tuple
            of the function and its arguments.
        *args: Real arguments. The weights among them go into the file, and the others become its inputs.
        path: The file to write. Its manifest is written beside it, with ".json" added to the name.
        format: "context" for a QNN context binary, which is for one chip, or "dlc". By default "dlc" if `path` ends in
            ".dlc", and "context" otherwise.
        ranges: The lowest and highest value of integer inputs, by name, in place of those that are assumed.
        share_weights: False gives each function a copy of its own, which the simulator needs to load the binary.
        **options: Those of `jax_qnn.jit`, such as `soc` and `frozen_argnums`.

    Raises:
        ValueError: The NPU cannot run the function, or gets it wrong. Nothing is written.
    """
    from jax_qnn import __version__

    path = user_path(path)
    if format is None:
        format = "dlc" if path.suffix.lower() == ".dlc" else "context"
    check_format(format)
    if isinstance(options.get("soc"), list | tuple):
        raise ValueError("a file is for one chip; export once for each soc")
    functions = functions_of(f, args)
    with staged(path, manifest_path(path)) as (file, beside), spinner(f"Exporting {', '.join(functions)}"):
        description = compile_to(file, functions, format, ranges or {}, options, shares_weights=share_weights)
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
