"""Finds the tensors of a CNN that meet in concatenations. The NPU joins images only on one grid, so each part that was
rounded to another costs it a conversion."""

import dataclasses

from jax_qnn._quantize.dataflow import Var, is_view, kind
from jax_qnn._quantize.model import Model


@dataclasses.dataclass
class Joins:
    groups: list[set[str]] = dataclasses.field(default_factory=list)
    """The parts of a concatenation, with the tensors that are cut from its result, and so on through further ones."""
    whole_of: dict[str, str] = dataclasses.field(default_factory=dict)
    """For a part that nothing else reads, the tensor that the concatenation makes."""


def _only_whole(model: Model, var: Var) -> str | None:
    flow = model.flow
    while (eqn := flow.only_reader(var)) and is_view(eqn):
        var = eqn.outvars[0]
    if eqn is None or kind(eqn) != "concatenate":
        return None
    return model.tensor_of.get(eqn.outvars[0]) or _only_whole(model, eqn.outvars[0])


def _add_joins(model: Model, joins: Joins) -> None:
    groups: list[set[str]] = []
    joined: dict[Var, str] = {}  # for each variable that holds joined parts, one of those
    for eqn in model.flow.jaxpr.eqns:
        if kind(eqn) == "concatenate" and not any(map(model.flow.is_constant, eqn.invars)):
            parts = [joined.get(var) or model.tensor_of.get(var, "") for var in eqn.invars]
        elif model.keeps_grid(eqn) and not model.flow.is_constant(eqn.invars[0]):
            parts = [joined.get(eqn.invars[0], "")]
        else:
            continue
        if not all(parts):
            continue
        joined |= dict.fromkeys(eqn.outvars, parts[0])
        met = {*parts, *(model.tensor_of[var] for var in eqn.outvars if var in model.tensor_of)}
        groups = [group for group in groups if not group & met] + [met.union(*(x for x in groups if x & met))]

    for group in groups:
        made = [point for tensor in group if (point := model.tensors[tensor]).is_output]
        if any(point.layer.kind == "conv" for point in made):
            joins.groups.append(group)
            joins.whole_of |= {model.tensor_of[p.var]: whole for p in made if (whole := _only_whole(model, p.var))}


def find_joins(model: Model) -> Joins:
    joins = Joins()
    for inner in model.with_inner():
        _add_joins(inner, joins)
    return joins
