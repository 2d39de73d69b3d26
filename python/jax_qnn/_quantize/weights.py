"""Rounds weights to integers and scales."""

import dataclasses
import math
from typing import Any

import numpy as np
from jax import Array, lax

from jax_qnn._quantize.dataflow import kind
from jax_qnn._quantize.layers import Layer, channel_axes
from jax_qnn._quantize.schemes import Scheme

Floats = np.ndarray[Any, np.dtype[np.float32]]

# At 4 bits it pays to clip the largest weights, for finer steps among the rest.
_CHANNEL_CLIPS = np.linspace(1, 0.4, 13, dtype=np.float32)
_BLOCK_CLIPS = np.linspace(1.05, 0.8, 6, dtype=np.float32)
_CHUNK = 1 << 17  # weights at a time, to stay in the cache


@dataclasses.dataclass(frozen=True)
class RoundedWeights:
    levels: np.ndarray[Any, np.dtype[np.int8]]
    """With an axis split in two, if there are blocks along it."""
    scales: Floats
    """These broadcast against `levels`."""
    shape: tuple[int, ...]

    def values(self) -> Floats:
        floats: Floats = (self.levels * self.scales).reshape(self.shape)
        return floats

    def traced(self, dtype: Any) -> Array:
        """The same as JAX operations, so that the program holds the integers."""
        scales = lax.broadcast_in_dim(self.scales, self.levels.shape, tuple(range(self.levels.ndim)))
        levels = lax.reshape(self.levels[None], self.levels.shape)  # JAX would convert an array at once
        floats = lax.convert_element_type(levels, np.float32) * scales
        return lax.convert_element_type(floats.reshape(self.shape), dtype)


def _contracted_axes(layer: Layer, side: int) -> list[int]:
    return list(layer.eqns[0].params["dimension_numbers"][0][side])


def _best_scales(runs: Floats, lowest: int, highest: int, clips: Floats) -> Floats:
    """For each row, the scale with the least squared error."""
    widest = np.maximum(runs.max(1, keepdims=True) / highest, runs.min(1, keepdims=True) / lowest)
    widest = np.where(widest > 1e-30, widest, 1)
    if len(clips) == 1:
        return widest
    errors = []
    for clip in clips:
        exact = runs / (widest * clip)
        exact -= np.clip(np.rint(exact), lowest, highest)
        errors.append(np.einsum("ij,ij->i", exact, exact) * clip**2)
    best: Floats = widest * clips[np.argmin(errors, axis=0)][:, None]
    return best


def round_weights(layer: Layer, weights: Floats, scheme: Scheme) -> RoundedWeights:
    """Each output channel has its own scale, so folding a batch norm in before or after gives the same integers."""
    assert layer.weights is not None and scheme.weight_bits
    shape, own = weights.shape, channel_axes(layer.eqns[0], layer.weights)
    bits = scheme.weight_bits
    if layer.kind == "embedding" and scheme.block:
        bits = 8  # a lookup reads too little for its size to matter
    highest = 2 ** (bits - 1) - 1
    lowest, clips = -highest, _CHANNEL_CLIPS[: 1 if bits == 8 else None]  # symmetric, as a folded scale may be negative
    if scheme.block and layer.kind == "dense" and not any(layer.eqns[0].params["dimension_numbers"][1]):
        axis = (_contracted_axes(layer, layer.weights) or [-1])[-1]
        if axis >= 0 and shape[axis] % scheme.block == 0:
            weights = weights.reshape(*shape[:axis], -1, scheme.block, *shape[axis + 1 :])
            own = [each for each in range(weights.ndim) if each != axis + 1]
            lowest, clips = -highest - 1, _BLOCK_CLIPS
    sizes = [size if axis in own else 1 for axis, size in enumerate(weights.shape)]
    runs = np.moveaxis(weights, own, range(len(own))).reshape(math.prod(sizes), -1)
    step = max(_CHUNK // runs.shape[1], 1)
    parts = [_best_scales(runs[i : i + step], lowest, highest, clips) for i in range(0, len(runs), step)]
    scales = np.concatenate(parts).astype(np.float32).reshape(sizes)
    return RoundedWeights(np.clip(np.rint(weights / scales), lowest, highest).astype(np.int8, order="C"), scales, shape)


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
