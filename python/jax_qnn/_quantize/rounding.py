"""From a scheme for each layer and a calibration, to what changes in a model."""

import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import lax

from jax_qnn._quantize.calibration import Calibration, Features
from jax_qnn._quantize.dataflow import Var, kind
from jax_qnn._quantize.equalize import Channels, find_channels
from jax_qnn._quantize.joins import Joins, find_joins
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.matrices import Floats, as_matrices, bias_correction, feature_axes, mean_loss, times_features
from jax_qnn._quantize.model import Changes, Model, Point
from jax_qnn._quantize.schemes import SCHEMES, Grid, grid_covering, round_to
from jax_qnn._quantize.weights import (
    Format,
    RoundedWeights,
    format_of,
    input_gains,
    round_traced_weights,
    round_weights,
)

# The only 16-bit encodings that the NPU's kernels for these ops give.
_FIXED_GRIDS = {"logistic": Grid(2.0**-16, 0, 65535), "tanh": Grid(2.0**-15, -32768, 32767)}

# Of 16 bits, a tensor may give up 4 in order to share its grid.
_LOOSEST_SHARED_RANGE = 16

_WIDEST_MIRRORED_NORM = 1024

WeightCache = dict[tuple[Any, ...], RoundedWeights]
"""For one calibration. A function's models at other shapes mostly have the same weights."""


def float_weights(layer: Layer) -> Floats:
    assert layer.weights is not None
    return np.asarray(layer.flow.evaluate(layer.eqns[0].invars[layer.weights]), np.float32)


def finite_weights(layer: Layer) -> Floats:
    weights = float_weights(layer)
    if not np.isfinite(weights).all():
        raise ValueError(f"the weights of {layer.name} hold NaN or inf")
    return weights


def _has_exact_weights(layer: Layer) -> bool:
    """As in jax.image.resize, which the compiler would no longer recognise by a rounded matrix."""
    eqn = layer.eqns[0]
    is_precise = layer.kind == "dense" and eqn.params["precision"] == (lax.Precision.HIGHEST,) * 2
    return is_precise and layer.weights is not None and layer.flow.is_made_of_indices(eqn.invars[layer.weights])


def _bits(grid: Grid) -> int:
    return (grid.highest - grid.lowest).bit_length()


def _enters_rms_norm(point: Point) -> bool:
    """A narrow one is quicker on a signed grid. That takes a bit, which is cheap beside 4-bit weights."""
    sums = sum(kind(eqn) == "reduce_sum" for eqn in point.layer.eqns)
    is_narrow = math.prod(point.var.aval.shape[-1:]) <= _WIDEST_MIRRORED_NORM
    return point.layer.kind == "norm" and sums == 1 and is_narrow and not point.is_output


def _misfit(name: str) -> ValueError:
    return ValueError(f"the calibration was made for another function: {name} has other sizes")


class Rounding:
    """With `by_maker`, a tensor has the bits of the layer that makes it, or else of the finest that touches it."""

    def __init__(
        self, model: Model, calibration: Calibration, cache: WeightCache, *, by_maker: bool, cache_bits: int | None
    ) -> None:
        self._cache_bits = dict.fromkeys(model.cache_tensors, cache_bits) if cache_bits else {}
        self.model, self.calibration, self._cache, self._by_maker = model, calibration, cache, by_maker
        self._grids: dict[tuple[str, int], Grid] = {}
        self._weights: dict[tuple[Layer, Format], RoundedWeights] = {}
        self.gains: dict[Channels, Floats] = {}
        for channels in find_channels(model) if calibration.gains else []:
            if channels.name in calibration.gains:
                self.gains[channels] = np.array(calibration.gains[channels.name], np.float32)
                if len(self.gains[channels]) != channels.count:
                    raise _misfit(channels.name)
        self._gains_of = {layer: gains for channels, gains in self.gains.items() for layer in channels.readers}
        self._in_matmuls = {model.tensor_of[var] for x in model.layers if x.kind == "matmul" for var in x.inputs}
        self._equalized = {model.tensor_of.get(var) for channels in self.gains for var in channels.axes}
        self._joins = find_joins(model) if calibration.recipe > 3 else Joins()

    # ---- Activations

    def _grid(self, tensor: str, bits: int) -> Grid:
        if (tensor, bits) not in self._grids:
            point = self.model.tensors[tensor]
            flow = point.layer.flow
            if bits == 16 and point.is_output and kind(flow.maker(point.var)) in _FIXED_GRIDS:
                return _FIXED_GRIDS[kind(flow.maker(point.var))]
            low, high = self.calibration.range_of(tensor, bits, tensor in self._equalized)
            least, most = flow.limits(point.var)  # within these, the encoding itself clamps
            # The result of a SiLU or a GELU is hardly ever negative, and symmetry would waste half its levels.
            is_lopsided = self.calibration.recipe > 1 and -8 * low < high and tensor not in self._in_matmuls
            is_symmetric = (bits == 16 and not is_lopsided) or tensor in self._cache_bits
            self._grids[tensor, bits] = grid_covering(max(low, least), min(high, most), bits, is_symmetric)
        return self._grids[tensor, bits]

    def _limits_allow(self, tensor: str, grid: Grid) -> bool:
        """Otherwise the clamp that makes the tensor would no longer be its encoding's, and would take an op."""
        point = self.model.tensors[tensor]
        least, most = point.layer.flow.limits(point.var)
        return least <= (grid.lowest + 0.5) * grid.scale and (grid.highest - 0.5) * grid.scale <= most

    def _shared_grids(self, own: Mapping[str, Grid]) -> dict[str, Grid]:
        """For the tensors around concatenations. In 8 bits, only where a part would be rounded to that grid anyway."""
        shared = {
            part: own[whole]
            for part, whole in self._joins.whole_of.items()
            if part in own and whole in own and _bits(own[part]) == _bits(own[whole])
        }
        for group in self._joins.groups:
            if not (wide := {tensor: own[tensor] for tensor in group & own.keys() if _bits(own[tensor]) == 16}):
                continue
            low, high = min(x.lowest * x.scale for x in wide.values()), max(x.highest * x.scale for x in wide.values())
            cover = grid_covering(low, high, 16, is_symmetric=not group.isdisjoint(self._in_matmuls))
            shared |= {tensor: cover for tensor, x in wide.items() if cover.scale <= _LOOSEST_SHARED_RANGE * x.scale}
        return {tensor: grid for tensor, grid in shared.items() if self._limits_allow(tensor, grid)}

    def grids(self, schemes: Mapping[str, str]) -> dict[Point, Grid]:
        """A tensor is rounded once, where it is made, unless a float layer makes it."""
        model, bits = self.model, dict.fromkeys(self.calibration.wide_tensors, 16)
        for point in model.tensors.values() if self._by_maker else model.points:
            tensor = model.tensor_of[point.var]
            bits[tensor] = max(bits.get(tensor, 0), SCHEMES[schemes[point.layer.name]].activation_bits or 16)
        bits |= self._cache_bits
        active = [point for point in model.points if SCHEMES[schemes[point.layer.name]].activation_bits]
        active = [point for point in active if point not in model.points_inside_patterns]
        active = [point for point in active if point.name not in self.calibration.float_points]
        rounded_at_source = {model.tensor_of[point.var] for point in active if point.is_output}
        tensors = {
            point: tensor
            for point in active
            if (tensor := model.tensor_of[point.var]) not in rounded_at_source or point.is_output
        }
        grids = {tensor: self._grid(tensor, bits[tensor]) for tensor in tensors.values()}
        grids |= self._shared_grids(grids)
        at_points = {point: grids[tensor] for point, tensor in tensors.items()}
        for point in active if self.calibration.recipe > 3 else []:
            grid = grids.get(model.tensor_of[point.var])
            if grid and schemes[point.layer.name] == "w4a16" and _enters_rms_norm(point) and grid.highest > 2**15:
                at_points[point] = grid_covering(-grid.highest * grid.scale, 0, 16, is_symmetric=True)
        return at_points

    # ---- Weights. Where a layer's input is equalized, these are the weights and the features after that.

    def format(self, layer: Layer, scheme: str) -> Format | None:
        if layer.weights is None or not SCHEMES[scheme].weight_bits or _has_exact_weights(layer):
            return None
        return format_of(layer, SCHEMES[scheme], self.calibration)

    def _features(self, layer: Layer, with_loadings: bool = False) -> Features | None:
        if (axes := feature_axes(layer)) is None:
            return None
        features = self.calibration.features_of(layer.name, self.model.first_with_input_of[layer].name * with_loadings)
        count = math.prod(layer.inputs[0].aval.shape[axis] for axis in axes)
        if features and not features.mean.size == features.deviation.size == count:
            raise _misfit(layer.name)
        return features.divided_by(self._gains_of[layer]) if features and layer in self._gains_of else features

    def _equalized_weights(self, layer: Layer, weights: Any) -> Any:
        return times_features(layer, weights, self._gains_of[layer]) if layer in self._gains_of else weights

    def _rounded(self, layer: Layer, form: Format) -> RoundedWeights:
        layer = self.model.first_with_weights_of[layer]
        if (layer, form) not in self._weights:
            weights = self._equalized_weights(layer, finite_weights(layer))
            key = layer.name, form, weights.shape, weights.strides, zlib.crc32(weights.ravel("K").data)
            if key not in self._cache:
                features = self._features(layer, with_loadings=True)
                loadings = features.loadings if features else None
                if loadings is not None and len(loadings) != as_matrices(layer, weights)[0, 0].size:
                    raise _misfit(layer.name)
                self._cache[key] = round_weights(layer, weights, form, features)
            self._weights[layer, form] = self._cache[key]
        return self._weights[layer, form]

    def _correction(self, layer: Layer, weights: Any, rounded: Any) -> Any:
        features = self._features(layer)
        return None if features is None else bias_correction(layer, mean_loss(layer, weights - rounded, features.mean))

    def _known_correction(self, layer: Layer, form: Format) -> Floats | None:
        rounded = self._rounded(layer, form)
        if self.model.first_with_weights_of[layer] is layer:
            return None if rounded.lost is None else np.asarray(bias_correction(layer, rounded.lost))
        correction: Floats | None = self._correction(
            layer, self._equalized_weights(layer, float_weights(layer)), rounded.values()
        )
        return correction

    def effect(self, layer: Layer, form: Format) -> tuple[Floats, Floats | None]:
        """Float weights and a bias that do to the original input what the rounded ones do to the equalized one."""
        rounded = self._rounded(layer, form).values()
        if layer in self._gains_of:
            rounded = times_features(layer, rounded, 1 / self._gains_of[layer])
        return rounded, self._known_correction(layer, form)

    def _in_program(self, layer: Layer, form: Format, w: Any) -> tuple[Any, Any]:
        """The operand that replaces `w`, and the correction of the bias."""
        if layer.flow.is_known(layer.eqns[0].invars[layer.weights]):
            return self._rounded(layer, form).traced(w.dtype), self._known_correction(layer, form)
        features, exact = self._features(self.model.first_with_weights_of[layer]), self._equalized_weights(layer, w)
        rounded, gains = round_traced_weights(layer, exact, form, features), input_gains(layer, form, features)
        correction = self._correction(layer, exact, rounded if gains is None else rounded / gains)
        return rounded.astype(w.dtype), lax.stop_gradient(correction)

    def _adapted_input(self, layer: Layer, form: Format, x: Any) -> Any:
        gains = input_gains(layer, form, self._features(self.model.first_with_weights_of[layer]))
        if gains is None:
            return x
        return x * lax.broadcast_in_dim((1 / gains.reshape(-1)).astype(x.dtype), x.shape, feature_axes(layer) or ())

    # ---- Both

    def changes(self, schemes: Mapping[str, str]) -> Changes:
        grids = self.grids(schemes)
        formats = {layer: form for layer in self.model.layers if (form := self.format(layer, schemes[layer.name]))}
        known = {x: form for x, form in formats.items() if x.flow.is_known(x.eqns[0].invars[x.weights])}
        for layer, form in known.items():  # here and not while tracing, where errors are harder to read
            self._rounded(layer, form)
        equalized = [
            channels
            for channels in self.gains
            if any(layer in formats for layer in channels.readers) or any(point.var in channels.axes for point in grids)
        ]
        factors = {var: each.along(var, 1 / self.gains[each]) for each in equalized for var in each.sources}
        readers = {layer for channels in equalized for layer in channels.readers}
        corrections: dict[Layer, Any] = {}

        def activation(point: Point, x: Any) -> Any:
            if point in grids:
                return round_to(x, *grids[point])
            form = None if point.is_output else formats.get(point.layer)
            return self._adapted_input(point.layer, form, x) if form else x

        def weights(layer: Layer, w: Any) -> Any:
            if layer in formats:
                w, corrections[layer] = self._in_program(layer, formats[layer], w)
                return w
            return self._equalized_weights(layer, w) if layer in readers else w

        def product(layer: Layer, y: Any) -> Any:
            return y if (lost := corrections.pop(layer, None)) is None else y + lost.astype(y.dtype)

        def precision(layer: Layer, asked: Any) -> Any:
            """A product of rounded numbers has no use for the high precision that would keep it on the host."""
            rounds_activations = layer.weights is None and SCHEMES[schemes[layer.name]].activation_bits
            return None if layer in formats or rounds_activations else asked

        def value(var: Var, x: Any) -> Any:
            return x * factors[var].astype(x.dtype) if var in factors else x

        return Changes(activation, weights, product, precision, value, replaced=known)
