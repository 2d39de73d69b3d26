"""The bodies of loops and branches, as functions that can be quantized and then put back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax

from jax_qnn._quantize.dataflow import Dataflow, Eqn, kind
from jax_qnn._quantize.flatten import has_products, inline, scan_sizes

Function = Callable[[Sequence[Any]], list[Any]]


class Body(NamedTuple):
    label: str
    """What the names of its layers have after that of the loop or the cond."""
    jaxpr: Any
    constants: dict[int, Any]
    """By position, the arguments that are the same on every call, such as weights."""

    def varying(self, arguments: Sequence[Any]) -> list[Any]:
        return [x for i, x in enumerate(arguments) if i not in self.constants]

    def input_types(self) -> list[Any]:
        avals = self.varying(self.jaxpr.in_avals)
        return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in avals]  # type: ignore[no-untyped-call]

    def call(self, *varying: Any) -> list[Any]:
        rest = iter(varying)
        count = len(self.constants) + len(varying)
        return inline(self.jaxpr, [self.constants[i] if i in self.constants else next(rest) for i in range(count)])


def _is_plain_loop(eqn: Eqn) -> bool:
    """Under vmap, a while loop may have a condition for each row, which lax.while_loop does not take."""
    condition = eqn.params["cond_jaxpr"]
    return not condition.out_avals[0].shape and not any(map(has_products, condition.eqns))


def bodies_of(flow: Dataflow, eqn: Eqn) -> list[Body]:
    """None, unless `eqn` is a while loop, a scan or a cond of arrays that has products."""
    params = eqn.params
    if not has_products(eqn) or not all(isinstance(var.aval, jax.core.ShapedArray) for var in eqn.invars):
        return []
    if kind(eqn) == "while" and _is_plain_loop(eqn):
        jaxprs, unchanging = {"": params["body_jaxpr"]}, eqn.invars[params["cond_nconsts"] :][: params["body_nconsts"]]
    elif kind(eqn) == "scan":
        jaxprs, unchanging = {"": params["jaxpr"]}, eqn.invars[: scan_sizes(eqn)[0]]
    elif kind(eqn) == "cond" and not params.get("branches_platforms"):
        jaxprs, unchanging = {f"branch_{i}/": each for i, each in enumerate(params["branches"])}, eqn.invars[1:]
    else:
        return []
    constants = {i: flow.value(var) for i, var in enumerate(unchanging) if flow.is_constant(var)}
    return [Body(label, jaxpr, constants) for label, jaxpr in jaxprs.items()]


def _while(eqn: Eqn, operands: Sequence[Any], body: Function) -> Any:
    first, second = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
    return lax.while_loop(
        lambda carry: inline(eqn.params["cond_jaxpr"], [*operands[:first], *carry])[0],
        lambda carry: body([*operands[first:second], *carry]),
        list(operands[second:]),
    )


def _scan(eqn: Eqn, operands: Sequence[Any], body: Function) -> Any:
    fixed, carried = scan_sizes(eqn)

    def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        results = body([*operands[:fixed], *carry, *rows])
        return results[:carried], results[carried:]

    initial, stacks = list(operands[fixed : fixed + carried]), list(operands[fixed + carried :])
    carry, stacked = lax.scan(step, initial, stacks, eqn.params["length"], eqn.params["reverse"], eqn.params["unroll"])
    return [*carry, *stacked]


def with_bodies(eqn: Eqn, operands: Sequence[Any], bodies: Sequence[Function]) -> list[Any]:
    """The results of `eqn`, with these functions in place of its own bodies."""
    if kind(eqn) == "cond":
        return list(lax.switch(operands[0], bodies, list(operands[1:])))
    return list((_while if kind(eqn) == "while" else _scan)(eqn, operands, bodies[0]))
