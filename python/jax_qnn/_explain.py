"""jax_qnn.explain."""

import types
from collections.abc import Callable
from typing import Any

import jax

from jax_qnn import _native
from jax_qnn._internals.jitted import is_jitted
from jax_qnn._jit import QnnFunction, as_qnn_function
from jax_qnn._report import Report


def explain(f: Callable[..., Any], /, *args: Any, **options: Any) -> Report:
    """Plans `f(*args)` as a call would, and reports what runs where. It runs no callback, and donates nothing.

    `f` may be plain or jitted. `options` are those of `jax_qnn.jit`, and override those that `f` has. Without any, the
    report of a function from `jax_qnn.jit` includes what its calls so far have changed.
    """
    if isinstance(f, types.MethodType) and (isinstance(f.__func__, QnnFunction) or is_jitted(f.__func__)):
        args, f = (f.__self__, *args), f.__func__
    extension = _native.extension()
    with jax.disable_jit(False):
        jitted = as_qnn_function(f, options).specialize(args, {})
        # Tracing may run other computations, so it comes before the diversion, and the call finds it done.
        jitted.trace(*args)
        extension.capture_next_call()
        failure = None
        try:
            jitted(*args)
        except Exception as error:
            failure = error
        finally:
            report = extension.take_call()
    if not report:
        raise failure or ValueError("explain needs concrete arguments, and a function that runs on the qnn device")
    return Report.from_json(_native.read_report(report, jax.errors.JaxRuntimeError))
