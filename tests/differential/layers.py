"""The layers of real models, on [batch, length, channels] or [batch, height, width, channels], and how to draw them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from support.on_npu import normal, weights


def conv(x, window, channels=32, stride=1, dilation=1, padding="SAME", groups=1):
    """With `groups` 0 it is depthwise."""
    window, axes = window[: x.ndim - 2], "HW"[: x.ndim - 2]
    groups, channels = (groups, channels) if groups else (x.shape[-1], x.shape[-1])
    padding = [((size - 1) * dilation, 0) for size in window] if padding == "causal" else padding
    layouts = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    kernel, strides = weights(1, *window, x.shape[-1] // groups, channels), (stride,) * len(axes)
    y = lax.conv_general_dilated(x, kernel, strides, padding, None, (dilation,) * len(axes), layouts, groups)
    return y + normal(2, channels)


def transposed_conv(x, size, channels, stride, padding):
    rank = x.ndim - 2
    return lax.conv_transpose(x, weights(1, *(size,) * rank, x.shape[-1], channels), (stride,) * rank, padding)


def pool(x, size, stride, padding="SAME", averages=True):
    """With `padding` "both" it pads as PyTorch does."""
    rank = x.ndim - 2
    padding = ((0, 0), *((size // 2,) * 2,) * rank, (0, 0)) if padding == "both" else padding
    window = (1, *(size,) * rank, 1), (1, *(stride,) * rank, 1), padding
    if averages:
        return lax.reduce_window(x, 0.0, lax.add, *window) / size**rank
    return lax.reduce_window(x, -np.inf, lax.max, *window)


def resize(x, factor, method):
    sizes = (size * factor if size > 1 else 1 for size in x.shape[1:-1])
    return jax.image.resize(x, (len(x), *sizes, x.shape[-1]), method)


def pad(x, amount, mode="constant"):
    return jnp.pad(x, ((0, 0), *((amount, amount),) * (x.ndim - 2), (0, 0)), mode)


def group_norm(x, groups):
    return nn.standardize(x.reshape(len(x), -1, groups, x.shape[-1] // groups), (1, 3), epsilon=0.01).reshape(x.shape)


def dense(x, channels):
    return x @ weights(4, x.shape[-1], channels)


def attention(x, heads, is_causal):
    tokens = x.reshape(len(x), -1, heads, x.shape[-1] // heads)
    if tokens.shape[1] > 400:
        raise ValueError("too slow on the simulator")
    return nn.dot_product_attention(tokens / 2, tokens[:, ::-1] / 2, tokens, is_causal=is_causal).reshape(x.shape)


def in_heads(x):
    return x.reshape(*x.shape[:-1], 4, -1)


PLAIN = {
    **{f.__name__: f for f in (nn.relu, nn.gelu, nn.leaky_relu, nn.elu, nn.silu, nn.hard_swish, jnp.tanh, nn.glu)},
    "layer norm": lambda x: nn.standardize(x, epsilon=0.01),
    "rms norm": lambda x: x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 0.01),
    "softmax": lambda x: 8 * nn.softmax(x),
    "softmax over rows": lambda x: 8 * nn.softmax(x, 1),
    "excite": lambda x: x * nn.sigmoid(dense(x.mean(range(1, x.ndim - 1), keepdims=True), x.shape[-1])),
    "mix tokens": lambda x: dense(x.swapaxes(1, -1), x.shape[1]).swapaxes(1, -1),
    "shift": lambda x: x[:, 1:],
    "crop": lambda x: x[..., 1:-1, :],
    "skip": lambda x: x[:, ::2],
    "skip from 1": lambda x: x[..., 1::3, :],
    "flip": lambda x: x[:, ::-1],
    "roll": lambda x: jnp.roll(x, 3, 1),
    "transpose": lambda x: x.swapaxes(1, -2),
    "join channels": lambda x: jnp.concatenate([x, -x], -1),
    "join rows": lambda x: jnp.concatenate([x, -x], 1),
    "flatten": lambda x: x.reshape(len(x), -1, x.shape[-1]),
    "add the mean": lambda x: x + x.mean(1, keepdims=True),
    "subtract the peak": lambda x: x - x.max(-2, keepdims=True),
    "shuffle channels": lambda x: x.reshape(*x.shape[:-1], 2, -1).swapaxes(-1, -2).reshape(x.shape),
    "unfold channels": lambda x: x.reshape(*x.shape[:-2], 2 * x.shape[-2], -1),
    "gate heads": lambda x: (in_heads(x) * nn.sigmoid(dense(x, 4))[..., None]).reshape(x.shape),
    "mix heads": lambda x: jnp.einsum("...h,...hd->...d", nn.softmax(dense(x, 4)), in_heads(x)),
    "sum each head": lambda x: in_heads(x).sum(-1) / 4,
    "average heads": lambda x: in_heads(x).mean(-2),
    "lowest head": lambda x: in_heads(x).min(-2),
    "subtract the lowest": lambda x: x - x.min(-1, keepdims=True),
    "gate rows": lambda x: x * nn.sigmoid(dense(x, 1)),
    "divide rows": lambda x: x / (1 + jnp.abs(x).mean(-1, keepdims=True)),
    "spread": lambda x: x[:, :, None] * normal(3, 3, 1) if x.ndim == 3 else x,
}


def plain(x, name):
    return PLAIN[name](x)


def draw_layer(rng):
    def pick(*choices):
        return rng.choice(choices)

    size, channels = pick(1, 2, 3, 3, 3, 4, 5, 7, 9, 15), pick(1, 3, 8, 16, 24, 32, 64, 96)
    convolution = partial(
        conv,
        window=(size, pick(size, size, 1, 3)),
        channels=channels,
        stride=pick(1, 1, 1, 2, 3, 4),
        dilation=pick(1, 1, 1, 2, 4, 16),
        padding=pick("SAME", "SAME", "VALID", "causal"),
        groups=pick(1, 1, 1, 0, 4),
    )
    padding = pick("SAME", "VALID")
    pooling = partial(
        pool,
        size=pick(2, 3, 4, 5, 8, 9),
        stride=pick(1, 2, 3, 4, 8),
        padding=pick(padding, padding, "both"),
        averages=pick(True, False),
    )
    return pick(
        *[convolution] * 8,
        *[partial(plain, name=pick(*PLAIN))] * 8,
        *[pooling] * 3,
        *[partial(resize, factor=pick(2, 3, 4), method=pick("nearest", "linear"))] * 2,
        partial(transposed_conv, size=pick(2, 3, 4, 8), channels=channels, stride=pick(2, 2, 4), padding=padding),
        partial(pad, amount=pick(1, 2, 4), mode=pick("constant", "constant", "reflect", "edge", "wrap")),
        partial(group_norm, groups=pick(1, 2, 4)),
        partial(dense, channels=channels),
        partial(attention, heads=pick(1, 2, 4), is_causal=pick(True, False)),
    )


def draw_shape(rng):
    sides = 1, 4, 7, 8, 14, 16, 28
    extent = rng.choice([[rng.choice((7, 8, 16, 20, 24, 32, 49, 50, 64, 100, 128, 256))], rng.choices(sides, k=2)])
    return (rng.choice((1, 1, 1, 2, 3)), *extent, rng.choice((1, 3, 8, 16, 32, 40, 64)))


def chained(layers):
    def f(x):
        for layer in layers:
            x = layer(x)
            if not 0 < x.size < 100_000:
                raise ValueError("empty, or too slow on the simulator")
        return x

    return f
