"""A function at one set of shapes, with the places where it can be rounded."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jax_qnn._internals.backends import PLATFORM
from jax_qnn._quantize.calibration import Calibration, Features
from jax_qnn._quantize.dataflow import Dataflow, Eqn, Var, is_view, kind
from jax_qnn._quantize.flatten import PRODUCTS, apply, at_source_of, flatten, has_products
from jax_qnn._quantize.layers import Layer, find_layers
from jax_qnn._quantize.patterns import find_patterns
from jax_qnn._quantize.schemes import SCHEMES, Grid, grid_covering
from jax_qnn._quantize.weights import Floats, RoundedWeights, bias_correction, feature_axes, round_weights

_SELECTIONS = frozenset({"slice", "split", "dynamic_slice", "rev", "unstack"})
# The only 16-bit encodings that the NPU's kernels for these ops give.
_FIXED_GRIDS = {"logistic": Grid(2.0**-16, 0, 65535), "tanh": Grid(2.0**-15, -32768, 32767)}


class Point(NamedTuple):
    """A place where an activation may be rounded: as it enters a layer, or as it leaves one."""

    layer: Layer
    var: Var
    is_output: bool


@dataclasses.dataclass
class Changes:
    """What a run does otherwise than the function. Each returns what it is given, to change nothing."""

    activation: Callable[[Point, Any], Any] = lambda _, x: x
    weights: Callable[[Layer, Any], Any] = lambda _, w: w
    product: Callable[[Layer, Any], Any] = lambda _, y: y
    precision: Callable[[Layer, Any], Any] = lambda _, precision: precision


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


@_rounded.defjvp
def _straight_through(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _rounded(primals[0]), tangents[0]


def round_to(x: Array, scale: float | Array, lowest: Any, highest: Any) -> Array:
    """Plain arithmetic, which any backend runs and ours recognises. Gradients pass straight through the rounding."""
    return jnp.minimum(jnp.maximum(_rounded(x * (1 / scale)), lowest), highest) * scale


def _is_off_the_npu(x: Any) -> bool:
    return isinstance(x, Array) and all(device.platform != PLATFORM for device in x.devices())


class Model:
    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], widens: bool) -> None:
        closed, self.result_structure = flatten(f, inputs, widens)
        self.flow = Dataflow(closed)
        self.layers = find_layers(self.flow)
        self._layer_of = {eqn: layer for layer in self.layers for eqn in layer.eqns}
        self._rounded_weights: dict[tuple[Any, ...], RoundedWeights] = {}
        self.points = [Point(layer, var, False) for layer in self.layers for var in layer.inputs]
        self.points += [Point(layer, var, True) for layer in self.layers for var in layer.outputs]
        self.tensor_of: dict[Var, str] = {}
        """The name of the calibrated tensor whose grid a variable has."""
        self.tensors: dict[str, Point] = {}
        """Where each of those is observed."""
        self._name_tensors()

    def _keeps_grid(self, eqn: Eqn) -> bool:
        layer = self._layer_of.get(eqn)
        if layer:
            return not layer.outputs
        if kind(eqn) == "pad":  # every grid holds 0
            return self.flow.is_constant(eqn.invars[1]) and not self.flow.evaluate(eqn.invars[1])
        return is_view(eqn) or kind(eqn) in _SELECTIONS

    def _name_tensors(self) -> None:
        def name(point: Point, suffix: str) -> None:
            self.tensor_of[point.var] = point.layer.name + suffix
            self.tensors[point.layer.name + suffix] = point

        for eqn in self.flow.jaxpr.eqns:
            if layer := self._layer_of.get(eqn):
                for i, var in enumerate(layer.inputs):
                    if var not in self.tensor_of and var in self.flow.varying(eqn):
                        name(Point(layer, var, False), f":input{i or ''}")
                for i, var in enumerate(layer.outputs):
                    if var in eqn.outvars:
                        name(Point(layer, var, True), f":{i}" if i else "")
            if self._keeps_grid(eqn) and not self.flow.is_constant(x := eqn.invars[0]) and x in self.tensor_of:
                self.tensor_of.update(dict.fromkeys(eqn.outvars, self.tensor_of[x]))

    @functools.cached_property
    def _points_inside_patterns(self) -> set[Point]:
        """Those that would cut up a softmax or a norm that the compiler raises, which may span several layers."""
        points = set()
        for pattern in find_patterns(self.flow):
            layers = {layer for eqn in pattern.eqns if (layer := self._layer_of.get(eqn))}
            # A layer that ends inside, as a dense layer may with the scale of a softmax, is still rounded there.
            earlier = (layer for layer in layers if layer.eqns[0] not in pattern.eqns)
            ends = {layer.outputs[0] for layer in earlier if len(layer.outputs) == 1}
            inner = {var for var in pattern.inner if self.flow.before_views(var) not in ends}
            for layer in layers:
                points |= {Point(layer, var, False) for var in inner.intersection(layer.inputs)}
                points |= {Point(layer, var, True) for var in inner.intersection(layer.outputs)}
        return points

    def is_result(self, tensor: str) -> bool:
        return any(self.tensor_of.get(var) == tensor for var in self.flow.results)

    def loops_with_products(self) -> list[Eqn]:
        """The control flow that was not unrolled, and whose products therefore stay in floats."""
        return [eqn for eqn in self.flow.jaxpr.eqns if kind(eqn) not in PRODUCTS and has_products(eqn)]

    # ---- From a scheme for each layer to what changes

    def _grid(self, tensor: str, bits: int, calibration: Calibration) -> Grid:
        point = self.tensors[tensor]
        if bits == 16 and point.is_output and kind(self.flow.maker(point.var)) in _FIXED_GRIDS:
            return _FIXED_GRIDS[kind(self.flow.maker(point.var))]
        (low, high), (least, most) = calibration.range_of(tensor, bits), self.flow.limits(point.var)
        return grid_covering(max(low, least), min(high, most), bits)  # then the encoding itself clamps

    def grids(self, schemes: Mapping[str, str], calibration: Calibration, float_bits: int = 16) -> dict[Point, Grid]:
        """A tensor is rounded once, to the bits of the finest layer that makes or reads it.

        A float layer asks for `float_bits`.
        """
        bits: dict[str, int] = {}
        for point in self.points:
            tensor = self.tensor_of[point.var]
            bits[tensor] = max(bits.get(tensor, 0), SCHEMES[schemes[point.layer.name]].activation_bits or float_bits)
        active = [point for point in self.points if SCHEMES[schemes[point.layer.name]].activation_bits]
        active = [point for point in active if point not in self._points_inside_patterns]
        rounded_at_source = {self.tensor_of[point.var] for point in active if point.is_output}
        return {
            point: self._grid(tensor, bits[tensor], calibration)
            for point in active
            if (tensor := self.tensor_of[point.var]) not in rounded_at_source or point.is_output
        }

    def float_weights(self, layer: Layer) -> Floats:
        assert layer.weights is not None
        weights = np.asarray(self.flow.evaluate(layer.eqns[0].invars[layer.weights]), np.float32)
        if not np.isfinite(weights).all():
            raise ValueError(f"the weights of {layer.name} hold NaN or inf")
        return weights

    def _features(self, layer: Layer, calibration: Calibration) -> Features | None:
        features, axes = calibration.features_of(layer.name), feature_axes(layer)
        if features is None or axes is None:
            return None
        if any(each.size != math.prod(layer.inputs[0].aval.shape[axis] for axis in axes) for each in features):
            raise ValueError(f"the calibration was made for another function: {layer.name} has other sizes")
        return features

    def _has_exact_weights(self, layer: Layer) -> bool:
        """As in jax.image.resize, which the compiler would no longer recognise by a rounded matrix."""
        eqn = layer.eqns[0]
        is_precise = layer.kind == "dense" and eqn.params["precision"] == (lax.Precision.HIGHEST,) * 2
        return is_precise and layer.weights is not None and self.flow.is_made_of_indices(eqn.invars[layer.weights])

    def rounded_weights(self, layer: Layer, scheme_name: str, calibration: Calibration) -> RoundedWeights | None:
        scheme = SCHEMES[scheme_name]
        if layer.weights is None or not scheme.weight_bits or self._has_exact_weights(layer):
            return None
        eqn = layer.eqns[0]
        var = eqn.invars[layer.weights]
        source = id(var) if isinstance(var, core.Literal) else var  # the steps of an unrolled loop share their weights
        key = source, layer.weights, eqn.params["dimension_numbers"], scheme.weight_bits, scheme.block
        if key not in self._rounded_weights:
            features = self._features(layer, calibration)
            self._rounded_weights[key] = round_weights(layer, self.float_weights(layer), scheme, features)
        return self._rounded_weights[key]

    def correction(self, layer: Layer, scheme_name: str, calibration: Calibration) -> Floats | None:
        rounded, features = self.rounded_weights(layer, scheme_name, calibration), self._features(layer, calibration)
        if rounded is None or features is None:
            return None
        return bias_correction(layer, self.float_weights(layer) - rounded.values(), features.mean)

    def quantized(self, schemes: Mapping[str, str], calibration: Calibration) -> Changes:
        grids = self.grids(schemes, calibration)
        weights = {layer: self.rounded_weights(layer, schemes[layer.name], calibration) for layer in self.layers}
        corrections = {layer: self.correction(layer, schemes[layer.name], calibration) for layer in self.layers}

        def activation(point: Point, x: Any) -> Any:
            if point in grids:
                return round_to(x, *grids[point])
            rounded = weights[point.layer]
            return rounded.adapted_input(point.layer, x) if rounded and not point.is_output else x

        def precision(layer: Layer, asked: Any) -> Any:
            """A product of rounded numbers has no use for the high precision that would keep it on the host."""
            rounds_activations = layer.weights is None and SCHEMES[schemes[layer.name]].activation_bits
            return None if weights[layer] or rounds_activations else asked

        return Changes(
            activation,
            lambda layer, w: rounded.traced(w.dtype) if (rounded := weights[layer]) else w,
            lambda layer, y: y if (lost := corrections[layer]) is None else y + lost.astype(y.dtype),
            precision,
        )

    # ---- Running

    def constants_on_device(self) -> list[Any]:
        """To pass to `run` as arguments of a jitted function, which XLA compiles faster than large constants."""
        constants = self.flow.constants.values()
        return [x if _is_off_the_npu(x) else jnp.asarray(np.asarray(x)) for x in constants]

    def run(self, leaves: Sequence[Any], changes: Changes, constants: Sequence[Any] | None = None) -> list[Any]:
        jaxpr = self.flow.jaxpr
        known = self.flow.constants.values() if constants is None else constants
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*known, *leaves], strict=True))
        entered: dict[Point, Any] = {}

        def read(var: Var, layer: Layer | None = None) -> Any:
            if isinstance(var, core.Literal):
                return var.val
            if layer is None or var not in layer.inputs:
                return values[var]
            point = Point(layer, var, False)
            if point not in entered:
                entered[point] = changes.activation(point, values[var])
            return entered[point]

        for eqn in jaxpr.eqns:
            layer = self._layer_of.get(eqn)
            with at_source_of(eqn):
                operands = [read(var, layer) for var in eqn.invars]
                params = {}
                if layer and kind(eqn) in PRODUCTS:
                    params["precision"] = changes.precision(layer, eqn.params["precision"])
                if layer and layer.weights is not None and eqn is layer.eqns[0]:
                    operands[layer.weights] = changes.weights(layer, operands[layer.weights])
                    results = [changes.product(layer, *apply(eqn, operands, **params))]
                else:
                    results = apply(eqn, operands, **params)
                for var, y in zip(eqn.outvars, results, strict=True):
                    values[var] = (
                        changes.activation(Point(layer, var, True), y) if layer and var in layer.outputs else y
                    )
        return [read(var) for var in jaxpr.outvars]
