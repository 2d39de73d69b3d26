"""jax_qnn.load: runs an exported file as an app would."""

import concurrent.futures
import dataclasses
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from ctypes import c_void_p
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_qnn import _native
from jax_qnn._files import user_path
from jax_qnn._library import Type, check, library, options_of, type_of

_MODEL_OPTIONS = ("checksums", "manifest")
_NARROWER = {"float64": "float32", "int64": "int32", "uint64": "uint32", "complex128": "complex64"}


def get_cmake_dir() -> Path:
    """The folder of libjaxqnn's CMake package, for `-DJaxQnn_DIR`."""
    return _native.PLUGIN_PATH.parent / "cmake" / "JaxQnn"


@dataclasses.dataclass(frozen=True)
class Port:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    inputs: list[Port]
    outputs: list[Port]


@dataclasses.dataclass(frozen=True)
class Run:
    """What happened to the NPU graphs in one call; see JaxQnnReport in jax_qnn.h."""

    device: str
    launches: int
    host_runs: int
    verifications: int


def _listed(item_at: Callable[[Any, int], Any], owner: Any) -> Iterator[Any]:
    return itertools.takewhile(bool, (item_at(owner, index) for index in itertools.count()))


def _ports(port_at: Callable[[Any, int], Any], owner: Any) -> list[Port]:
    ports = (pointer.contents for pointer in _listed(port_at, owner))
    return [Port(p.name.decode(), jnp.dtype(p.type.dtype.decode()), tuple(p.type.shape[: p.type.rank])) for p in ports]


def _as_array(value: Any, ports: Iterable[Port]) -> np.ndarray[Any, Any]:
    """As `jax.jit` takes it: 64 bits become 32, unless one of the ports has that type."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=")
    if all(port.dtype != dtype for port in ports):
        dtype = _NARROWER.get(dtype.name, dtype)
    return np.require(array, dtype, ["C", "A"])


def _run_interruptibly(call: c_void_p, state: c_void_p | None) -> None:
    """The run has a thread of its own, so that Ctrl+C reaches this one, and cancels it."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        run = pool.submit(library().call_run, call, state)
        try:
            status = run.result()
        except BaseException:
            while not concurrent.futures.wait([run], timeout=0.01).done:
                library().call_cancel(call)
            _native.extension().status_destroy(run.result())
            raise
    check(status)


class State:
    """The arrays that a model keeps from call to call, by name. They start as zeros. Reads and writes copy."""

    def __init__(self, model: c_void_p) -> None:
        self.ports = _ports(library().model_state, model)
        self._handle = c_void_p()
        check(library().state_create(model, self._handle))
        weakref.finalize(self, library().state_destroy, self._handle)

    def _index(self, key: str | int) -> int:
        found = [index for index, port in enumerate(self.ports) if key in (port.name, index)]
        if len(found) != 1:
            raise KeyError(f"{key!r} is not one name or position among {[port.name for port in self.ports]}")
        return found[0]

    def __getitem__(self, key: str | int) -> np.ndarray[Any, Any]:
        index = self._index(key)
        array = np.empty(self.ports[index].shape, self.ports[index].dtype)
        check(library().state_read(self._handle, index, type_of(array), array.ctypes.data))
        return array

    def __setitem__(self, key: str | int, value: Any) -> None:
        index = self._index(key)
        array = _as_array(value, [self.ports[index]])
        check(library().state_write(self._handle, index, type_of(array), array.ctypes.data))

    def reset(self) -> None:
        check(library().state_reset(self._handle))


class Model:
    """An exported file. Calling it runs one of its functions, and calls from several threads take turns."""

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        runtime, self._handle = c_void_p(), c_void_p()
        check(
            library().runtime_create(options_of({n: v for n, v in options.items() if n not in _MODEL_OPTIONS}), runtime)
        )
        own = options_of({name: options.get(name) for name in _MODEL_OPTIONS})
        status = library().model_open(runtime, os.fsencode(path), own, self._handle)
        library().runtime_destroy(runtime)
        check(status, ValueError if path.exists() else FileNotFoundError)
        weakref.finalize(self, library().model_destroy, self._handle)
        self._functions = {
            handle: Function(
                library().function_name(handle).decode(),
                _ports(library().function_input, handle),
                _ports(library().function_output, handle),
            )
            for handle in _listed(library().model_function, self._handle)
        }
        self._calls: dict[int, c_void_p] = {}
        self._lock = threading.Lock()
        self.functions = list(self._functions.values())
        self.state = self.new_state()
        self.last_run: Run | None = None

    def new_state(self) -> State:
        return State(self._handle)

    def _call_for(self, function: int) -> c_void_p:
        if function not in self._calls:
            call = c_void_p()
            check(library().call_create(function, call))
            weakref.finalize(self, library().call_destroy, call)
            self._calls[function] = call
        return self._calls[function]

    def _find(self, name: str | None, types: list[Type]) -> int:
        named = [handle for handle, function in self._functions.items() if name in (None, function.name)]
        if len(named) == 1 and len(types) == len(self._functions[named[0]].inputs):
            return int(named[0])  # binding then says which input is wrong
        found = c_void_p()
        inputs = (Type * (len(types) + 1))(*types)
        check(library().model_find_function(self._handle, name and name.encode(), inputs, len(types), found))
        return found.value or 0

    def __call__(
        self, *inputs: Any, function: str | None = None, state: State | None = None
    ) -> list[np.ndarray[Any, Any]]:
        """Runs the function that has this name and takes the arrays among `inputs`, and returns its outputs."""
        ports = [port for each in self.functions for port in each.inputs]
        arrays = [_as_array(leaf, ports) for leaf in jax.tree.leaves(inputs)]
        types = [type_of(array) for array in arrays]
        handle = self._find(function, types)
        outputs = [np.empty(port.shape, port.dtype) for port in self._functions[handle].outputs]
        with self._lock:
            call = self._call_for(handle)
            for index, array in enumerate(arrays):
                check(library().call_bind_input(call, index, types[index], array.ctypes.data))
            for index, array in enumerate(outputs):
                check(library().call_bind_output(call, index, type_of(array), array.ctypes.data))
            _run_interruptibly(call, (self.state if state is None else state)._handle)
            report = library().call_report(call).contents
            self.last_run = Run(report.description.decode(), report.launches, report.host_runs, report.verifications)
        return outputs

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(function.name for function in self.functions))
        return f"<jax_qnn.Model of {names}. {library().model_description(self._handle).decode()}>"


def load(path: str | os.PathLike[str], /, **options: Any) -> Model:
    """Opens a bundle, or a context binary with its manifest, with the code that an app would.

    Args:
        path: A file from `jax_qnn.export`.
        **options: Those of libjaxqnn's runtimes and models, such as `npu="preferred"` and `soc`.
    """
    return Model(user_path(path), options)
