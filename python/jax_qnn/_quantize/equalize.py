"""Evens out the channels of activations, where that costs nothing at run time.

A tensor has one grid, so a small channel beside a large one gets few levels. Dividing each channel by a gain in the
layer that makes it, and multiplying the weights that read it by the same, leaves the function as it was. Between
convolutions that is called cross-layer equalization, and after a norm, smoothing.
"""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jax_qnn._quantize.calibration import Features
from jax_qnn._quantize.dataflow import Dataflow, Eqn, Var, is_view, kind
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.matrices import Floats, as_matrices, feature_axes, groups_of, result_channel_axes
from jax_qnn._quantize.model import Model

Extremes = np.ndarray[Any, Any]  # the lowest and the highest value of each channel, [2, channels]

_CLAMPS = frozenset({"max", "min", "clamp"})
_REDUCTIONS = frozenset({"reduce_sum", "reduce_max", "reduce_min"})
_WINDOWS = frozenset({"reduce_window_sum", "reduce_window_max"})
_STRENGTHS = (0.5, 0.8)  # at 1, all channels would end at the same size, and none would have room to exceed it
_SMALLEST_GAIN = 2.0**-10
_LEAST_BENEFIT = 1.5  # in squared error
LEAST_BENEFIT_IN_8_BITS = 8
"""Eight bits leave no headroom, so an evened channel clips as soon as it exceeds what the samples showed of it."""
_MOST_GAIN_IN_16_BITS, _SHARE_OF_OUTLIERS = 16, 0.01
_MOST_HARM_TO_WEIGHTS = 1.2  # which are all that matters beside 16-bit activations
_HEADROOM = 1.5


@dataclasses.dataclass(eq=False)
class Channels:
    """Variables that must all get the same gains."""

    axes: dict[Var, int] = dataclasses.field(default_factory=dict)
    sources: dict[Var, Layer] = dataclasses.field(default_factory=dict)
    """Those that are divided. The rest follow from them."""
    readers: list[Layer] = dataclasses.field(default_factory=list)
    ceiling: float = math.inf
    """As the 6 of a ReLU6 on the way, which stays as it is."""

    @property
    def name(self) -> str:
        return self.readers[0].name

    @property
    def count(self) -> int:
        var, axis = next(iter(self.axes.items()))
        return int(var.aval.shape[axis])

    def along(self, var: Var, vector: Any) -> Any:
        return vector.reshape([-1 if axis == self.axes[var] else 1 for axis in range(var.aval.ndim)])


# ---- Following an axis


def _axis_map(eqn: Eqn, operand: Var) -> dict[int, int]:
    """Where the result has those of the operand's axes that come through whole."""
    before, after, params = operand.aval.shape, eqn.outvars[0].aval.shape, eqn.params
    pairs = [(axis, axis) for axis in range(len(before))]
    if kind(eqn) == "transpose":
        pairs = [(axis, i) for i, axis in enumerate(params["permutation"])]
    elif kind(eqn) == "broadcast_in_dim":
        pairs = list(enumerate(params["broadcast_dimensions"]))
    elif kind(eqn) == "squeeze" or (kind(eqn) == "reshape" and params["dimensions"] is None):
        places = {(math.prod(after[:i]), size): i for i, size in enumerate(after)}
        pairs = [(i, places[key]) for i, size in enumerate(before) if (key := (math.prod(before[:i]), size)) in places]
    elif kind(eqn) == "reshape":
        pairs = []
    elif kind(eqn) in _REDUCTIONS:
        pairs = [(axis, i) for i, axis in enumerate(a for a in range(len(before)) if a not in params["axes"])]
    elif kind(eqn) in _WINDOWS:
        pairs = [(i, j) for i, j in pairs if params["window_dimensions"][i] == 1 and not any(params["padding"][i])]
    elif kind(eqn) == "pad":
        pairs = [(i, j) for i, j in pairs if not any(params["padding_config"][i])]
    return {i: j for i, j in pairs if before[i] == after[j]}


def _carriers(model: Model, eqn: Eqn) -> list[Var]:
    """The operands that, multiplied by a positive gain, multiply the result by it."""
    flow, operands = model.flow, model.flow.varying(eqn)
    numbers = (
        [flow.number(var) for var in eqn.invars if flow.is_constant(var)] if kind(eqn) in {*_CLAMPS, "pad"} else []
    )
    if is_view(eqn) or kind(eqn) in _REDUCTIONS | _WINDOWS | {"slice"}:
        return operands
    if kind(eqn) == "pad":
        return operands if numbers in ([0], [-math.inf]) else []
    if kind(eqn) in _CLAMPS and numbers:
        low, high = flow.limits(eqn.outvars[0])
        has_range = high == math.inf or eqn.outvars[0] in model.tensor_of  # which tells how near the ceiling it comes
        is_rectifier = len(operands) == 1 and None not in numbers and low in (0, -math.inf) and high > 0
        return operands if is_rectifier and has_range else []
    if kind(eqn) in ("add", "sub", "max", "min"):
        return [] if any(map(flow.is_constant, eqn.invars)) else operands
    if kind(eqn) == "div" and flow.is_constant(eqn.invars[1]):
        return operands
    if kind(eqn) == "mul" and eqn.invars[0] is not eqn.invars[1]:  # of a gated array, the array and not its gate

        def rank(var: Var) -> tuple[int, bool]:
            layer = model.layer_of.get(flow.maker(flow.before_views(var)))
            return flow.distinct_elements(var), layer is not None and layer.weights is not None

        return [max(operands, key=rank)]
    return []


def _before_clamps(flow: Dataflow, layer: Layer) -> Var:
    var = layer.outputs[0]
    while (eqn := flow.maker(var)) in layer.eqns[1:] and (kind(eqn) in _CLAMPS or is_view(eqn)):
        (var,) = flow.varying(eqn)
    return var


def _can_fold(flow: Dataflow, layer: Layer, var: Var, axis: int | None) -> bool:
    """Whether the compiler folds a factor along that axis of `var` into the layer's weights, or into its gains."""
    while axis is not None and (eqn := flow.maker(var)) is not layer.eqns[0]:
        (var,) = flow.varying(eqn)
        axis = {after: before for before, after in _axis_map(eqn, var).items()}.get(axis)
    if layer.kind != "norm":
        return axis in result_channel_axes(layer)
    sums = [eqn for eqn in layer.eqns if kind(eqn) == "reduce_sum"]
    return all(tuple(eqn.params["axes"]) == (axis,) and eqn.invars[0].aval.shape == var.aval.shape for eqn in sums)


def _flood(model: Model, ends: Mapping[Var, Layer], can_read: set[Layer], start: Layer) -> Channels | None:
    """All that shares its gains with the input of `start`; None if some op on the way would notice them."""
    flow, found = model.flow, Channels()
    pending: list[tuple[Var, int | None]] = [(start.inputs[0], axis) for axis in feature_axes(start) or []]
    while pending:
        var, axis = pending.pop()
        if axis is None or var in flow.results or found.axes.get(var, axis) != axis:
            return None
        if var in found.axes:
            continue
        found.axes[var], maker = axis, flow.maker(var)
        if var in ends and _can_fold(flow, ends[var], var, axis):
            found.sources[var] = ends[var]
        elif maker and (operands := _carriers(model, maker)):
            pending += [(x, {j: i for i, j in _axis_map(maker, x).items()}.get(axis)) for x in operands]
            found.ceiling = min(found.ceiling, flow.limits(var)[1] if kind(maker) in _CLAMPS else math.inf)
        else:
            return None
        for eqn in flow.readers(var):
            layer = model.layer_of.get(eqn)
            if layer and layer in can_read and eqn is layer.eqns[0] and feature_axes(layer) == [axis]:
                found.readers.append(layer)
            elif var in _carriers(model, eqn) and eqn.outvars[0] not in ends:
                pending.append((eqn.outvars[0], _axis_map(eqn, var).get(axis)))
            else:
                return None
    return found


def find_channels(whole: Model) -> list[Channels]:
    """Every set of variables that could be equalized. Weights that several layers use cannot take one's gains."""
    uses = collections.Counter(whole.first_with_weights_of.values())
    weighted = [layer for layer in whole.layers if uses[layer] == 1 and feature_axes(layer)]
    found: list[Channels] = []
    for model in whole.with_inner():
        readers = [layer for layer in weighted if layer.flow is model.flow]
        norms = [layer for layer in model.layers if layer.kind == "norm" and layer.flow is model.flow]
        ends = {_before_clamps(model.flow, layer): layer for layer in readers + norms}
        open_readers = set(readers)
        for layer in readers:
            if layer in open_readers and (channels := _flood(model, ends, set(readers), layer)):
                found.append(channels)
                open_readers -= set(channels.readers)
    return found


# ---- Choosing the gains


@dataclasses.dataclass
class Reader:
    """A layer's weights, each channel's relative to the size of its result."""

    largest: Floats
    """Over the taps, [groups, channels, features]."""
    squares: Floats
    """For each feature, summed over channels and taps."""
    variances: Floats
    """For each feature, times the count of taps."""
    extremes: Extremes

    @staticmethod
    def of(layer: Layer, weights: Floats, features: Features, extremes: Extremes) -> "Reader":
        matrices = as_matrices(layer, weights)
        variances = np.maximum(features.deviation, _sizes(extremes) / 16).reshape(groups_of(layer), -1, 1) ** 2
        squares = np.einsum("gcft,gcft->gcf", matrices, matrices)
        signals = squares @ variances
        signals += 0.01 * np.median(signals) + 1e-30
        largest = np.abs(matrices).max(-1) / np.sqrt(signals)
        return Reader(largest, (squares / signals).sum(1).reshape(-1), variances * matrices.shape[-1], extremes)

    def noise(self, gains: Floats) -> Any:
        """The squared errors of the result, from rounding the input to 8 bits and from rounding the weights."""
        step = np.ptp(self.extremes / gains) / 255
        by_group = gains.reshape(len(self.largest), 1, -1)
        weight_steps = (self.largest * by_group).max(-1) / 127
        inputs = (self.variances / by_group.swapaxes(1, 2) ** 2).sum(1)
        return np.array([step**2 * (self.squares * gains**2).sum(), (weight_steps**2 * inputs).sum()]) / 12


class Gains(NamedTuple):
    values: Floats
    """At most 1 each."""
    benefit: float
    """How many times smaller the squared error is expected to be."""


def _sizes(extremes: Extremes) -> Any:
    """A channel that the samples left at 0 may be as large as any on other inputs."""
    sizes = np.abs(extremes).max(0)
    return np.where(sizes > 0, sizes, np.median(sizes[sizes > 0]) if sizes.any() else 1)


def choose_gains(channels: Channels, readers: list[Reader], extremes: list[Extremes]) -> Gains | None:
    """None if they would gain little. `extremes` are those of all its tensors."""
    sizes = _sizes(np.concatenate(extremes))
    weights = np.sqrt(sum(reader.squares for reader in readers))
    weights = np.maximum(weights, 0.01 * np.median(weights) + 1e-30)
    best, plain = None, np.sum([reader.noise(np.ones_like(sizes)) for reader in readers], 0)
    least = plain.sum() / _LEAST_BENEFIT
    for strength in _STRENGTHS:
        gains = sizes**strength / weights ** (1 - strength)
        gains = np.clip(gains / gains.max(), np.maximum(_HEADROOM * sizes / channels.ceiling, _SMALLEST_GAIN), 1)
        noise = np.sum([reader.noise(gains) for reader in readers], 0)
        if noise.sum() < least and noise[1] <= _MOST_HARM_TO_WEIGHTS * plain[1]:
            best, least = Gains(gains, float(plain.sum() / noise.sum())), noise.sum() / _LEAST_BENEFIT
    return best


def tempered(gains: list[float]) -> list[float]:
    """For w8a16. A few channels of a language model are huge, on a few tokens. Evened out in full, their weights set
    the step of every row, and all other tokens pay. No channel grows by this, so the ranges still hold."""
    most = _MOST_GAIN_IN_16_BITS * float(np.median(gains))
    has_outliers = 0 < np.mean(np.greater(gains, most)) <= _SHARE_OF_OUTLIERS
    return [min(gain / most, 1.0) for gain in gains] if has_outliers else gains
