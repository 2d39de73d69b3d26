"""Lowers debug.print, debug.callback, pure_callback, io_callback and checkify to a custom call that the plugin knows.

All of them go through JAX's `emit_python_callback`, which refuses a platform that it does not know.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.mlir import ir
from jax.interpreters import mlir

from jax_qnn import _callbacks
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._internals.patch import Function, Patch, private


def _emit(
    ctx: Any,
    callback: Callable[..., Sequence[Any]],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    sharding: Any = None,
    **_: Any,
) -> tuple[Sequence[Any], Any, Any]:
    """The token, if any, comes last among operands and results, where the Python side need not know of it."""
    registered = _callbacks.Callback(callback, operand_avals, result_avals)
    ctx.module_context.add_host_callback(registered)  # the executable keeps it alive
    tokens = [token] if token else []
    array_types = [ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype)) for aval in result_avals]
    call = private("interpreters.mlir:custom_call")(
        _callbacks.TARGET,
        result_types=[*array_types, *(token.type for token in tokens)],
        operands=[*operands, *tokens],
        backend_config={"key": ir.StringAttr.get(registered.key)},
        has_side_effect=has_side_effect,
    )
    if sharding is not None and not (tokens and result_avals):  # it has an entry for each result, or one for the token
        private("interpreters.mlir:set_sharding")(ctx.module_context, call, sharding)
    results = list(call.results)
    return results[: len(result_avals)], results[-1] if tokens else None, registered


def _emit_for_any_platform(emit_for_others: Function, ctx: Any, *args: Any, **kwargs: Any) -> Any:
    emit: Function = _emit if tuple(ctx.module_context.platforms) == (PLATFORM,) else emit_for_others
    return emit(ctx, *args, **kwargs)


def _apply() -> None:
    _callbacks.install_handler()
    PATCH.wrap("callback", "emit_python_callback", _emit_for_any_platform)
    mlir.emit_python_callback = private("callback:emit_python_callback")


PATCH = Patch("callbacks", "Python callbacks and jax.debug", _apply)
