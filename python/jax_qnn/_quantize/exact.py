"""Finds what must not be rounded, since no grid could hold it: masks, angles, and spectra before a logarithm."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from jax_qnn._quantize.dataflow import SELECTIONS, VIEWS, Dataflow, Eqn, Var, kind
from jax_qnn._quantize.flatten import PRODUCTS, is_float
from jax_qnn._quantize.layers import depth_of
from jax_qnn._quantize.model import Model

MASK, ANGLE, SPECTRUM = "it holds a mask's fill", "it is a position or an angle", "a logarithm is taken of it"

# A fill is what a program puts in place of a hidden element: -1e4, -1e9, -inf or the largest float.
_LEAST_FILL = 9984  # 1e4 in bfloat16
_LEAST_POSITIVE_FILL = 1e9  # a smaller one may be a factor, such as 32768 for audio
_DEEPEST_ANGLE = 4  # positions have a few coordinates at most

_MOVES = VIEWS | SELECTIONS | {"concatenate", "stack", "pad", "tile", "gather", "dynamic_update_slice", "scatter"}
_SUMS = frozenset({"add", "add_any", "sub", "neg", "reduce_sum", "reduce_window_sum"})
_CLAMPS = frozenset({"max", "min", "clamp"})


class Exact(NamedTuple):
    """Each with its reason."""

    layers: dict[str, str]
    points: dict[str, str]


def has_fills(values: Any) -> bool:
    numbers = np.asarray(values, np.float32)
    return bool(numbers.size and (numbers.min() <= -_LEAST_FILL or numbers.max() >= _LEAST_POSITIVE_FILL))


def is_fill(values: Any) -> Any:
    """For each element of an array that holds fills, whether it is one, perhaps with a logit added."""
    return np.abs(values) >= _LEAST_FILL / 2


def looks_like_a_mask(values: Any) -> bool:
    """Whether an argument has fills, all alike, beside ordinary numbers."""
    numbers = np.asarray(values, np.float32)
    return (
        has_fills(numbers)
        and numbers.max() < np.inf
        and np.unique(numbers[np.abs(numbers) > _LEAST_FILL / 16]).size == 1
    )


def _floats(variables: Iterable[Var]) -> list[Var]:
    return [var for var in variables if not isinstance(var, core.Literal) and is_float(var)]


def _walk_back(flow: Dataflow, starts: Iterable[Var], sources: Callable[[Eqn], Iterable[Var]]) -> set[Var]:
    """`starts`, and all that is reached from them through the `sources` of each maker."""
    found, pending = set(), list(starts)
    while pending:
        var = pending.pop()
        if not flow.is_constant(var) and is_float(var) and var not in found:
            found.add(var)
            pending += sources(eqn) if (eqn := flow.maker(var)) else []
    return found


# ---- Masks


def _passes_fills(flow: Dataflow, eqn: Eqn, filled: list[Var]) -> bool:
    if kind(eqn) == "div":
        return eqn.invars[0] in filled and not flow.is_constant(eqn.invars[0])
    if kind(eqn) in _CLAMPS:  # max(x, 0) removes a fill, and max(x, -1e9) neither removes nor adds one
        bounds = [var for var in eqn.invars if flow.is_constant(var) and flow.distinct_elements(var) == 1]
        return all(var in filled for var in bounds) and len(filled) > len(bounds)
    return kind(eqn) in _MOVES | _SUMS | {"mul", "select_n"}


def _selects_a_fill(flow: Dataflow, eqn: Eqn) -> bool:
    """As where(is_valid, distance, 1e6) does."""
    numbers = (flow.number(var) for var in eqn.invars[1:]) if kind(eqn) == "select_n" else ()
    return any(number is not None and abs(number) >= _LEAST_FILL for number in numbers)


def find_masked(flow: Dataflow, masks: Collection[Var]) -> set[Var]:
    """The variables that may hold fills. `masks` are the arguments that do."""
    constants = (var for var in _floats(flow.constants) if flow.is_known(var))
    masked = {*masks, *(var for var in constants if has_fills(flow.constants[var]))}

    def is_masked(var: Var) -> bool:
        return is_float(var) and has_fills(var.val) if isinstance(var, core.Literal) else var in masked

    for eqn in flow.jaxpr.eqns:
        filled = list(filter(is_masked, eqn.invars))
        if (filled and _passes_fills(flow, eqn, filled)) or _selects_a_fill(flow, eqn):
            masked.update(_floats(eqn.outvars))
    return masked


# ---- Angles


def _learned(flow: Dataflow) -> set[Var]:
    """What follows a real layer, and so is no function of positions alone."""
    learned: set[Var] = set()
    for eqn in flow.jaxpr.eqns:
        is_layer = kind(eqn) in PRODUCTS and depth_of(eqn) > _DEEPEST_ANGLE and flow.varying(eqn)
        if is_layer or learned.intersection(flow.varying(eqn)):
            learned.update(_floats(eqn.outvars))
    return learned


def _is_counted(flow: Dataflow, var: Var) -> bool:
    """Whether it is made of integers that are wider than a sample of an image or of sound."""
    eqn = flow.maker(flow.before_views(var))
    if kind(eqn) != "convert_element_type":
        return False
    dtype = eqn.invars[0].aval.dtype  # type: ignore[union-attr]
    return bool(np.issubdtype(dtype, np.integer) and dtype.itemsize >= 4)


def _find_angles(flow: Dataflow) -> set[Var]:
    """What a sine or a cosine is taken of, and outer products of positions. Later ones exceed any calibrated range."""
    learned, eqns = _learned(flow), flow.jaxpr.eqns
    starts = [eqn.invars[0] for eqn in eqns if kind(eqn) in ("sin", "cos")]
    outer_products = (eqn for eqn in eqns if kind(eqn) == "dot_general" and depth_of(eqn) == 1)
    starts += [eqn.outvars[0] for eqn in outer_products if all(_is_counted(flow, var) for var in flow.varying(eqn))]
    return _walk_back(flow, (var for var in starts if var not in learned), flow.varying)


def is_sinusoid(flow: Dataflow, var: Var) -> bool:
    """Whether it only holds sines and cosines, which span -1 to 1 whatever the samples' positions were."""
    moved = _walk_back(flow, [var], lambda eqn: flow.varying(eqn) if kind(eqn) in _MOVES else [])
    return {kind(flow.maker(each)) for each in moved} - _MOVES in ({"sin"}, {"cos"}, {"sin", "cos"})


# ---- Spectra


def _is_magnitude(flow: Dataflow, eqn: Eqn | None) -> bool:
    if kind(eqn) == "mul":
        return len(flow.varying(eqn)) == 1 and not any(map(flow.is_constant, eqn.invars))  # type: ignore[union-attr]
    return kind(eqn) in ("abs", "square", "integer_pow")


def _is_filter_bank(flow: Dataflow, product: Eqn) -> bool:
    weights = [var for var in product.invars if flow.is_constant(var)]
    return len(weights) == 1 and flow.is_known(weights[0]) and bool(flow.evaluate(weights[0]).min(initial=0) >= 0)


def _find_spectra(flow: Dataflow) -> set[Var]:
    """log(|x @ fourier| ** 2 @ mel + epsilon) tells apart powers that are a millionth of the largest."""

    def powers(eqn: Eqn) -> list[Var]:
        operands = flow.varying(eqn)
        if kind(eqn) in PRODUCTS:
            return operands if _is_filter_bank(flow, eqn) else []
        if len(operands) > 1 and kind(eqn) not in _MOVES:
            is_power = kind(eqn) == "add" and all(_is_magnitude(flow, flow.maker(var)) for var in operands)
            return operands if is_power else []
        is_monotone = kind(eqn) in _MOVES | _SUMS | _CLAMPS | {"mul", "div", "sqrt", "pow"}
        return operands if is_monotone and not _is_magnitude(flow, eqn) else []

    found = _walk_back(flow, [eqn.invars[0] for eqn in flow.jaxpr.eqns if kind(eqn) in ("log", "log1p")], powers)
    amplitudes = [eqn.invars[0] for var in found if (eqn := flow.maker(var)) and _is_magnitude(flow, eqn)]
    found |= _walk_back(flow, amplitudes, lambda eqn: flow.varying(eqn) if kind(eqn) in _MOVES else [])
    learned = _learned(flow)
    transforms = [eqn for var in found if (eqn := flow.maker(var)) and kind(eqn) in PRODUCTS]
    return found | {var for eqn in transforms for var in flow.varying(eqn) if var not in learned}


def find_exact(whole: Model, masks: Collection[int] = ()) -> Exact:
    """`masks` are the positions of the arguments that hold fills."""
    exact = Exact({}, {})
    reasons: dict[Var, str] = {}
    for model in whole.with_inner():
        flow = model.flow
        reasons |= dict.fromkeys(_find_spectra(flow), SPECTRUM) | dict.fromkeys(_find_angles(flow), ANGLE)
        reasons |= dict.fromkeys(find_masked(flow, [flow.jaxpr.invars[i] for i in masks if model is whole]), MASK)
    exact.points.update({point.name: reasons[point.var] for point in whole.points if point.var in reasons})
    for layer in whole.layers:
        if layer.weights is not None and layer.outputs[0] in reasons:
            is_exact = layer.kind == "embedding" or reasons[layer.outputs[0]] != MASK
            if is_exact and all(var in reasons for var in layer.inputs):
                exact.layers[layer.name] = reasons[layer.outputs[0]]
    return exact
