"""Finds the schemes that meet `max_error` in the fewest cycles.

Squared errors roughly add up. So for a given price of error, the best scheme of each layer follows from its own cost
and its own error, and what is left is to find the lowest price at which the whole, as measured, meets the target.
"""

import bisect
import collections
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.schemes import FLOAT, SCHEMES, Schemes
from jax_qnn._quantize.trials import Cause, Trials

Choices = Mapping[str, Sequence[str]]
"""For each layer, the schemes that it may have. The last is the finest."""

_WORK_TO_BLAME = 7e11
_NEGLIGIBLE = 0.12  # of the target
_PRICES = np.geomspace(1e-4, 1e4, 81)  # of an error that equals the target, in the cycles of the whole

# Rough rates of the NPU in a cycle, by the bits of activations. They only rank choices; speed.py prices the best.
_MULTIPLY_ADDS = {8: 7200, 16: 3600, None: 1800}
_ELEMENTS = {8: 48, 16: 24, None: 12}
_BYTES = 30


def _elements(layer: Layer) -> int:
    return max(int(var.aval.size) for var in (*layer.inputs, *layer.outputs))


def _cycles(layer: Layer, weight_bits: int | None, bits: int | None) -> float:
    reading = 0 if layer.kind == "embedding" else layer.weight_count * (weight_bits or 16) / 8 / _BYTES
    return max(layer.multiply_adds / _MULTIPLY_ADDS[bits], reading) + _elements(layer) / _ELEMENTS[bits]


def estimated_cycles(layer: Layer, scheme: str, before: str | None = None) -> float:
    """After a layer with other activations, it converts them, and its kernel has the bits of the wider."""
    own, given = SCHEMES[scheme], SCHEMES[before or scheme].activation_bits
    if given == own.activation_bits:
        return _cycles(layer, own.weight_bits, given)
    bits = own.activation_bits and max(own.activation_bits, given or 16)
    return _cycles(layer, own.weight_bits, bits) + _elements(layer) / _ELEMENTS[given and bits and 16]


def _kinds(scheme: str) -> list[tuple[bool, int, int | None]]:
    """Schemes of one kind cause the same error: whether it is in weights, the bits, and what else shapes them."""
    own = SCHEMES[scheme]
    weights = (
        [(True, own.weight_bits, own.activation_bits if own.weight_bits == 4 else None)] if own.weight_bits else []
    )
    return weights + ([(False, own.activation_bits, None)] if own.activation_bits else [])


class Search:
    def __init__(self, trials: Trials, layers: Sequence[Layer], choices: Choices, target: float) -> None:
        self._trials, self._layers, self._target = trials, layers, target
        self._squares: dict[tuple[str, object], float] = collections.defaultdict(float)
        self._measured: dict[tuple[str, ...], float] = {}
        self._choices = choices
        self._is_blamed = False
        self._cycles = functools.cache(estimated_cycles)

    def _blame(self) -> None:
        """A piece that was not halved shares its error evenly among its layers."""
        members: dict[object, dict[str, None]] = collections.defaultdict(dict)
        examples = {}
        for layer in self._layers:
            for scheme in self._choices[layer.name] if len(self._choices[layer.name]) > 1 else ():
                for kind in (kind for kind in _kinds(scheme) if layer.weights is not None or not kind[0]):
                    members[kind][layer.name], examples[kind] = None, scheme
        causes = [Cause(scheme, kind[0], tuple(members[kind])) for kind, scheme in examples.items()]
        cycles = {layer.name: estimated_cycles(layer, FLOAT) for layer in self._layers}

        def priority(cause: Cause, error: float) -> float:
            share = min(error / self._target, 1)
            return share * sum(cycles[name] for name in cause.layers) if share > _NEGLIGIBLE else 0

        others = dict.fromkeys(self._choices, FLOAT)
        for cause, error in self._trials.blame(causes, others, priority, _WORK_TO_BLAME).items():
            kind = next(kind for kind in _kinds(cause.scheme) if kind[0] == cause.of_weights)
            for name in cause.layers:
                self._squares[name, kind] = min(error / self._target, 1e3) ** 2 / len(cause.layers)
        self._is_blamed = True

    def _at_price(self, choices: Choices, price: float, minds_conversions: bool) -> tuple[str, ...]:
        """The cheapest path through the layers in their order, by Viterbi's method."""
        paths: dict[str | None, tuple[float, tuple[str, ...]]] = {None: (0, ())}
        for layer in self._layers:
            longer: dict[str | None, tuple[float, tuple[str, ...]]] = {}
            for scheme in choices[layer.name]:
                loss = price * sum(self._squares[layer.name, kind] for kind in _kinds(scheme))
                cost, path = min(
                    (cost + self._cycles(layer, scheme, before if minds_conversions else None), path)
                    for before, (cost, path) in paths.items()
                )
                longer[scheme] = cost + loss, (*path, scheme)
            paths = longer
        return min(paths.values())[1]

    def _named(self, path: tuple[str, ...]) -> Schemes:
        return {layer.name: scheme for layer, scheme in zip(self._layers, path, strict=True)}

    def _error(self, path: tuple[str, ...]) -> float:
        if path not in self._measured:
            self._measured[path] = self._trials.error(self._named(path))
        return self._measured[path]

    def best(self, choices: Choices, minds_conversions: bool) -> tuple[Schemes, float]:
        """Among `choices`, which are some of those given at first. If none meets the target, this is the finest."""
        path = self._at_price(choices, 0, minds_conversions)
        if self._error(path) > self._target:
            if not self._is_blamed:
                self._blame()
            whole = sum(estimated_cycles(layer, FLOAT) for layer in self._layers)
            priced = (self._at_price(choices, price * whole, minds_conversions) for price in _PRICES)
            finest = tuple(choices[layer.name][-1] for layer in self._layers)
            paths = [each for each in dict.fromkeys(priced) if each not in (path, finest)]
            first = bisect.bisect(paths, False, key=lambda each: self._error(each) <= self._target)
            path = [*paths, finest][first]
        return self._named(path), self._error(path)
