"""Lowers debug.print, debug.callback, pure_callback, io_callback and checkify to a custom call that the plugin knows.

All of them go through JAX's `emit_python_callback`, which refuses a platform that it does not know.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax._src import callback as jax_callback
from jax._src import checkify, debugging
from jax._src.interpreters import mlir
from jax.interpreters import mlir as public_mlir
from jaxlib.mlir import ir

from jax_qnn import _callbacks
from jax_qnn._internals.backends import PLATFORM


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
    call = mlir.custom_call(
        _callbacks.TARGET,
        result_types=[*array_types, *(token.type for token in tokens)],
        operands=[*operands, *tokens],
        backend_config={"key": ir.StringAttr.get(registered.key)},
        has_side_effect=has_side_effect,
    )
    if sharding is not None and not (tokens and result_avals):  # it has an entry for each result, or one for the token
        mlir.set_sharding(ctx.module_context, call, sharding)
    results = list(call.results)
    return results[: len(result_avals)], results[-1] if tokens else None, registered


def install() -> None:
    _callbacks.install_handler()
    emit_for_others = jax_callback.emit_python_callback

    def emit_python_callback(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        emit: Any = _emit if tuple(ctx.module_context.platforms) == (PLATFORM,) else emit_for_others
        return emit(ctx, *args, **kwargs)

    jax_callback.emit_python_callback = public_mlir.emit_python_callback = emit_python_callback
    rules: list[tuple[Any, Any]] = [
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
        (checkify.check_p, checkify.check_lowering_rule),
    ]
    for primitive, rule in rules:
        mlir.register_lowering(primitive, rule, platform=PLATFORM)
