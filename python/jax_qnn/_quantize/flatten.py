"""Traces a function into one flat list of equations."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})
_CALLS = frozenset(
    {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat", "remat2"}
)
_LONGEST_UNROLLED_SCAN = 128
_HALF_TYPES = (np.dtype(jnp.float16), np.dtype(jnp.bfloat16))


def is_float(atom: Any) -> bool:
    """Whether a variable or literal holds real floats."""
    dtype = getattr(atom.aval, "dtype", None)
    return dtype is not None and bool(jnp.issubdtype(dtype, jnp.floating))


def has_products(eqn: core.JaxprEqn) -> bool:
    inner = core.jaxprs_in_params(eqn.params)
    return eqn.primitive.name in PRODUCTS or any(has_products(each) for jaxpr in inner for each in jaxpr.eqns)


@contextlib.contextmanager
def at_source_of(eqn: core.JaxprEqn) -> Iterator[None]:
    """Gives what is traced inside the equation's source line and name scope."""
    names = source_info_util.current_name_stack() + eqn.source_info.name_stack
    with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
        yield


def apply(eqn: core.JaxprEqn, operands: Sequence[Any], **changes: Any) -> list[Any]:
    """The results of the equation's primitive on other operands."""
    params = eqn.primitive.get_bind_params(eqn.params | changes)  # type: ignore[no-untyped-call]
    results = eqn.primitive.bind(*operands, **params)  # type: ignore[no-untyped-call]
    return list(results) if eqn.primitive.multiple_results else [results]


def _is_half(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype in _HALF_TYPES


def _widened(x: Any) -> Any:
    if not _is_half(getattr(x, "dtype", None)):
        return x
    if x.ndim > 1:  # the function below would convert weights at once, and so copy them all
        return lax.convert_element_type_p.bind(x, new_dtype=np.dtype(np.float32), weak_type=False, sharding=None)
    return lax.convert_element_type(x, jnp.float32)


def _as_declared(x: Any, atom: Any) -> Any:
    return lax.convert_element_type(x, atom.aval.dtype) if _is_half(getattr(atom.aval, "dtype", None)) else x


def _apply_widened(eqn: core.JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    if eqn.primitive.name == "bitcast_convert_type" or any(core.jaxprs_in_params(eqn.params)):
        return apply(eqn, [*map(_as_declared, operands, eqn.invars)])
    changes = {name: np.dtype(np.float32) for name, value in eqn.params.items() if _is_half(value)}
    return apply(eqn, [*map(_widened, operands)], **changes)


def scan_sizes(eqn: core.JaxprEqn) -> tuple[int, int]:
    """How many operands of a scan are constants, and how many are carried."""
    if "num_consts" in eqn.params:
        return eqn.params["num_consts"], eqn.params["num_carry"]
    constants, carried, _ = eqn.params["ft_in"].unpack()
    return len(constants), len(carried)


def _unroll(eqn: core.JaxprEqn, operands: Sequence[Any], widens: bool) -> list[Any]:
    fixed, carried = scan_sizes(eqn)
    constants, carry, stacks = operands[:fixed], operands[fixed : fixed + carried], operands[fixed + carried :]
    steps = range(eqn.params["length"])
    outputs = {}
    for step in reversed(steps) if eqn.params["reverse"] else steps:
        rows = [lax.index_in_dim(stack, step, keepdims=False) for stack in stacks]
        results = inline(eqn.params["jaxpr"], [*constants, *carry, *rows], widens)
        carry, outputs[step] = results[:carried], results[carried:]
    return [*carry, *(jnp.stack(rows) for rows in zip(*(outputs[step] for step in steps), strict=True))]


def _evaluate(eqn: core.JaxprEqn, operands: Sequence[Any], widens: bool) -> list[Any]:
    name = eqn.primitive.name
    body = eqn.params.get("jaxpr", eqn.params.get("call_jaxpr"))
    if name in _CALLS and body is not None:
        return inline(body, operands, widens)
    if name == "scan" and 0 < eqn.params["length"] <= _LONGEST_UNROLLED_SCAN and has_products(eqn):
        return _unroll(eqn, operands, widens)
    return (_apply_widened if widens else apply)(eqn, operands)


def inline(closed: Any, arguments: Sequence[Any], widens: bool = False) -> list[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(closed, "consts", ()), *arguments], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        with at_source_of(eqn):
            values.update(zip(eqn.outvars, _evaluate(eqn, [*map(read, eqn.invars)], widens), strict=True))
    return [*map(read, jaxpr.outvars)]


def flatten(f: Callable[..., Any], inputs: Sequence[Any], widens: bool) -> tuple[Any, Any]:
    """The closed jaxpr of `f(*inputs)`, with calls inlined and short scans unrolled, and the structure of its result.

    With `widens`, it computes in float32 where `f` has 16-bit floats, which could not hold the levels of a grid.
    """
    with source_info_util.reset_name_stack():
        closed, shapes = jax.make_jaxpr(f, return_shape=True)(*inputs)

        def flat(*arguments: Any) -> list[Any]:
            return [*map(_as_declared, inline(closed, arguments, widens), closed.jaxpr.outvars)]

        return jax.make_jaxpr(flat)(*jax.tree.leaves(inputs)), jax.tree.structure(shapes)
