"""How the inputs of a layer's weights vary together, from samples that stream by.

The whole matrix would be larger than the weights. A few factors hold most of what matters, so this finds `loadings`
for which it is about loadings @ loadings.T plus a diagonal. They come from a Nystrom sketch, which needs one pass.
"""

import math
from typing import Any

import numpy as np

from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.matrices import Floats, feature_axes, groups_of

_SKETCH_COLUMNS, _MOST_FACTORS = 128, 96
_ROWS_FOR_A_FACTOR = 8
_ROWS_OF_EARLY_SAMPLES, _EARLY_SAMPLES, _ROWS_OF_LATER_SAMPLES = 256, 16, 64
_MOST_GROUPS = 32  # of a depthwise convolution, in one sample


def can_correlate(layer: Layer) -> bool:
    is_transposed = layer.kind == "conv" and set(layer.eqns[0].params["lhs_dilation"]) != {1}
    return feature_axes(layer) is not None and not is_transposed


def _patches(layer: Layer, x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """What a convolution reads for `count` of its pixels, as [count, channels, taps]."""
    eqn = layer.eqns[0]
    numbers = eqn.params["dimension_numbers"]
    x = x.transpose(numbers.lhs_spec[0], *numbers.lhs_spec[2:], numbers.lhs_spec[1])
    pixels = [eqn.outvars[0].aval.shape[axis] for axis in (numbers.out_spec[0], *numbers.out_spec[2:])]
    chosen = rng.choice(math.prod(pixels), min(count, math.prod(pixels)), replace=False)
    images, *places = np.unravel_index(chosen, pixels)
    window = [eqn.invars[1].aval.shape[axis] for axis in numbers.rhs_spec[2:]]
    index, is_inside = [images[:, None]], np.ones((len(chosen), math.prod(window)), bool)
    for axis, taps in enumerate(np.indices(window).reshape(len(window), math.prod(window))):
        start = places[axis] * eqn.params["window_strides"][axis] - eqn.params["padding"][axis][0]
        position = start[:, None] + taps * eqn.params["rhs_dilation"][axis]
        index.append(position.clip(0, x.shape[axis + 1] - 1))
        is_inside &= index[-1] == position
    patches: Floats = (x[tuple(index)] * is_inside[:, :, None]).swapaxes(1, 2)
    return patches


def feature_rows(layer: Layer, x: Any) -> Floats:
    """A layer's input as [positions, features]."""
    axes = feature_axes(layer) or []
    moved = np.moveaxis(np.asarray(x, np.float32), axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod(moved.shape[moved.ndim - len(axes) :]))


def _some_rows(layer: Layer, x: Any, count: int, rng: np.random.Generator) -> Floats:
    """Rows that the layer multiplies by its matrix. The groups of a convolution count as more rows of one kind."""
    if layer.kind == "dense":
        rows = feature_rows(layer, x)
        return rows if len(rows) <= count else rows[rng.choice(len(rows), count, replace=False)]
    patches, groups = _patches(layer, np.asarray(x, np.float32), count, rng), groups_of(layer)
    if groups == 1:
        return patches.reshape(len(patches), -1)
    patches = patches.reshape(len(patches), groups, -1, patches.shape[-1])[:, rng.permutation(groups)[:_MOST_GROUPS]]
    patches = (patches - patches.mean((0, 3), keepdims=True)) / (patches.std((0, 3), keepdims=True) + 1e-20)
    return patches.reshape(-1, patches.shape[2] * patches.shape[3])


def _count_real_factors(strengths: Floats, features: int, rows: int) -> int:
    """Independent features show chance correlations too, up to the edge that Marchenko and Pastur give."""
    count = min(len(strengths), _MOST_FACTORS, features - 1, rows // _ROWS_FOR_A_FACTOR)
    for i in range(count):
        rest = (features - strengths[: i + 1].sum()) / (features - i - 1)
        if strengths[i] <= max(1.1 * rest * (1 + math.sqrt((features - i) / rows)) ** 2, 1e-3):
            return i
    return count


class Sketch:
    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._samples = self._rows = 0

    def _start(self, rows: Floats) -> None:
        """Later rows are centred and scaled as these would be, or a few huge features would drown the rest."""
        features = rows.shape[1]
        sizes = np.sqrt(np.mean(rows**2, 0))
        self._centre, self._unit = rows.mean(0), np.maximum(sizes, max(np.median(sizes), 1e-3 * sizes.max()) or 1)
        is_whole = features <= _SKETCH_COLUMNS
        shape = features, _SKETCH_COLUMNS
        self._probes = np.eye(features, dtype=np.float32) if is_whole else self._rng.standard_normal(shape, np.float32)
        self._sums, self._products = np.zeros((2, features)), np.zeros_like(self._probes)

    def add(self, layer: Layer, x: Any) -> None:
        count = _ROWS_OF_EARLY_SAMPLES if self._samples < _EARLY_SAMPLES else _ROWS_OF_LATER_SAMPLES
        rows = _some_rows(layer, x, count, self._rng)
        if not self._samples:
            self._start(rows)
        if rows.shape[1] == len(self._unit):
            rows = (rows - self._centre) / self._unit
            self._sums += rows.sum(0), np.einsum("ij,ij->j", rows, rows)
            self._products += rows.T @ (rows @ self._probes)
            self._samples, self._rows = self._samples + 1, self._rows + len(rows)

    def loadings(self) -> Floats | None:
        """[features, factors], or None if the features seem independent."""
        if self._rows < _ROWS_FOR_A_FACTOR or not np.isfinite(self._products).all():
            return None
        mean, square = self._sums / self._rows
        variance = square - mean**2
        varies = variance > 1e-5 * square
        sketch = self._products / self._rows - np.outer(mean, mean @ self._probes)
        values, vectors = np.linalg.eigh(self._probes.T @ sketch)
        is_real = values > 1e-6 * max(values[-1], 1e-30)
        factors = sketch @ (vectors[:, is_real] / np.sqrt(values[is_real]))
        factors *= (varies / np.sqrt(np.where(varies, variance, 1)))[:, None]
        strengths, directions = (each[..., ::-1] for each in np.linalg.eigh(factors.T @ factors))
        features = int(varies.sum())
        count = _count_real_factors(strengths, features, self._rows)
        if count <= 0:
            return None
        rest = np.clip((features - strengths[:count].sum()) / (features - count), 0, strengths[count - 1])
        return np.asarray(factors @ (directions[:, :count] * np.sqrt(1 - rest / strengths[:count])), np.float32)
