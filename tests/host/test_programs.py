"""Random programs match the CPU backend. The executor's views, fusions and updates in place each work alone, as the
harnesses show; here they meet. Integers make every comparison exact."""

import math
import random
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 150))]
SIZES = (1, 2, 3, 5, 16, 17, 40, 130)
LARGEST = 200_000  # elements; enough for several threads
# With its simplifier, XLA:CPU's result for some of these programs differs from its own result op by op.
UNSIMPLIFIED = {"xla_disable_hlo_passes": "algsimp"}


class RandomProgram:
    """Each op reads earlier arrays, some of which are read again later, and some of which are results."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = random.Random(seed)
        self.arrays = []

    def argument(self):
        shape = [self.rng.choice(SIZES) for _ in range(self.rng.randint(1, 3))]
        while math.prod(shape) > LARGEST:
            shape.pop()
        return np.random.default_rng(self.rng.getrandbits(32)).integers(-99, 99, shape, np.int32)

    def like(self, shape):
        """An earlier array, brought to `shape`."""
        x = self.rng.choice([y for y in self.arrays if y.shape == tuple(shape)][-2:] + self.arrays[-3:])
        if x.shape == tuple(shape):
            return x
        return jnp.broadcast_to(jnp.resize(x, tuple(self.rng.choice([1, size, size]) for size in shape)), shape)

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def window(self, x):
        return [self.rng.choice([size, self.rng.randint(1, size)]) for size in x.shape]

    def starts(self, x):
        return [self.like(()) % (size + 2) for size in x.shape]

    def arithmetic(self, x):
        op = self.rng.choice([lax.add, lax.sub, lax.mul, lax.max, lax.bitwise_xor, lax.div, lax.rem])
        return op(x, self.like(x.shape)) + 1

    def select(self, x):
        return jnp.where(x.astype(jnp.int8) > 0, self.like(x.shape), x)

    def transpose(self, x):
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        rows = self.rng.choice([n for n in SIZES if x.size % n == 0])
        return x.reshape(self.rng.choice([(rows, -1), (-1, rows), (-1,)]))

    def slice(self, x):
        return x[tuple(slice(self.rng.randrange(size) // 2, None, self.rng.choice([1, 1, 2, -1])) for size in x.shape)]

    def concatenate(self, x):
        return jnp.concatenate([self.like(x.shape), x], self.axis(x))

    def dynamic_slice(self, x):
        return lax.dynamic_slice(x, self.starts(x), self.window(x))

    def update(self, x):
        update = self.rng.choice([self.dynamic_slice(x), self.like(self.window(x))])
        return lax.dynamic_update_slice(x, update, self.starts(x))

    def gather(self, x):
        axis = self.axis(x)
        if self.rng.random() < 0.5:
            return jnp.take_along_axis(x, self.like(x.shape) % (x.shape[axis] + 1), axis, mode="clip")
        return jnp.take(x, self.like((3,)) % (x.shape[axis] + 1), axis, mode="fill", fill_value=7)

    def scatter(self, x):
        indexed = self.rng.randint(1, x.ndim)
        count = self.rng.choice([1, 4, 300]) if indexed == x.ndim else 4
        target = x.at[tuple(self.like((count,)) % (size + 1) for size in x.shape[:indexed])]
        return self.rng.choice([target.add, target.max])(self.like((count, *x.shape[indexed:])))

    def accumulate(self, x):
        """What the gradient of indexing does."""
        zeros, piece = jnp.zeros_like(x), self.like([self.rng.randint(1, (size + 2) // 3) for size in x.shape])
        rooms = [size - width for size, width in zip(x.shape, piece.shape, strict=True)]
        terms = [
            lax.dynamic_update_slice(zeros, piece, self.starts(x)),
            jnp.pad(piece, [(room // 3, room - room // 3) for room in rooms]),
            self.scatter(zeros),
        ]
        return x + (self.rng.choice(terms) + self.rng.choice(terms))

    def swap(self, x):
        i, j = self.like(()) % len(x), self.like(()) % len(x)
        return x.at[i].set(x[j]).at[j].set(x[i])

    def reduce(self, x):
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        return x + self.rng.choice([jnp.sum, jnp.max])(self.arithmetic(x), axes, keepdims=True)

    def along_axis(self, x):
        op = self.rng.choice([jnp.sort, jnp.argsort, jnp.cumsum, lax.cummax, jnp.flip, jnp.argmax])
        return jnp.atleast_1d(op(x, axis=self.axis(x)))

    def dot(self, x):
        axis, dtype = self.axis(x), self.rng.choice([jnp.int8, jnp.int32])
        w = self.like((self.rng.choice(SIZES[:6]), x.shape[axis]))
        return jnp.tensordot(x.astype(dtype), w.astype(dtype), (axis, 1), preferred_element_type=jnp.int32)

    def nested(self, *arrays):
        """The body of a loop or branch: it keeps the shapes, and may swap, repeat or pass on what it gets.

        Callers wrap it anew each time, or JAX would reuse its first trace."""
        outer, self.arrays = self.arrays, [*self.arrays, *arrays]
        for _ in range(3):
            op = self.rng.choice(
                [self.arithmetic, self.update, self.scatter, self.accumulate, self.swap, self.reduce, jnp.flip]
            )
            self.arrays.append(op(self.rng.choice(self.arrays[len(outer) :])))
        results = tuple(self.rng.choice(self.arrays[len(outer) :]) for _ in arrays)
        self.arrays = outer
        return results

    def loop(self, x):
        first, second = lax.fori_loop(0, self.like(()) % 4, lambda _, state: self.nested(*state), (x, x))
        return first - 2 * second

    def scan(self, x):
        rows = x if x.ndim > 1 else x[:, None]
        last, stacked = lax.scan(partial(self.nested), rows[0], rows, reverse=self.rng.random() < 0.5)
        return stacked + last

    def branch(self, x):
        first, second = lax.cond(self.like(()) > 0, partial(self.nested), lambda a, b: (b, a), x, self.like(x.shape))
        return first - 2 * second

    def __call__(self, *arguments):
        self.rng, self.arrays = random.Random(self.seed), list(arguments)
        ops = [self.arithmetic, self.arithmetic, self.select, self.transpose, self.reshape, self.slice, self.update]
        ops += [self.concatenate, self.dynamic_slice, self.gather, self.scatter, self.reduce, self.along_axis, self.dot]
        ops += [self.accumulate, self.swap, self.loop, self.scan, self.branch]
        for _ in range(12):
            x = self.rng.choice(self.arrays[-3:])
            self.arrays.append((self.rng.choice(ops) if x.size <= LARGEST else self.dynamic_slice)(x))
        return [*self.arrays[-3:], *self.rng.sample(self.arrays, 3)]


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_matches_the_cpu_backend(matches_cpu, seed):
    program = RandomProgram(seed)
    matches_cpu(
        program, program.argument(), program.argument(), cpu_options=UNSIMPLIFIED, donate_argnums=[0][: seed % 2]
    )
