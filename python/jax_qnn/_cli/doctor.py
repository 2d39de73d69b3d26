"""jax-qnn doctor."""

import argparse
import functools
import os
import platform
import tempfile
from collections.abc import Callable

import jax
import numpy as np

import jax_qnn
from jax_qnn import _internals, _native
from jax_qnn._cli.cache import cache_folder
from jax_qnn._internals.patch import Patch

_REINSTALL = "Install the package again: in a checkout, run `pip install --force-reinstall .` or `make build`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def versions() -> str:
    system = f"{platform.system()} {platform.machine()}"
    return f"jax-qnn {jax_qnn.__version__}, JAX {jax.__version__}, Python {platform.python_version()}, {system}"


def _plugin() -> str:
    _native.extension()
    return str(_native.PLUGIN_PATH)


def _worker() -> str:
    if not (found := list(_native.PLUGIN_PATH.parent.glob("jax-qnn-worker*"))) or not os.access(found[0], os.X_OK):
        raise OSError("it cannot be run, so Qualcomm's compiler runs inside your process")
    return str(found[0])


def _options() -> str:
    _native.apply_settings({})
    given = [
        f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(("JAX_QNN_", "QNN_SDK"))
    ]
    return ", ".join(given) or "none in the environment"


def _library(backend: str) -> str:
    try:
        version, is_simulator = _native.probe(backend)
    except RuntimeError as error:
        raise RuntimeError(str(error) if backend == "htp" else str(error).splitlines()[0].rstrip(":")) from None
    kind = ", the simulator" if is_simulator else ""
    return f"QAIRT {version}{kind}, in {os.fsdecode(_native.extension().library_dir() or b'?')}"


def _trial() -> str:
    x, w = np.ones((8, 16), np.float32), np.full((16, 16), 0.5, np.float32)
    f = jax_qnn.jit(lambda x, w: x @ w, placement="all", tune="off")
    is_right, report = (np.asarray(f(x, w)) == 8).all(), jax_qnn.explain(f, x, w)
    if not is_right or not report.graphs or report.changes:
        raise RuntimeError(
            "; ".join([*report.changes, *(op.reason or "" for op in report.host_ops)]) or "a wrong result"
        )
    return "a matmul compiled, ran, and gave the right result"


def _patch(patch: Patch) -> str:
    if patch.failure:
        raise RuntimeError(f"{patch.name} failed, at the cost of {patch.feature}\n{patch.failure}")
    return f"{patch.name} is active: {patch.feature}" if patch.is_needed else f"{patch.name} is not needed on this JAX"


def _cache() -> str:
    folder = cache_folder()
    if folder is None:
        return "off"
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise OSError(f"cannot write to {folder}: {error.strerror}") from None
    return str(folder)


def _check(name: str, find: Callable[[], str], fix: str = "", *, is_needed: bool = True) -> bool:
    try:
        mark, text = "ok", find()
    except (OSError, RuntimeError, ValueError) as error:
        mark, text = "MISSING" if is_needed else "absent", f"{error}\n{fix}".strip()
    print(f"{mark:8}{name:13}" + text.replace("\n", "\n" + " " * 21), flush=True)
    return mark != "MISSING"


def run(args: argparse.Namespace) -> int:
    """Each needed part rests on those before it, so the first that is missing ends the list."""
    print(versions())
    is_healthy = (
        _check("plugin", _plugin, _REINSTALL)
        and _check("options", _options, "Correct or remove that variable.")
        and _check("NPU library", lambda: _library("htp"))
        and _check("device", lambda: jax.devices("qnn")[0].device_kind)
        and _check("trial", _trial, "Run again with JAX_QNN_LOG=debug, and put the output in a bug report.")
    )
    if is_healthy:
        _check("worker", _worker, _REINSTALL, is_needed=False)
        _check("cache", _cache, "Set JAX_QNN_CACHE_DIR to a folder that you can write, or to off.", is_needed=False)
        _check("GPU library", lambda: _library("gpu"), "Only backend=gpu needs it, on a Snapdragon.", is_needed=False)
        _check(
            "CPU library", lambda: _library("cpu"), "Only backend=cpu needs it. A QAIRT SDK has it.", is_needed=False
        )
        for patch in _internals.PATCHES:
            fix = "Update this package, or install an older JAX."
            _check("JAX patch", functools.partial(_patch, patch), fix, is_needed=False)
    return 0 if is_healthy else 1
