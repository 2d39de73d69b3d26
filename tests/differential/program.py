"""A random program. Its choices are made while it is first traced, and replayed after that."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from differential import steps

MOST_ELEMENTS = 20_000
HOSTILE_VALUES = (np.nan, np.inf, -np.inf, 0.0, 1e-8, 3000.0, 65504.0, -7e4, 1e30)
HOSTILE_SCALES = (1e-9, 1e-4, 1e-2, 30.0, 1e3, 1e6)


class Program:
    def __init__(self, draw, is_hostile):
        """`draw(low, high)` makes a choice."""
        self._draw, self.is_hostile, self.choices = draw, is_hostile, []
        jax.eval_shape(self)
        self.seed = sum(self.choices)

    @classmethod
    def replayed(cls, choices, is_hostile):
        remaining = iter(choices)
        return cls(lambda low, high: next(remaining), is_hostile)

    def integer(self, low, high):
        if self._position == len(self.choices):
            self.choices.append(self._draw(low, high))
        self._position += 1
        return self.choices[self._position - 1]

    def pick(self, options):
        return options[self.integer(0, len(options) - 1)]

    def flip(self):
        return self.pick((False, True))

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in items]

    def some_axes(self, x):
        return tuple(sorted(self.shuffled(range(x.ndim))[: self.integer(1, 3)]))

    def broadcastable(self, x):
        return [self.pick((size, size, 1)) for size in x.shape] if self.flip() else x.shape

    def _argument(self, shape, dtype):
        self._made.append((tuple(shape), dtype))
        return self._arguments[len(self._made) - 1] if self._arguments else jnp.zeros(shape, dtype)

    def fresh(self, shape):
        """A new argument, or a constant."""
        if self.flip():
            return self._argument(shape, np.float32)
        return jnp.asarray(_benign(np.random.default_rng(self._position), shape, np.float32))

    def indices(self, shape):
        return self._argument(shape, np.int32)

    def operand(self, shape):
        """An earlier value, so that the program branches, or else a fresh one."""
        if self.flip():
            return self.fresh(shape)
        fitting = [x for x in self._values if x.size == math.prod(shape)]
        return self.pick(fitting).reshape(shape) if fitting else jnp.resize(self.pick(self._values), tuple(shape))

    def __call__(self, *arguments, perturb=lambda x: x):
        """`perturb` is applied to the first argument, and to the result of every step."""
        self._position, self._arguments, self._made, self.names = 0, arguments, [], []
        shape = [self.pick(steps.SIZES[: 10 if axis < 2 else 4]) for axis in range(self.integer(0, 6))]
        self._values = [perturb(self._argument(self.shuffled(shape), np.float32))]
        for _ in range(self.integer(1, 8)):
            x = self._values[-1] if self.pick((True, True, True, False)) else self.pick(self._values)
            while x.size > MOST_ELEMENTS:
                x = steps.strided_slice(self, x)
            step = self.pick(steps.STEPS)
            self._values.append(perturb(step(self, x)))
            self.names.append(f"{step.__name__}{list(x.shape)}")
        self.specs = self._made
        return self._values[-1], self.pick(self._values[1:])

    def benign_arguments(self):
        rng = np.random.default_rng(self.seed)
        return [_benign(rng, *spec) for spec in self.specs]

    def hostile_arguments(self):
        rng, arguments = np.random.default_rng(self.seed + 1), self.benign_arguments()
        for x in arguments:
            if x.dtype == np.float32 and rng.random() < 0.4:
                x *= np.float32(rng.choice(HOSTILE_SCALES))
            if x.dtype == np.float32 and rng.random() < 0.2:
                x.flat[rng.integers(x.size)] = rng.choice(HOSTILE_VALUES)
        return arguments


def _benign(rng, shape, dtype):
    if dtype == np.int32:
        return np.array(rng.integers(-3, 12, shape), np.int32)
    return np.array(np.round(rng.standard_normal(shape) * 64) / 64, np.float32)
