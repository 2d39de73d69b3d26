"""The weights of any dense layer or convolution as matrices. These functions take NumPy's arrays or JAX's."""

import math
from typing import Any

import numpy as np

from jax_qnn._quantize.layers import Layer, channel_axes

Floats = np.ndarray[Any, np.dtype[np.float32]]


def contracted_axes(layer: Layer, side: int) -> list[int]:
    return list(layer.eqns[0].params["dimension_numbers"][0][side])


def feature_axes(layer: Layer) -> list[int] | None:
    """The axes of a layer's input that its weights contract; None if the rest of this file does not apply to it."""
    if layer.weights is None or layer.kind == "embedding":
        return None
    numbers = layer.eqns[0].params["dimension_numbers"]
    if layer.kind == "dense":
        return None if any(numbers[1]) else contracted_axes(layer, 1 - layer.weights)
    return [numbers.lhs_spec[1]] if layer.eqns[0].params["batch_group_count"] == 1 else None


def result_channel_axes(layer: Layer) -> list[int]:
    """The axes of the product's result along which its channels lie."""
    assert layer.weights is not None
    eqn = layer.eqns[0]
    if layer.kind == "conv":
        return [eqn.params["dimension_numbers"].out_spec[1]]
    count, rank = len(channel_axes(eqn, layer.weights)), eqn.outvars[0].aval.ndim
    return list(range(rank - count, rank) if layer.weights else range(count))


def groups_of(layer: Layer) -> int:
    return int(layer.eqns[0].params.get("feature_group_count", 1))


def _order(layer: Layer) -> tuple[list[int], list[int], list[int]]:
    """The weights' axes of channels, of features and of taps."""
    assert layer.weights is not None
    if layer.kind == "dense":
        return channel_axes(layer.eqns[0], layer.weights), contracted_axes(layer, layer.weights), []
    channels, features, *taps = layer.eqns[0].params["dimension_numbers"].rhs_spec
    return [channels], [features], taps


def as_matrices(layer: Layer, weights: Any) -> Any:
    """As [groups, channels of a group, features of a group, taps]."""
    channels, features, taps = _order(layer)
    sizes = [math.prod(weights.shape[axis] for axis in axes) for axes in (features, taps)]
    return weights.transpose(*channels, *features, *taps).reshape(groups_of(layer), -1, *sizes)


def from_matrices(layer: Layer, matrices: Any, shape: tuple[int, ...]) -> Any:
    order = [axis for axes in _order(layer) for axis in axes]
    return matrices.reshape([shape[axis] for axis in order]).transpose(*np.argsort(order).tolist())


def times_features(layer: Layer, weights: Any, factors: Floats) -> Any:
    """The weights of each feature of the input, times its factor."""
    scaled = as_matrices(layer, weights) * factors.reshape(groups_of(layer), 1, -1, 1).astype(weights.dtype)
    return from_matrices(layer, scaled, weights.shape)


def mean_loss(layer: Layer, error: Any, mean: Floats) -> Any:
    """What the weights' rounding `error` takes from each channel, for an input whose features have this `mean`."""
    return (as_matrices(layer, error).sum(-1) @ mean.reshape(groups_of(layer), -1, 1)).reshape(-1)


def bias_correction(layer: Layer, lost: Any) -> Any:
    """A `mean_loss` with the rank of the product's result."""
    eqn, axes = layer.eqns[0], result_channel_axes(layer)
    shape = [size if axis in axes else 1 for axis, size in enumerate(eqn.outvars[0].aval.shape)]
    return lost.reshape(shape) / math.prod(eqn.params.get("lhs_dilation", ()))
