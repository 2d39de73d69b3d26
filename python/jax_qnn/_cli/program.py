"""A program in a file, with its arguments and options, as `explain` and `export` take them from the command line."""

import argparse
import dataclasses
import inspect
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_qnn import _native
from jax_qnn._cli.other_files import WHAT_IT_TAKES, refuse_other_kinds
from jax_qnn._cli.stablehlo import BYTECODE_MAGIC, read_stablehlo
from jax_qnn._files import user_path
from jax_qnn._internals.backends import PLATFORM


@dataclasses.dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    arguments: list[np.ndarray]
    made_up: list[int]
    """The positions of the arguments that the user gave no values for."""


def add_program_arguments(parser: argparse.ArgumentParser, *, takes_several_chips: bool) -> None:
    parser.add_argument("program", type=user_path, help="a serialized jax.export.Exported, or StableHLO text")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="[N=]FILE",
        help="a .npy for argument N, or for the next one; a .npz holds several, in order. The rest are made up",
    )
    parser.add_argument("--frozen", type=int, nargs="*", metavar="N", help="the arguments that are weights")
    group = parser.add_argument_group("options of the plugin, as in docs/api.md")
    for name in _native.option_names():
        action = "append" if name == "soc" and takes_several_chips else "store"
        group.add_argument(f"--{name.replace('_', '-')}", action=action, metavar="VALUE")


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in _native.option_names() if getattr(args, name) is not None}


def _read_program(path: Path) -> jax.export.Exported:
    refuse_other_kinds(path)
    data = path.read_bytes()
    if data.startswith(BYTECODE_MAGIC) or b"\0" not in data:
        try:
            return read_stablehlo(path)
        except ValueError as error:
            raise ValueError(f"{error}\n{WHAT_IT_TAKES}") from None
    try:
        exported = jax.export.deserialize(bytearray(data))
    except ImportError as error:
        raise ValueError(f"to read {path}, JAX needs flatbuffers: pip install flatbuffers") from error
    except Exception as error:
        raise ValueError(
            f"{path} is neither StableHLO nor a file that this JAX's jax.export can read: {error}\n{WHAT_IT_TAKES}"
        ) from None
    if PLATFORM in exported.platforms:
        return exported
    taken = "cpu" if "cpu" in exported.platforms else exported.platforms[0]
    return dataclasses.replace(exported, platforms=tuple(PLATFORM if p == taken else p for p in exported.platforms))


def _read_arrays(path: str) -> list[np.ndarray]:
    try:
        loaded = np.load(user_path(path))
        arrays = [loaded] if isinstance(loaded, np.ndarray) else list(loaded.values())
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ValueError(f"{path} is no whole .npy or .npz file of numbers") from None
    return arrays


def _read_inputs(words: Sequence[str], types: Sequence[Any]) -> dict[int, np.ndarray]:
    given: dict[int, np.ndarray] = {}
    position = 0
    for word in words:
        number, equals, path = word.partition("=")
        position, path = (int(number), path) if equals and number.isdecimal() else (position, word)
        for array in _read_arrays(path):
            if position >= len(types):
                raise ValueError(f"{path} would be argument {position}, but the program takes {len(types)}")
            wanted = types[position]
            sizes_fit = all(not isinstance(n, int) or n == m for n, m in zip(wanted.shape, array.shape, strict=False))
            is_float = jax.numpy.issubdtype(wanted.dtype, np.floating)
            if array.ndim != wanted.ndim or not sizes_fit or is_float != (array.dtype.kind == "f"):
                held = f"{array.dtype.name}{list(array.shape)}"
                raise ValueError(f"{path} holds {held}, but argument {position} is {wanted.str_short()}")
            given[position] = array.astype(wanted.dtype)
            if wanted.dtype.kind in "iu" and (given[position] != array).any():
                raise ValueError(f"{path} holds numbers that argument {position}, of {wanted.dtype.name}, cannot hold")
            position += 1
    return given


def _make_up(position: int, wanted: Any) -> np.ndarray:
    """Floats that keep a layer's results near 1, and integers that are a valid index and a visible mask."""
    if not all(isinstance(size, int) for size in wanted.shape):
        raise ValueError(f"argument {position} is {wanted.str_short()}, whose size is open; give a .npy file for it")
    if not jax.numpy.issubdtype(wanted.dtype, np.floating):
        return np.ones(wanted.shape, wanted.dtype)
    values = np.random.default_rng(position).standard_normal(wanted.shape) / np.sqrt(np.prod(wanted.shape[:-1]) or 1)
    return np.asarray(np.abs(values) if wanted.ndim < 2 else values).astype(wanted.dtype)


def load_program(args: argparse.Namespace) -> Program:
    exported = _read_program(args.program)
    types = exported.in_avals
    if any(aval.dtype.itemsize == 8 and aval.dtype.kind != "c" for aval in types):
        jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]
    given = _read_inputs(args.inputs, types)

    def function(*arrays: Any) -> Any:
        positional, named = jax.tree.unflatten(exported.in_tree, arrays)
        return exported.call(*positional, **named)  # type: ignore[no-untyped-call]

    parameters = [inspect.Parameter(f"arg{i}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for i in range(len(types))]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__name__ = exported.fun_name
    arguments = [given[i] if i in given else _make_up(i, wanted) for i, wanted in enumerate(types)]
    return Program(function, arguments, [i for i in range(len(types)) if i not in given])
