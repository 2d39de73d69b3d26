"""Rounds weights to integers and scales."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_qnn._quantize.calibration import Features
from jax_qnn._quantize.dataflow import kind
from jax_qnn._quantize.layers import Layer, channel_axes
from jax_qnn._quantize.schemes import Scheme

Floats = np.ndarray[Any, np.dtype[np.float32]]
Bytes = np.ndarray[Any, np.dtype[np.int8]]

# At 4 bits it pays to clip the largest weights, for finer steps among the rest.
_CHANNEL_CLIPS = np.linspace(1, 0.4, 13, dtype=np.float32)
_BLOCK_CLIPS = np.linspace(1.05, 0.8, 6, dtype=np.float32)
# The bias is corrected for a feature's mean, but other inputs than the samples have other means.
_UNCORRECTED_MEAN = 0.5
_LEAST_SIZE = 0.3
_GAIN_EXPONENT, _LARGEST_GAIN = 0.4, 8
# In a layer so wide, a block's scale is a small multiple of its channel's, so that the NPU may use an integer kernel.
_WIDE_LAYER, _LARGEST_STEP = 6000, 16
_CHUNK = 1 << 17  # weights at a time, to stay in the cache


@dataclasses.dataclass(frozen=True)
class Levels:
    """Small integers, as a program holds them: one in a byte, or two if they have 4 bits."""

    stored: Bytes
    shape: tuple[int, ...]
    is_packed: bool

    @staticmethod
    def of(levels: Bytes, bits: int) -> "Levels":
        if bits > 4:
            return Levels(levels.reshape(-1), levels.shape, is_packed=False)
        low, high = np.pad(levels.reshape(-1), (0, levels.size % 2)).reshape(2, -1)
        return Levels(low & 15 | high << 4, levels.shape, is_packed=True)

    def _unpacked(self, stored: Any, xp: Any) -> Any:
        """Shifts, since XLA:CPU's bitcast to int4 is wrong in JAX 0.10.2."""
        if self.is_packed:
            stored = xp.concatenate([stored << 4 >> 4, stored >> 4])[: math.prod(self.shape)]
        return stored.reshape(self.shape)

    def values(self) -> Bytes:
        values: Bytes = self._unpacked(self.stored, np)
        return values

    def traced(self) -> Array:
        stored = lax.reshape(self.stored[None], self.stored.shape)  # JAX would convert an array at once
        traced: Array = self._unpacked(stored, jnp)
        return traced


@dataclasses.dataclass(frozen=True)
class RoundedWeights:
    levels: Levels
    """With an axis split in two, if there are blocks along it."""
    scales: Floats
    """These broadcast against `levels`."""
    shape: tuple[int, ...]
    gains: Floats | None = None
    """What the weights of each input feature were multiplied by, and so what the input must be divided by."""

    def values(self) -> Floats:
        """The weights that the layer as a whole applies."""
        floats: Floats = (self.levels.values() * self.scales).reshape(self.shape)
        return floats if self.gains is None else floats / self.gains

    def traced(self, dtype: Any) -> Array:
        """Levels times scales as JAX operations, so that the program holds the integers."""
        scales = lax.broadcast_in_dim(self.scales, self.levels.shape, tuple(range(self.scales.ndim)))
        floats = lax.convert_element_type(self.levels.traced(), np.float32) * scales
        return lax.convert_element_type(floats.reshape(self.shape), dtype)

    def adapted_input(self, layer: Layer, x: Array) -> Array:
        if self.gains is None:
            return x
        factors = (1 / self.gains.reshape(-1)).astype(x.dtype)
        return x * lax.broadcast_in_dim(factors, x.shape, feature_axes(layer) or ())


def _contracted_axes(layer: Layer, side: int) -> list[int]:
    return list(layer.eqns[0].params["dimension_numbers"][0][side])


def _best_scales(runs: Floats, importance: Floats, lowest: int, highest: int, clips: Floats) -> Floats:
    """For each row, the scale with the least squared error, weighted by `importance`."""
    widest = np.maximum(runs.max(1, keepdims=True) / highest, runs.min(1, keepdims=True) / lowest)
    widest = np.where(widest > 1e-30, widest, 1)
    if len(clips) == 1:
        return widest
    errors, unclipped = [], runs / widest
    for clip in clips:
        exact = unclipped * (1 / clip)
        exact -= np.clip(np.rint(exact), lowest, highest)
        errors.append(np.einsum("ij,ij,ij->i", exact, exact, importance) * clip**2)
    best: Floats = widest * clips[np.argmin(errors, axis=0)][:, None]
    return best


def _stepped(scales: Floats, axis: int) -> Floats:
    """Rounds up more often than down, since a scale that is too small clips."""
    unit = scales.max(axis, keepdims=True, initial=1e-30) / np.float32(_LARGEST_STEP)
    stepped: Floats = np.clip(np.floor(scales / unit + np.float32(0.7)), 1, _LARGEST_STEP) * unit
    return stepped


def _feature_sizes(layer: Layer, shape: tuple[int, ...], features: Features | None) -> Floats:
    """How much an error in each weight counts, as a factor near 1 that broadcasts against the weights."""
    assert layer.weights is not None
    axes = _contracted_axes(layer, layer.weights) if features and layer.kind == "dense" else []
    if features is None or len(axes) != 1:
        return np.ones((1,) * len(shape), np.float32)
    sizes = np.hypot(features.deviation, features.mean * _UNCORRECTED_MEAN)
    typical = max(float(np.median(sizes)), float(sizes.max()) * 1e-3, 1e-30)
    relative: Floats = np.maximum(sizes / typical, _LEAST_SIZE).astype(np.float32)
    return relative.reshape([-1 if axis in axes else 1 for axis in range(len(shape))])


def _block_axis(layer: Layer, shape: tuple[int, ...], block: int | None) -> int | None:
    assert layer.weights is not None
    axes = _contracted_axes(layer, layer.weights) if feature_axes(layer) and layer.kind == "dense" else []
    return axes[-1] if block and axes and shape[axes[-1]] % block == 0 else None


def round_weights(layer: Layer, weights: Floats, scheme: Scheme, features: Features | None) -> RoundedWeights:
    """Each output channel has its own scale, so folding a batch norm in before or after gives the same integers."""
    assert layer.weights is not None and scheme.weight_bits
    shape, own = weights.shape, channel_axes(layer.eqns[0], layer.weights)
    bits = 8 if layer.kind == "embedding" and scheme.block else scheme.weight_bits  # a lookup reads little anyway
    highest = 2 ** (bits - 1) - 1
    lowest, clips = -highest, _CHANNEL_CLIPS[: 1 if bits == 8 else None]  # symmetric, as a folded scale may be negative
    sizes, gains = _feature_sizes(layer, shape, features), None
    if (axis := _block_axis(layer, shape, scheme.block)) is not None:
        if sizes.size > 1:  # the weights of a large feature get finer steps, at the cost of the others in their block
            gains = np.minimum(sizes**_GAIN_EXPONENT, _LARGEST_GAIN)
            weights, sizes = weights * gains, sizes / gains
        split = (*shape[:axis], -1, scheme.block or 1, *shape[axis + 1 :])
        weights, sizes = weights.reshape(split), np.broadcast_to(sizes, shape).reshape(split)
        own = [each for each in range(weights.ndim) if each != axis + 1]
        lowest, clips = -highest - 1, _BLOCK_CLIPS
    scale_shape = [size if axis in own else 1 for axis, size in enumerate(weights.shape)]
    runs, importance = (
        np.moveaxis(np.broadcast_to(each, weights.shape), own, range(len(own))).reshape(math.prod(scale_shape), -1)
        for each in (weights, sizes)
    )
    step = max(_CHUNK // runs.shape[1], 1)
    chunks = [slice(start, start + step) for start in range(0, len(runs), step)]
    parts = [_best_scales(runs[chunk], importance[chunk] ** 2, lowest, highest, clips) for chunk in chunks]
    scales = np.concatenate(parts).astype(np.float32).reshape(scale_shape)
    if axis is not None and scales.size // scales.shape[axis] >= _WIDE_LAYER:
        scales = _stepped(scales * np.any(np.abs(weights) > 1e-30, axis + 1, keepdims=True), axis)
    levels = np.clip(np.rint(weights / scales), lowest, highest).astype(np.int8, order="C")
    return RoundedWeights(Levels.of(levels, bits), scales, shape, gains)


def feature_axes(layer: Layer) -> list[int] | None:
    """The axes of a layer's input that its weights contract; None if its bias is not corrected."""
    if layer.weights is None or layer.kind == "embedding":
        return None
    numbers = layer.eqns[0].params["dimension_numbers"]
    if kind(layer.eqns[0]) == "dot_general":
        return None if any(numbers[1]) else _contracted_axes(layer, 1 - layer.weights)
    return [numbers.lhs_spec[1]] if layer.eqns[0].params["batch_group_count"] == 1 else None


def bias_correction(layer: Layer, error: Floats, mean: Floats) -> Floats:
    """What the weights' rounding `error` takes from each output channel, for an input whose features have this `mean`.

    It has the rank of the product's result.
    """
    assert layer.weights is not None
    params, rank = layer.eqns[0].params, layer.eqns[0].outvars[0].aval.ndim
    if layer.kind == "dense":
        axes = _contracted_axes(layer, layer.weights)
        lost = np.tensordot(mean.reshape([error.shape[axis] for axis in axes]), error, (range(len(axes)), axes))
        ones = (1,) * (rank - lost.ndim)
        return np.asarray(lost, np.float32).reshape(ones + lost.shape if layer.weights else lost.shape + ones)
    numbers, groups = params["dimension_numbers"], params["feature_group_count"]
    taps = error.transpose(numbers.rhs_spec)
    summed = taps.reshape(groups, taps.shape[0] // groups, taps.shape[1], -1).sum(-1)
    lost = np.einsum("goi,gi->go", summed, mean.reshape(groups, -1)) / math.prod(params["lhs_dilation"])
    return np.asarray(lost, np.float32).reshape([-1 if axis == numbers.out_spec[1] else 1 for axis in range(rank)])
