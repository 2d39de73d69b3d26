"""Reads the path of a layer's module from JAX's name stack, such as "jit(f)/block/while/body/jit(relu)/max"."""

import functools
import re

import jax

from jax_qnn._report.records import Layer

Path = tuple[str, ...]

LOOP, BRANCH, BACKWARD = "(loop)", "(branch)", "(backward)"

_TRANSFORMED = re.compile(r"(jit|pjit|jvp|transpose|vmap|pmap|shard_map)\((.*)\)", re.DOTALL)
_EINSUM = re.compile(r"[\w.,]+->[\w.]*")
_BRANCH = re.compile(r"branch_\d+_fun")
_PLUMBING = {"", "call_exported", "checkpoint", "closed_call", "core_call", "rematted_computation", "shard_map"}
_INSIDE_A_LOOP = {"body", "body_pred", "cond"}


def _is_function_of_jax(name: str) -> bool:
    libraries = jax.numpy, jax.numpy.linalg, jax.numpy.fft, jax.nn, jax.lax, jax.random
    return name.startswith(("_", "<")) or any(name in vars(library) for library in libraries)


def _unwrapped(part: str) -> tuple[str, list[str]]:
    """From "transpose(jvp(block))", the name and the transformations."""
    transformations = []
    while found := _TRANSFORMED.fullmatch(part):
        transformations.append(found[1])
        part = found[2]
    return part, transformations


@functools.lru_cache(maxsize=1 << 14)
def _path_of_scope(scope: str) -> Path:
    parts = scope.split("/")[:-1]  # the last is the primitive
    path: list[str] = []
    is_backward, previous = False, ""
    for part in parts:
        name, transformations = _unwrapped(part)
        is_backward |= "transpose" in transformations
        is_jitted = transformations[-1:] in (["jit"], ["pjit"])
        if previous == "cond" and _BRANCH.fullmatch(name):
            path[-1] = BRANCH
        elif name == "while":
            path.append(LOOP)
        elif previous == "while" and name in _INSIDE_A_LOOP:
            name = ""
        elif is_jitted and (part == parts[0] or _is_function_of_jax(name)):
            pass
        elif name not in _PLUMBING and not _EINSUM.fullmatch(name):
            path.append(name)
        previous = name
    return (BACKWARD, *path) if is_backward else tuple(path)


def _function_name(layer: Layer) -> str:
    """Such as "Attention" for "build.<locals>.Attention.__call__". Empty for the program itself, and for a lambda."""
    name = (layer.function or "").rpartition("<locals>.")[2].removesuffix(".__call__")
    is_program = (layer.scope or "").startswith(f"jit({name.rpartition('.')[2]})")
    return "" if is_program or "<" in name or "/" in name else name


def module_path(layer: Layer) -> Path:
    """Where a program names no scope, the user's functions stand in for modules."""
    path = _path_of_scope(layer.scope or "")
    if set(path) <= {LOOP, BRANCH, BACKWARD} and (function := _function_name(layer)):
        path = (*path, function)
    if layer.op in ("while", "case"):
        path = (*path, LOOP if layer.op == "while" else BRANCH)
    return path
