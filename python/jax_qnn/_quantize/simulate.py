"""Runs a model on the CPU under any choice of schemes.

It goes op by op. XLA takes 25 ms to compile each kernel of a whole model, and minutes for a deep one, whereas this way
repeated layers share their kernels, and another choice needs no new ones.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_qnn._quantize.dataflow import Var
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.matrices import groups_of
from jax_qnn._quantize.model import Changes, Leaves, Model, Point
from jax_qnn._quantize.rounding import Rounding
from jax_qnn._quantize.schemes import round_to
from jax_qnn._quantize.weights import Format


class Setting(NamedTuple):
    grids: Mapping[Point, tuple[Any, int, int]]
    weights: Mapping[Layer, Callable[[], tuple[Any, Any]]]
    """Each gives the layer's weights, and the correction of its bias or None."""


class Run(NamedTuple):
    results: Leaves
    seen: list[tuple[Var, Any]]
    """The named tensors and the inputs of layers with weights. A loop gives one for each step."""


@jax.jit
def _rounded(x: Any, scale: Any, lowest: Any, highest: Any) -> Any:
    return round_to(x, scale, lowest, highest).astype(x.dtype)


def _has_nan(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, np.inexact) and np.isnan(x).any())


class Simulator:
    """It leaves the channels as they are, and gives each a grid of its own where equalizing would scale it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        inputs = (Point(layer, layer.inputs[0], False) for layer in model.first_with_input_of)
        self._watched = set({point.var: point for point in (*inputs, *model.tensors.values())}.values())
        self._softmaxes = {layer.outputs[0] for layer in model.layers if layer.kind == "softmax"}
        self._rounded: dict[tuple[Layer, Format], tuple[Any, Any]] = {}
        products = (x.multiply_adds * (100 if groups_of(x) > 1 else 1) + 10 * x.weight_count for x in model.layers)
        ops = (1e6 + 20 * eqn.outvars[0].aval.size for layer in model.layers for eqn in layer.eqns)
        self.work: float = sum(products) + sum(ops) + 1e7
        """What a run takes, in multiply-adds or the like. XLA:CPU is slow at depthwise convolutions."""

    def observe(self, leaves: Leaves) -> Run:
        """In floats."""
        seen = []

        def note(point: Point, x: Any) -> Any:
            if point in self._watched:
                seen.append((point.var, np.asarray(x)))
            return x

        run = Run(self.model.run(leaves, Changes(note), is_eager=True), seen)
        if not self._discards_hidden_rows(run):
            return run
        return run._replace(seen=[(var, np.where(np.isnan(x), 0, x)) for var, x in seen])

    def _discards_hidden_rows(self, run: Run) -> bool:
        """A softmax gives NaN for a row that -inf hides whole. That is harmless if the function then replaces it."""
        if not any(var in self._softmaxes and _has_nan(x) for var, x in run.seen):
            return False
        first = next(var for var, x in run.seen if _has_nan(x))
        return first in self._softmaxes and not any(map(_has_nan, run.results))

    def run(self, setting: Setting, leaves: Leaves) -> Leaves:
        def activation(point: Point, x: Any) -> Any:
            return _rounded(x, *setting.grids[point]) if point in setting.grids else x

        corrections = {}

        def weights(layer: Layer, w: Any) -> Any:
            if layer not in setting.weights:
                return w
            rounded, corrections[layer] = setting.weights[layer]()
            return rounded.astype(w.dtype)

        def product(layer: Layer, y: Any) -> Any:
            return y if (lost := corrections.get(layer)) is None else y + lost.astype(y.dtype)

        return self.model.run(leaves, Changes(activation, weights, product, replaced=setting.weights), is_eager=True)

    def forget_weights(self) -> None:
        self._rounded.clear()

    def _weights(self, rounding: Rounding, layer: Layer, form: Format) -> tuple[Any, Any]:
        if self.model.is_large:
            return rounding.effect(layer, form)
        if (layer, form) not in self._rounded:
            self._rounded[layer, form] = jax.device_put(rounding.effect(layer, form))
        return self._rounded[layer, form]

    def setting(
        self,
        rounding: Rounding,
        schemes: Mapping[str, str],
        activations: Collection[str] | None = None,
        weights: Collection[str] | None = None,
    ) -> Setting:
        """The last two, if given, name the only layers whose tensors, and whose weights, are to be rounded."""
        model, grids, rounded = self.model, {}, {}
        gains = {var: each.along(var, vector) for each, vector in rounding.gains.items() for var in each.axes}
        for point, (scale, lowest, highest) in rounding.grids(schemes).items():
            if activations is None or model.tensors[model.tensor_of[point.var]].layer.name in activations:
                grids[point] = np.float32(scale) * gains.get(point.var, np.float32(1)), lowest, highest
        for layer in model.layers:
            if (weights is None or layer.name in weights) and (form := rounding.format(layer, schemes[layer.name])):
                rounded[layer] = functools.partial(self._weights, rounding, layer, form)
        return Setting(grids, rounded)
