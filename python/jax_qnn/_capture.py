"""Hands the plugin a call exactly as JAX would make it, without running it."""

import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jax_qnn import _native
from jax_qnn._internals.jitted import is_jitted
from jax_qnn._jit import QnnFunction, as_qnn_function


@dataclasses.dataclass(frozen=True)
class Call:
    handle: int
    """The plugin's, for one of its functions to consume."""
    results: Any
    """The pytree that the function returns, with shapes for leaves."""


def capture(f: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any], borrows: bool = False) -> Call:
    """`borrows` promises that the arrays will not change while the plugin has the call, so it need not copy them."""
    if not callable(f):
        raise TypeError(f"expected a function, but got {type(f).__name__}")
    if isinstance(f, types.MethodType) and (isinstance(f.__func__, QnnFunction) or is_jitted(f.__func__)):
        args, f = (f.__self__, *args), f.__func__
    extension = _native.extension()
    with jax.disable_jit(False):
        jitted = as_qnn_function(f, options).specialize(args, {})
        # Tracing may run other computations, so it comes before the capture, and the call finds it done.
        results = jitted.trace(*args).out_info
        extension.capture_next_call()
        if borrows:
            extension.set_sources_immutable(True)
        failure = None
        try:
            jitted(*args)
        except Exception as error:
            failure = error
        finally:
            if borrows:
                extension.set_sources_immutable(False)
            handle = extension.take_call()
    if not handle:
        raise failure or ValueError("this needs concrete arguments, and a function that runs on the qnn device")
    return Call(handle, results)


def name_of(f: Callable[..., Any]) -> str:
    return str(getattr(f, "__name__", "the function"))
