"""Random programs give the same results after the passes."""

import math
import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.passes import normal, run_passes

SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 200))]


class RandomProgram:
    """Applies random ops, mostly to the latest array, so that every pair of rules meets."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def window(self, x):
        return [self.rng.choice([size, self.rng.randint(min(1, size), size)]) for size in x.shape]

    def reshape(self, x):
        shape, left = [], x.size
        while left > 1 and len(shape) < 4:
            shape.append(self.rng.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return x.reshape(self.shuffled([*shape, left]))

    def transpose(self, x):
        return x.transpose(self.shuffled(range(x.ndim)))

    def broadcast(self, x):
        sizes = [self.rng.choice([1, 2]) if size == 1 else size for size in (*x.shape, 1)]
        places = self.shuffled(range(len(sizes)))
        return lax.broadcast_in_dim(x, sizes, range(x.ndim)).transpose(places) if x.ndim < 5 else x

    def slice(self, x):
        starts = [self.rng.randint(0, size - width) for size, width in zip(x.shape, self.window(x), strict=True)]
        limits = [
            self.rng.choice([size, size, self.rng.randint(start, size)])
            for start, size in zip(starts, x.shape, strict=True)
        ]
        return lax.slice(x, starts, limits, [self.rng.choice([1, 1, 1, 2]) for _ in starts])

    def pad(self, x):
        edges = [[self.rng.choice([0, 0, 0, 1, -(size > 1)]) for _ in "lh"] for size in x.shape]
        return lax.pad(x, jnp.ones((), x.dtype), [(*edge, self.rng.random() < 0.1) for edge in edges])

    def concatenate(self, x):
        parts = self.shuffled([x, self.arithmetic(x), x])
        return jnp.concatenate(parts, self.rng.randrange(x.ndim)) if x.ndim else x

    def starts(self, x):
        return [self.rng.randint(-1, size) for size in x.shape]

    def dynamic_slice(self, x):
        return lax.dynamic_slice(x, self.starts(x), self.window(x))

    def update(self, x):
        return lax.dynamic_update_slice(x, self.arithmetic(self.dynamic_slice(x)), self.starts(x))

    def gather(self, x):
        shape = self.rng.choice([(), (2,), (3,), (2, 2)])
        indices = self.rng.randint(0, 1) + self.rng.randint(0, 2) * np.arange(math.prod(shape)).reshape(shape)
        return jnp.take(x, indices, self.rng.randrange(x.ndim), mode="clip") if x.ndim and x.size else x

    def reverse(self, x):
        return lax.rev(x, [axis for axis in range(x.ndim) if self.rng.random() < 0.5])

    def convert(self, x):
        return x.astype(self.rng.choice([jnp.float32, jnp.float16, jnp.bfloat16, jnp.int32, jnp.int8, jnp.uint8]))

    def arithmetic(self, x):
        iota = lax.broadcasted_iota(x.dtype, x.shape, self.rng.randrange(x.ndim)) if x.ndim else x
        other = self.rng.choice([iota, x, jnp.zeros_like(x), jnp.ones_like(x)])
        op = self.rng.choice([lax.add, lax.sub, lax.mul, lax.max, lambda a, b: lax.select(iota > 0, a, b)])
        return op(*self.shuffled([x, other]))

    def __call__(self, *arrays):
        moves = [self.reshape, self.transpose, self.broadcast, self.slice]
        ops = [*moves, *moves, self.pad, self.concatenate, self.dynamic_slice, self.update, self.gather, self.reverse]
        results = []
        for x in arrays * 3:
            for _ in range(8):
                x = self.rng.choice([*ops, self.convert, self.arithmetic] if x.size < 9000 else [self.slice])(x)
                results.append(x)
        return results


class RandomModel(RandomProgram):
    """Layers between moves, with only the last array used, so that patterns fold and slices sink."""

    def axes(self, x):
        return tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))

    def affine(self, x):
        constant = 2 + np.tanh(normal(*(self.rng.choice([1, size]) for size in x.shape)))
        return self.rng.choice([x + constant, constant - x, constant * x, x / constant])

    def dense(self, x):
        axis = self.rng.randrange(x.ndim)
        w = normal(x.shape[axis], self.rng.randint(1, 6))
        return self.affine(self.rng.choice([jnp.tensordot(x, w, (axis, 0)), jnp.tensordot(w, x, (0, axis))]))

    def norm(self, x):
        axes = self.axes(x)
        centred = x - x.mean(self.rng.choice([axes, axes, self.axes(x)]), keepdims=True)
        return self.affine(
            centred * lax.rsqrt(self.rng.choice([centred * centred, x * x]).mean(axes, keepdims=True) + 1)
        )

    def softmax(self, x):
        return x + self.rng.choice([nn.softmax, nn.log_softmax])(self.affine(x), self.axes(x))

    def attention(self, x):
        return nn.softmax(self.affine(x @ jnp.sin(x).mT) / 8) @ jnp.cos(x) if x.ndim > 1 and x.shape[-2] < 30 else x

    def activation(self, x):
        return self.rng.choice([nn.gelu, nn.silu, nn.sigmoid, nn.elu, nn.hard_swish])(x)

    def row(self, x):
        axis = self.rng.randrange(x.ndim)
        return lax.slice_in_dim(x, x.shape[axis] // 2, None, axis=axis)

    def __call__(self, x):
        layers = [self.affine, self.dense, self.norm, self.softmax, self.attention, self.activation, self.row]
        results = []
        for y in [x] * 6:
            for _ in range(6):
                y = self.rng.choice([*layers, self.reshape, self.transpose, self.broadcast])(y)
            results.append(1 + self.row(y))
        return results


@pytest.mark.parametrize("seed", SEEDS)
def test_simplifying_keeps_every_bit(seed):
    arrays = 9 * normal(20, 18, 12), 9 * normal(4, 6, 1, 3), 9 * normal(6)
    run_passes(RandomProgram(seed), *arrays, frozen=1, passes=("simplify",)).assert_exact()


@pytest.mark.parametrize("seed", SEEDS)
def test_all_passes_keep_a_model_within_rounding(seed):
    run_passes(RandomModel(seed), normal(4, 4, 6)).assert_close()
