"""Turns the arguments of `export` into captured calls and an order for the plugin; see src/export/export.h."""

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import itertools
import json
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_qnn import _native
from jax_qnn._capture import Call, capture
from jax_qnn._export.state import StateArgnums, pair_state
from jax_qnn._jit import as_qnn_function
from jax_qnn._warnings import warn

Function = Callable[..., Any]
Functions = dict[str, list[tuple[Function, Sequence[Any]]]]
"""Each name's function and arguments, for each of its shapes."""
Ranges = Mapping[str, tuple[int, int]]
Names = Sequence[str] | Mapping[str, str]

_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,62}")
_PORT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")


@dataclasses.dataclass(frozen=True)
class Interface:
    """What the user says of the file's ports. All but the first may be a dict with an entry for each function."""

    has_exact_ports: bool = False
    state_argnums: StateArgnums | Mapping[str, StateArgnums] | None = None
    input_names: Names | Mapping[str, Names] | None = None
    output_names: Names | Mapping[str, Names] | None = None


def _is_call(call: Any) -> bool:
    return isinstance(call, tuple | list) and bool(call) and callable(call[0])


def functions_of(f: Function | Mapping[str, Sequence[Any]], args: Sequence[Any]) -> Functions:
    if not isinstance(f, Mapping):
        name = getattr(f, "__name__", "")
        return {name if _FUNCTION_NAME.fullmatch(name) else "main": [(f, args)]}
    shapes = {name: calls if isinstance(calls, list) and not _is_call(calls) else [calls] for name, calls in f.items()}
    if args or not f or not all(calls and all(map(_is_call, calls)) for calls in shapes.values()):
        raise TypeError('to export several functions, pass only a dict such as {"decode": (decode, params, token)}')
    for name in f:
        if not isinstance(name, str) or not _FUNCTION_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a QNN graph: use up to 63 ASCII letters, digits and underscores")
    return {name: [(call[0], call[1:]) for call in calls] for name, calls in shapes.items()}


def _checked_ranges(ranges: Ranges) -> dict[str, tuple[int, int]]:
    checked = {}
    for name, pair in ranges.items():
        try:
            low, high = map(operator.index, pair)
        except (TypeError, ValueError):
            raise TypeError(f"the range of {name} must be two integers, (lowest, highest), not {pair!r}") from None
        if not -(2**31) <= low <= high < 2**31:
            raise ValueError(f"the range of {name}, {low} to {high}, is empty or does not fit in int32")
        checked[name] = (low, high)
    return checked


def _for_function(keyword: str, given: Any, name: str, functions: Functions) -> Any:
    """{"decode": 2} and {"decode": ["a"]} have an entry for each function, whereas {2: 1} and {"x": "a"} do not."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        return given
    if any(isinstance(value, str) for value in given.values()):
        return given
    if unknown := [key for key in given if key not in functions]:
        raise ValueError(f"{keyword} names {unknown[0]!r}, which is none of the functions: {', '.join(functions)}")
    return given.get(name)


def _checked_names(keyword: str, names: Names | None) -> Names | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else list(names.values() if isinstance(names, Mapping) else names)
    for name in listed:
        if not isinstance(name, str) or not _PORT_NAME.fullmatch(name):
            raise ValueError(
                f"{keyword} has {name!r}. A name starts with an ASCII letter or digit, and may also have _ . and -"
            )
    return dict(names) if isinstance(names, Mapping) else listed


def _made_up(leaf: Any) -> Any:
    """An array for a ShapeDtypeStruct. No mask of it hides anything, and no index is out of range."""
    if not isinstance(leaf, jax.ShapeDtypeStruct):
        return leaf
    if any(jax.export.is_symbolic_dim(size) for size in leaf.shape):
        raise ValueError(
            f"an argument has the symbolic shape {leaf.shape}, and the NPU needs fixed sizes. Pad to one size, or "
            'export each size that you need: export({"f": [(f, small), (f, large)]}, format="bundle", ...)'
        )
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jnp.zeros(leaf.shape, leaf.dtype)
    return (np.zeros if jnp.issubdtype(leaf.dtype, jnp.integer) else np.ones)(leaf.shape, leaf.dtype)


def _capture_one(
    name: str, f: Function, args: Sequence[Any], state_argnums: StateArgnums | None, options: Mapping[str, Any]
) -> tuple[Call, dict[str, Any]]:
    is_abstract = any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(args))
    if state_argnums is None and not is_abstract:
        return capture(f, args, options, borrows=True), {}
    if inspect.ismethod(f):
        f = functools.partial(f)  # so that the positions leave out `self`
    options = {**options, "keep_unused": True}  # so that positions in the program are those among the arguments
    dynamic = as_qnn_function(f, options).dynamic_argnums(args)
    ends = list(itertools.accumulate((len(jax.tree.leaves(args[number])) for number in dynamic), initial=0))
    leaves_of = {
        number: range(start, end) for number, (start, end) in zip(dynamic, itertools.pairwise(ends), strict=True)
    }
    leaves = jax.tree.leaves([args[number] for number in dynamic])
    real = [jax.tree.map(_made_up, arg) if number in leaves_of else arg for number, arg in enumerate(args)]
    call = capture(f, real, options, borrows=True)
    try:
        state = [] if state_argnums is None else pair_state(name, state_argnums, real, leaves_of, call.results)
    except BaseException:
        _native.extension().drop_call(call.handle)
        raise
    placeholders = [position for position, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)]
    if placeholders and str(options.get("verify")).lower() != "off":
        warn(
            f"{name} is not verified, and its ShapeDtypeStructs are inputs even if they look like weights: both need "
            'real values. Pass typical ones, or verify="off".'
        )
    return call, {"state": state, "placeholders": placeholders}


def _capture_all(
    functions: Functions, interface: Interface, each_chip: Sequence[Mapping[str, Any]]
) -> list[tuple[Call, dict[str, Any]]]:
    captured: list[tuple[Call, dict[str, Any]]] = []
    with contextlib.ExitStack() as undo:
        for name, shapes in functions.items():
            state = _for_function("state_argnums", interface.state_argnums, name, functions)
            names = {
                keyword: _checked_names(keyword, _for_function(keyword, getattr(interface, keyword), name, functions))
                for keyword in ("input_names", "output_names")
            }
            for (f, args), options in itertools.product(shapes, each_chip):
                call, order = _capture_one(name, f, args, state, options)
                undo.callback(_native.extension().drop_call, call.handle)
                outputs = [f"output{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(call.results)]
                captured.append((call, {"name": name, "outputs": outputs, **names, **order}))
        undo.pop_all()
    return captured


def compile_to(
    file: Path,
    functions: Functions,
    format: str,
    ranges: Ranges,
    options: Mapping[str, Any],
    interface: Interface = Interface(),
    **flags: bool | str,
) -> dict[str, Any]:
    """Fills `file`, and returns the plugin's description of it. `flags` go into the order as they are."""
    checked = _checked_ranges(ranges)
    socs = options.get("soc")
    each_chip = [{**options, "soc": soc} for soc in socs] if isinstance(socs, list | tuple) else [options]
    captured = _capture_all(functions, interface, each_chip)
    details = {
        "format": format,
        "functions": [order for _, order in captured],
        "chip_count": len(each_chip),
        "ranges": checked,
        "exact_ports": interface.has_exact_ports,
        **flags,
    }
    order = _native.ExportOrder(
        count=len(captured),
        calls=(c_void_p * len(captured))(*(call.handle for call, _ in captured)),
        json=json.dumps(details, ensure_ascii=False).encode(errors="replace"),
        path=None if format == "context" else os.fsencode(file.absolute()),
    )
    text, binary = c_void_p(), c_void_p()
    _native.check(_native.extension().export_calls(order, text, binary))
    try:
        description: dict[str, Any] = json.loads(_native.text_of(text.value, ValueError))
    except BaseException:
        _native.extension().release(binary)
        raise
    offset, size = description.pop("context", (0, 0))
    with _native.result_of(binary.value, ValueError) as address:
        if format == "context":
            file.write_bytes(memoryview((ctypes.c_char * size).from_address(address + offset)))
    if not file.stat().st_size:
        raise OSError(f"Qualcomm's library wrote no DLC into {file.parent}")
    return description
