"""The steps of a random program. Each takes the program `p`, which makes every choice, and an array.

On benign values each step keeps magnitudes near 1, and stays inside its op's domain.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 31, 33)

TOTAL = (
    *(jnp.tanh, jnp.abs, jnp.negative, jnp.sin, jnp.cos, lax.erf, lax.erfc),
    *(jax.nn.sigmoid, jax.nn.relu, jax.nn.relu6, jax.nn.gelu, jax.nn.silu, jax.nn.hard_swish, jax.nn.hard_tanh),
    *(jax.nn.leaky_relu, jax.nn.elu, jax.nn.softplus, jax.nn.mish, lambda x: jax.nn.gelu(x, approximate=False)),
)
OF_POSITIVES = (jnp.log, jnp.log2, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.reciprocal, lambda x: x**0.7)
OF_SMALL = (jnp.exp, jnp.exp2, jnp.expm1, jnp.square, lambda x: x**3)
COMPARISONS = (jnp.less, jnp.less_equal, jnp.greater, jnp.greater_equal, jnp.equal, jnp.not_equal)


def unary(p, x):
    return p.pick(TOTAL)(x)


def partial_function(p, x):
    if p.flip():
        return p.pick(OF_POSITIVES)(x if p.is_hostile else jnp.abs(x) + 0.5)
    return p.pick(OF_SMALL)(x if p.is_hostile else jnp.tanh(x))


def jump(p, x):
    """Benign programs jump only on fresh values, which float16 holds exactly."""
    return x + p.pick((jnp.floor, jnp.ceil, jnp.sign))(x if p.is_hostile else p.fresh(p.broadcastable(x))) / 4


def binary(p, x):
    op = p.pick((jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum, jnp.divide))
    y = p.operand(p.broadcastable(x))
    if op is jnp.divide:
        return x / (y if p.is_hostile else jnp.abs(y) + 1)
    return op(*p.shuffled([x, y])) * (1 if p.is_hostile else 0.5)


def condition(p, x):
    mask = p.pick(COMPARISONS)(p.fresh(p.broadcastable(x)), p.fresh(p.broadcastable(x)))
    return p.pick((jnp.logical_and, jnp.logical_or))(~mask, p.fresh(x.shape) > 0) if p.flip() else mask


def select(p, x):
    return jnp.where(condition(p, x), *p.shuffled([x, p.operand(p.broadcastable(x))]))


def convert(p, x):
    return x.astype(p.pick((jnp.float16, jnp.bfloat16))).astype(jnp.float32)


def dot(p, x):
    axes = p.shuffled(range(x.ndim))
    contracted = axes[: p.integer(0, min(2, x.ndim))]
    batch = axes[len(contracted) :][: p.pick((0, 0, 1, 2))]
    sizes = [x.shape[axis] for axis in contracted + batch] + [p.pick(SIZES) for _ in range(p.pick((1, 1, 0, 2)))]
    places = p.shuffled(range(len(sizes)))
    y = p.operand([sizes[places.index(axis)] for axis in range(len(sizes))])
    numbers = (contracted, places[: len(contracted)]), (batch, places[len(contracted) :][: len(batch)])
    product = lax.dot_general(y, x, [n[::-1] for n in numbers]) if p.flip() else lax.dot_general(x, y, numbers)
    return product / math.sqrt(math.prod(sizes[: len(contracted)]))


def dense(p, x):
    x, width = jnp.atleast_1d(x), p.pick(SIZES)
    return x @ (p.fresh((x.shape[-1], width)) / math.sqrt(x.shape[-1])) + p.fresh((width,))


def convolution(p, x):
    x = x.reshape(-1, *x.shape[-4:]) if x.ndim > 5 else jnp.atleast_3d(x)
    layout = p.shuffled(range(x.ndim))
    features, image = x.shape[layout[1]], [x.shape[axis] for axis in layout[2:]]
    groups = p.pick([n for n in (1, 1, 2, features) if features % n == 0])
    window = [p.integer(1, 3) for _ in image]
    strides, spread, dilation = ([p.pick((1, 1, 1, 2, 3)) for _ in image] for _ in range(3))
    padding = []
    for size, taps, base, gap in zip(image, window, spread, dilation, strict=True):
        low = p.integer(0, 2)
        padding.append((low, max(p.integer(-1, 2), (taps - 1) * gap - (size - 1) * base - low)))
    kernel = p.fresh((groups * p.pick((1, 1, 2, 5)), features // groups, *window))
    numbers = lax.ConvDimensionNumbers(tuple(layout), tuple(range(x.ndim)), tuple(p.shuffled(range(x.ndim))))
    return lax.conv_general_dilated(
        x, kernel / math.sqrt(math.prod(kernel.shape[1:])), strides, padding, spread, dilation, numbers, groups
    )


def pool(p, x):
    pooled = p.shuffled(range(x.ndim))[:2]
    window = [min(p.integer(1, 3), size) if axis in pooled else 1 for axis, size in enumerate(x.shape)]
    strides, padding = [p.integer(1, size) for size in window], p.pick(("SAME", "VALID"))
    if p.flip():
        return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding)
    return lax.reduce_window(x, 0.0, lax.add, window, strides, padding) / math.prod(window)


def reduction(p, x):
    axes = p.some_axes(x)
    op = p.pick((jnp.mean, jnp.max, jnp.min, jnp.sum))
    count = math.prod(x.shape[axis] for axis in axes) if op is jnp.sum else 1
    return op(x, axes, keepdims=p.flip()) / math.sqrt(count)


def softmax(p, x):
    x = jnp.atleast_1d(x) * p.pick((1, 0.125, 2))
    axis = p.integer(0, x.ndim - 1)
    if p.flip():
        return jax.nn.log_softmax(x, axis) / 4
    if p.flip():
        x = jnp.where(condition(p, x), x, p.pick((-1e9, -1e4, np.finfo(np.float32).min, -np.inf)))
    return jax.nn.softmax(x, axis)


def norm(p, x):
    axes = p.some_axes(x)
    x = x - x.mean(axes, keepdims=True) if p.flip() else x
    x = x * lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + (1e-5 if p.is_hostile else 0.25))
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return (x * p.fresh(shape) + p.fresh(shape)) / 2 if p.flip() else x


def attention(p, x):
    q = x.reshape(-1, *(1, 1, 1, *x.shape)[-3:])
    batch, _, heads, depth = q.shape
    shape = batch, p.pick(SIZES), p.pick([n for n in (1, 2, heads) if heads % n == 0]), depth
    return jax.nn.dot_product_attention(q, p.operand(shape), p.operand(shape), is_causal=p.flip())


def reshape(p, x):
    shape, left = [], x.size
    while left > 1 and len(shape) < 5:
        shape.append(p.pick([n for n in range(left, 0, -1) if left % n == 0]))
        left //= shape[-1]
    return x.reshape(p.shuffled([*shape, left]))


def transpose(p, x):
    return x.transpose(p.shuffled(range(x.ndim)))


def broadcast(p, x):
    x = jnp.expand_dims(x, p.integer(0, x.ndim)) if x.ndim < 6 else x
    return jnp.broadcast_to(x, [p.pick((1, 2, 3)) if size == 1 else size for size in x.shape])


def strided_slice(p, x):
    starts = [p.pick((0, p.integer(0, size - 1))) for size in x.shape]
    limits = [p.pick((size, p.integer(start + 1, size))) for start, size in zip(starts, x.shape, strict=True)]
    return lax.slice(x, starts, limits, [p.pick((1, 1, 2, 3)) for _ in starts])


def pad(p, x):
    edges = [(p.pick((0, 0, 2, -(size > 1))), p.pick((0, 0, 1)), p.pick((0, 0, 0, 1))) for size in x.shape]
    return lax.pad(x, p.pick((0.0, 1.5)), edges)


def concatenate(p, x):
    x = jnp.atleast_1d(x)
    axis = p.integer(0, x.ndim - 1)
    other = p.operand([p.pick((size, 1, 3)) if i == axis else size for i, size in enumerate(x.shape)])
    return jnp.concatenate(p.shuffled([x, other, x][: p.integer(2, 3)]), axis)


def reverse(p, x):
    return lax.rev(x, p.some_axes(x))


def take(p, x):
    x = jnp.atleast_1d(x)
    return jnp.take(x, p.indices(p.pick(((), (3,), (2, 2)))), p.integer(0, x.ndim - 1), mode=p.pick(("clip", "wrap")))


def _window(p, x):
    return [p.indices(()) for _ in x.shape], [p.pick((size, p.integer(1, size))) for size in x.shape]


def dynamic_slice(p, x):
    return lax.dynamic_slice(x, *_window(p, x))


def update(p, x):
    starts, sizes = _window(p, x)
    return lax.dynamic_update_slice(x, p.operand(sizes), starts)


def gather(p, x):
    x = jnp.atleast_2d(x)
    if p.flip():
        return x[p.indices((3,)), p.indices((3,))]
    axis = p.integer(0, x.ndim - 1)
    return jnp.take_along_axis(x, p.indices([2 if i == axis else n for i, n in enumerate(x.shape)]), axis, mode="clip")


def scatter(p, x):
    x = jnp.atleast_2d(x)
    rows = jnp.abs(p.indices(())) + jnp.arange(2)  # no two are the same
    where = p.pick(((rows,), (slice(None), rows), (rows, p.indices((2,))), (0, p.indices(()))))
    return x.at[where].set(p.operand(x[where].shape))


def resize(p, x):
    shape = [
        p.pick((size, size, 2 * size, p.pick(SIZES[:6]))) if axis < 3 else size for axis, size in enumerate(x.shape)
    ]
    return jax.image.resize(x, shape, p.pick(("nearest", "linear", "cubic")))


def on_host(p, x):
    """An op that splits the graph."""
    return jnp.sort(jnp.atleast_1d(x), p.integer(-max(x.ndim, 1), -1))


STEPS = (
    *(unary, partial_function, jump, binary, binary, select, convert, dot, dot, dense, convolution, pool, reduction),
    *(softmax, norm, attention, reshape, transpose, broadcast, strided_slice, pad, concatenate, reverse, take),
    *(dynamic_slice, update, gather, scatter, resize, on_host),
)
