"""The layers of `jax-qnn matrix`, as a user would write them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SIZES = {"small": 1, "medium": 2, "large": 4}
_WIDTH, _ROWS, _CHANNELS, _SIDE, _HEAD_WIDTH, _VOCABULARY = 64, 16, 16, 8, 32, 256  # of the small size


@dataclasses.dataclass(frozen=True)
class Case:
    """One layer at one size: `apply(x, *weights)`."""

    apply: Callable[..., Array]
    input_shape: tuple[int, ...]
    weight_shapes: tuple[tuple[int, ...], ...] = ()
    vocabulary: int | None = None
    """If the input holds token ids, how many there are."""

    @property
    def has_weights(self) -> bool:
        """Biases and a norm's gains do not count, as no scheme gives them 4 bits."""
        return any(len(shape) > 1 for shape in self.weight_shapes)

    def weights(self, dtype: Any) -> list[Array]:
        rng = np.random.default_rng(0)
        drawn = [rng.standard_normal(shape) for shape in self.weight_shapes]
        scaled = [w / np.sqrt(w.size / w.shape[-1]) if w.ndim > 1 else 0.5 + w / 8 for w in drawn]
        return [jnp.asarray(w.astype(dtype)) for w in scaled]

    def sample(self, seed: int, dtype: Any) -> np.ndarray[Any, Any]:
        rng = np.random.default_rng(1 + seed)
        if self.vocabulary:
            return rng.integers(self.vocabulary, size=self.input_shape, dtype=np.int32)
        return rng.standard_normal(self.input_shape).astype(dtype)


def _attention(x: Array, *weights: Array) -> Array:
    q, k, v = ((x @ w).reshape(1, len(x), -1, _HEAD_WIDTH) for w in weights[:3])
    return jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ weights[3]


def _convolve(x: Array, w: Array, b: Array) -> Array:
    layouts = ("NWC", "WIO", "NWC") if x.ndim == 3 else ("NHWC", "HWIO", "NHWC")
    groups = x.shape[-1] // w.shape[-2]
    strides = (1,) * (x.ndim - 2)
    return lax.conv_general_dilated(x, w, strides, "SAME", dimension_numbers=layouts, feature_group_count=groups) + b


def _pool(x: Array, initial: float, combine: Callable[[Array, Array], Array]) -> Array:
    pooled: Array = lax.reduce_window(x, np.array(initial, x.dtype), combine, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return pooled


def _layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def _rms_norm(x: Array, gain: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * gain


def cases(size: str) -> dict[str, Case]:
    times = SIZES[size]
    width, channels, side = _WIDTH * times, _CHANNELS * times, _SIDE * times
    rows, image, bias = (_ROWS * times, width), (1, side, side, channels), (channels,)
    kernel, tokens = (3, 3, channels, channels), _VOCABULARY * times
    return {
        "dense": Case(lambda x, w, b: x @ w + b, rows, ((width, width), (width,))),
        "attention": Case(_attention, rows, ((width, width),) * 4),
        "conv_1d": Case(_convolve, (1, width, channels), (kernel[1:], bias)),
        "conv_2d": Case(_convolve, image, (kernel, bias)),
        "depthwise_conv": Case(_convolve, image, ((3, 3, 1, channels), bias)),
        "transposed_conv": Case(lambda x, w, b: lax.conv_transpose(x, w, (2, 2), "SAME") + b, image, (kernel, bias)),
        "max_pool": Case(lambda x: _pool(x, -np.inf, lax.max), image),
        "average_pool": Case(lambda x: _pool(x, 0, lax.add) / 4, image),
        "relu": Case(jax.nn.relu, rows),
        "gelu": Case(jax.nn.gelu, rows),
        "sigmoid": Case(jax.nn.sigmoid, rows),
        "softmax": Case(jax.nn.softmax, rows),
        "layer_norm": Case(_layer_norm, rows, ((width,), (width,))),
        "rms_norm": Case(_rms_norm, rows, ((width,),)),
        "embedding": Case(lambda ids, table: table[ids], rows[:1], ((tokens, width),), tokens),
    }
