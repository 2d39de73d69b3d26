"""Asks the compiler where a function's softmaxes and norms are, since a rounding inside one would hide it."""

import json
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core
from jax.extend.mlir import serialize_portable_artifact
from jax.extend.mlir.dialects import stablehlo

from jax_qnn import _native
from jax_qnn._internals.backends import PLATFORM
from jax_qnn._quantize.dataflow import Dataflow, Eqn, Var, is_view, kind
from jax_qnn._quantize.flatten import apply, is_float
from jax_qnn._quantize.layers import ELEMENTWISE

_MOVES = frozenset({"reshape", "transpose", "broadcast_in_dim", "squeeze", "convert_element_type", "slice", "tile"})
# What a pattern or its logits can be made of. The rest, such as loops and collectives, might not lower on its own.
_LOWERED = ELEMENTWISE | _MOVES | {"reduce_sum", "reduce_max", "dot_general", "is_finite", "and", "or", "not"}
_SHARDINGS = ("sharding", "out_sharding")


class Pattern(NamedTuple):
    op: str
    """The compiler's name for it, such as "layer_norm"."""
    eqns: set[Eqn]
    inner: set[Var]
    """What those equations make, apart from the pattern's result."""


def _is_plain(var: Var) -> bool:
    """Whether it is an array of numbers, whose shape is known."""
    aval = var.aval
    is_numeric = isinstance(getattr(aval, "dtype", None), np.dtype) and aval.dtype != jax.dtypes.float0
    return is_numeric and all(isinstance(size, int) for size in aval.shape)


def _is_identity(eqn: Eqn) -> bool:
    """Such as stop_gradient or a sharding constraint."""
    return is_view(eqn) and kind(eqn) not in _MOVES


def _is_lowered(eqn: Eqn) -> bool:
    return (kind(eqn) in _LOWERED or _is_identity(eqn)) and all(map(_is_plain, (*eqn.invars, *eqn.outvars)))


def _bytecode(flow: Dataflow, eqns: list[Eqn], results: list[Var]) -> bytes:
    """`eqns` as StableHLO. All that they read is an argument, but for single numbers, so no weight is copied."""
    made = {var for eqn in eqns for var in eqn.outvars}
    read = dict.fromkeys(var for eqn in eqns for var in eqn.invars if not isinstance(var, core.Literal))
    numbers = {
        var: np.asarray(value, var.aval.dtype)
        for var, value in flow.constants.items()
        if var in read and var.aval.size == 1 and not isinstance(value, jax.core.Tracer)
    }
    arguments = [var for var in read if var not in made and var not in numbers]

    def program(*given: Any) -> list[Any]:
        values = numbers | dict(zip(arguments, given, strict=True))
        for eqn in eqns:
            operands = [var.val if isinstance(var, core.Literal) else values[var] for var in eqn.invars]
            unsharded = {name: None for name in _SHARDINGS if name in eqn.params}
            outputs = operands if _is_identity(eqn) else apply(eqn, operands, **unsharded)
            values.update(zip(eqn.outvars, outputs, strict=True))
        return [values[var] for var in results]

    types = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in arguments]  # type: ignore[no-untyped-call]
    module = jax.jit(program).trace(*types).lower(lowering_platforms=(PLATFORM,)).compiler_ir()
    version = stablehlo.get_smaller_version(stablehlo.get_current_version(), _native.newest_stablehlo())
    return bytes(serialize_portable_artifact(module, version, True))


def find_patterns(flow: Dataflow) -> list[Pattern]:
    """The softmaxes, log-softmaxes and norms that the compiler will raise. It needs no device and no QNN library."""
    eqns = [eqn for eqn in flow.jaxpr.eqns if _is_lowered(eqn)]
    if not any(kind(eqn) == "reduce_sum" for eqn in eqns):
        return []
    variables = (var for eqn in eqns for var in (*eqn.invars, *eqn.outvars))
    results = list(dict.fromkeys(var for var in variables if not flow.is_constant(var) and is_float(var)))
    patterns = []
    for found in json.loads(_native.find_normalizers(_bytecode(flow, eqns, results))):
        inner, roots = ({results[i] for i in found[key]} for key in ("inner", "roots"))
        if roots:  # a norm of weights has none
            patterns.append(Pattern(found["op"], {flow.maker(var) for var in inner | roots}, inner))
    return patterns
