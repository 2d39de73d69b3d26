"""Rounds weights to integers and scales."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_qnn._quantize.calibration import Calibration, Features
from jax_qnn._quantize.compensate import UNCORRECTED_MEAN, compensated_levels
from jax_qnn._quantize.dataflow import kind
from jax_qnn._quantize.layers import Layer, channel_axes
from jax_qnn._quantize.matrices import Floats, as_matrices, contracted_axes, feature_axes, from_matrices, mean_loss
from jax_qnn._quantize.schemes import Scheme

Bytes = np.ndarray[Any, np.dtype[np.int8]]

# At 4 bits it pays to clip the largest weights, for finer steps among the rest.
_CHANNEL_CLIPS = np.linspace(1, 0.4, 13, dtype=np.float32)
_BLOCK_CLIPS = np.linspace(1.05, 0.8, 6, dtype=np.float32)
_LEAST_SIZE = 0.3
_GAIN_EXPONENT, _LARGEST_GAIN = 0.4, 8
# An integer kernel takes blocks only if each one's scale is a small multiple of a unit for its channel.
_INTEGER_BLOCK, _LARGEST_STEP = 32, 16
WIDE_LAYER = 6000
"""With so many channels, a layer yields the logits of a vocabulary. It may get that kernel beside float activations."""
_CHUNK = 1 << 17  # weights at a time, to stay in the cache
_ALIGNMENT = 64  # of the plugin's arrays
_PIECE = 1 << 24  # weights at a time, since rounding takes several float32 copies of them


def _aligned(array: Any) -> Any:
    """A copy that an export can read in place."""
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@dataclasses.dataclass(frozen=True)
class Levels:
    """Small integers, as a program holds them: one in a byte, or two if they have 4 bits."""

    stored: Bytes
    shape: tuple[int, ...]
    is_packed: bool

    @staticmethod
    def of(levels: Bytes, bits: int) -> "Levels":
        stored = levels
        if bits <= 4:
            low, high = np.pad(levels.reshape(-1), (0, levels.size % 2)).reshape(2, -1)
            stored = low & 15 | high << 4
        return Levels(_aligned(stored.reshape(-1)), levels.shape, is_packed=bits <= 4)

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


def _applied(levels: Bytes, scales: Floats, shape: tuple[int, ...], gains: Floats | None) -> Floats:
    floats: Floats = (levels * scales).reshape(shape)
    return floats if gains is None else np.divide(floats, gains, out=floats)


@dataclasses.dataclass(frozen=True)
class RoundedWeights:
    levels: Levels
    """With an axis split in two, if there are blocks along it."""
    scales: Floats
    """These broadcast against `levels`."""
    shape: tuple[int, ...]
    gains: Floats | None = None
    """What the weights of each input feature were multiplied by, and so what the input must be divided by."""
    lost: Floats | None = None
    """The `mean_loss` of this rounding, for the features that it was made with."""

    def values(self) -> Floats:
        """The weights that the layer as a whole applies."""
        return _applied(self.levels.values(), self.scales, self.shape, self.gains)

    def traced(self, dtype: Any) -> Array:
        """Levels times scales as JAX operations, so that the program holds the integers."""
        scales = lax.broadcast_in_dim(self.scales, self.levels.shape, tuple(range(self.scales.ndim)))
        floats = lax.convert_element_type(self.levels.traced(), np.float32) * scales
        return lax.convert_element_type(floats.reshape(self.shape), dtype)


class Format(NamedTuple):
    """What a layer's weights are rounded to."""

    bits: int
    block: int | None = None
    """How many weights of a channel share a scale; None for all."""
    has_steps: bool = False
    has_gains: bool = False
    """Whether its input may be multiplied, feature by feature."""
    is_symmetric: bool = True
    """Then the levels fit their bits even after a negative factor has been folded in."""

    @property
    def highest(self) -> int:
        return int(2 ** (self.bits - 1) - 1)

    @property
    def lowest(self) -> int:
        return -self.highest if self.is_symmetric else -self.highest - 1

    @property
    def clips(self) -> Floats:
        return _BLOCK_CLIPS if self.block else _CHANNEL_CLIPS[: 1 if self.bits == 8 else None]


def format_of(layer: Layer, scheme: Scheme, calibration: Calibration) -> Format:
    assert layer.weights is not None and scheme.weight_bits
    if layer.kind == "embedding":  # a lookup reads little anyway
        return Format(8 if scheme.block or calibration.recipe > 1 else scheme.weight_bits)
    shape = layer.eqns[0].invars[layer.weights].aval.shape
    axes = contracted_axes(layer, layer.weights) if layer.kind == "dense" and feature_axes(layer) else []
    is_integer_kernel = calibration.has_blocks and scheme.weight_bits == 4 and scheme.activation_bits == 16
    block = _INTEGER_BLOCK if is_integer_kernel else scheme.block
    if not block or not axes or shape[axes[-1]] % block:
        return Format(scheme.weight_bits)
    is_wide = layer.weight_count // shape[axes[-1]] >= WIDE_LAYER
    if not is_integer_kernel:
        return Format(scheme.weight_bits, block, has_steps=is_wide, has_gains=True, is_symmetric=False)
    may_change_sign = any(kind(eqn) in ("mul", "div", "sub") for eqn in layer.eqns)
    return Format(scheme.weight_bits, block, has_steps=True, is_symmetric=may_change_sign)


class _Runs(NamedTuple):
    """Weights, arranged so that those which share a scale differ only along `axes`."""

    weights: Any
    sizes: Floats
    """How much an error in each counts, as a factor near 1 that broadcasts against them."""
    axes: tuple[int, ...]
    block_axis: int | None
    """The axis that counts the blocks."""


def _feature_sizes(layer: Layer, features: Features | None) -> Floats:
    assert layer.weights is not None
    rank = layer.eqns[0].invars[layer.weights].aval.ndim
    axes = contracted_axes(layer, layer.weights) if features and layer.kind == "dense" else []
    if features is None or len(axes) != 1:
        return np.ones((1,) * rank, np.float32)
    sizes = np.hypot(features.deviation, features.mean * UNCORRECTED_MEAN)
    typical = max(float(np.median(sizes)), float(sizes.max()) * 1e-3, 1e-30)
    relative: Floats = np.maximum(sizes / typical, _LEAST_SIZE).astype(np.float32)
    return relative.reshape([-1 if axis in axes else 1 for axis in range(rank)])


def input_gains(layer: Layer, form: Format, features: Features | None) -> Floats | None:
    """The weights of a large feature get finer steps, at the cost of the others in their block.

    They are multiplied by these, which broadcast against them, and so the input must be divided by the same.
    """
    sizes = _feature_sizes(layer, features) if form.has_gains else None
    return None if sizes is None or sizes.size == 1 else np.minimum(sizes**_GAIN_EXPONENT, _LARGEST_GAIN)


def _arranged(layer: Layer, weights: Any, form: Format, features: Features | None) -> _Runs:
    assert layer.weights is not None
    shape, sizes = weights.shape, _feature_sizes(layer, features)
    if not form.block:
        channels = channel_axes(layer.eqns[0], layer.weights)
        return _Runs(weights, sizes, tuple(axis for axis in range(len(shape)) if axis not in channels), None)
    if (gains := input_gains(layer, form, features)) is not None:
        weights, sizes = weights * gains, sizes / gains
    axis = contracted_axes(layer, layer.weights)[-1]
    if sizes.size > 1:
        sizes = sizes.reshape(*sizes.shape[:axis], -1, form.block, *sizes.shape[axis + 1 :])
    return _Runs(weights.reshape(*shape[:axis], -1, form.block, *shape[axis + 1 :]), sizes, (axis + 1,), axis)


def _best_scales(rows: Any, importance: Any, form: Format, xp: Any) -> Any:
    """For each row, the scale with the least squared error, weighted by `importance`."""
    widest = xp.maximum(rows.max(1, keepdims=True) / form.highest, rows.min(1, keepdims=True) / form.lowest)
    widest = xp.where(widest > 1e-30, widest, 1)
    if len(form.clips) == 1:
        return widest
    errors, unclipped = [], rows / widest
    for clip in form.clips:
        exact = unclipped * (1 / clip)
        exact -= xp.clip(xp.rint(exact), form.lowest, form.highest)
        squares = np.einsum("ij,ij,ij->i", exact, exact, importance) if xp is np else (exact**2 * importance).sum(1)
        errors.append(squares * clip**2)
    return widest * xp.asarray(form.clips)[xp.argmin(xp.stack(errors), axis=0)][:, None]


def _scales(runs: _Runs, form: Format, xp: Any) -> Any:
    shape = [1 if axis in runs.axes else size for axis, size in enumerate(runs.weights.shape)]
    rows, sizes = (
        xp.moveaxis(xp.broadcast_to(each, runs.weights.shape), runs.axes, range(-len(runs.axes), 0)).reshape(
            math.prod(shape), -1
        )
        for each in (runs.weights, runs.sizes)
    )
    step = max(_CHUNK // rows.shape[1], 1) if xp is np else len(rows)
    parts = [_best_scales(rows[i : i + step], sizes[i : i + step] ** 2, form, xp) for i in range(0, len(rows), step)]
    scales = xp.concatenate(parts).astype(np.float32).reshape(shape)
    if not form.has_steps:
        return scales
    scales = scales * xp.any(xp.abs(runs.weights) > 1e-30, runs.axes, keepdims=True)
    contracted = runs.block_axis
    unit = scales.max(contracted, keepdims=True, initial=1e-30) / np.float32(_LARGEST_STEP)
    # Up more often than down, since a scale that is too small clips.
    return xp.clip(xp.floor(scales / unit + np.float32(0.7)), 1, _LARGEST_STEP) * unit


def _round_piece(layer: Layer, weights: Floats, form: Format, features: Features | None) -> tuple[Bytes, Floats, Any]:
    """The levels, the scales and the mean loss of some whole channels."""
    runs, gains = _arranged(layer, weights, form, features), input_gains(layer, form, features)
    scales = _scales(runs, form, np)
    if features is None or features.loadings is None:
        levels = np.clip(np.rint(runs.weights / scales), form.lowest, form.highest)
    else:
        whole = (np.broadcast_to(each, runs.weights.shape).reshape(weights.shape) for each in (runs.weights, scales))
        matrices, steps = (as_matrices(layer, each) for each in whole)
        adapted = features if gains is None else features.divided_by(gains.reshape(-1))
        levels = compensated_levels(matrices, steps, adapted, form.lowest, form.highest)
        levels = from_matrices(layer, levels, weights.shape).reshape(runs.weights.shape)
    levels = levels.astype(np.int8, order="C")
    if features is None:
        return levels, scales, None
    return levels, scales, mean_loss(layer, weights - _applied(levels, scales, weights.shape, gains), features.mean)


def round_weights(layer: Layer, weights: Floats, form: Format, features: Features | None) -> RoundedWeights:
    """Each output channel has its own scale, so folding a batch norm in before or after gives the same integers."""
    assert layer.weights is not None
    channels = channel_axes(layer.eqns[0], layer.weights)
    axis = channels[0] if channels and layer.kind != "conv" else None
    count = 1 if axis is None else min(math.ceil(weights.size / _PIECE), weights.shape[axis])
    pieces = np.array_split(weights, max(count, 1), axis or 0)
    levels, scales, lost = zip(*(_round_piece(layer, x.copy(), form, features) for x in pieces), strict=True)
    if axis is not None and form.block and contracted_axes(layer, layer.weights)[-1] < axis:
        axis += 1  # past the axis that counts the blocks
    return RoundedWeights(
        Levels.of(np.concatenate(levels, axis or 0), form.bits),
        _aligned(np.concatenate(scales, axis or 0)),
        weights.shape,
        input_gains(layer, form, features),
        None if features is None else np.concatenate(lost),
    )


def round_traced_weights(layer: Layer, weights: Array, form: Format, features: Features | None) -> Array:
    """The same in JAX's operations, to the nearest level, and times the gains. Gradients pass straight through."""

    @jax.custom_jvp
    def rounded(exact: Array) -> Array:
        scales = _scales(runs._replace(weights=exact), form, jnp)
        levels = jnp.clip(jnp.rint(exact / scales), form.lowest, form.highest).astype(jnp.int8)
        floats: Array = levels.astype(jnp.float32) * scales
        return floats

    rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
    runs = _arranged(layer, weights.astype(jnp.float32), form, features)
    return rounded(runs.weights).reshape(weights.shape)
