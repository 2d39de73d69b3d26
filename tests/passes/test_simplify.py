"""Simplifying removes needless work, and changes no bit of any result."""

import math
import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.passes import normal, run_passes


def simplified(f, *args, **options):
    outcome = run_passes(f, *args, passes=("simplify",), **options)
    outcome.assert_exact()
    return outcome


def fill_by_rows(x):
    y = jnp.zeros_like(x)
    for row in (2, 0, 3, 1):
        y = lax.dynamic_update_slice(y, -x[:1], (row, 0, 0))
    return y


CASES = {
    "equal nodes": (lambda x: jnp.sin(x).sum(0) + jnp.sin(x).sum(0), {"sine": 1, "reduce": 1, "add": 1}),
    "unequal reductions": (
        lambda x: (lax.reduce(x, 0.0, lax.add, (0,)), lax.reduce(x, 0.0, lax.max, (0,))),
        {"reduce": 2},
    ),
    "neutral numbers": (lambda x: jnp.maximum((x * 1 / 1 - 0), -jnp.inf) + -0.0, {}),
    "adding zero changes -0": (lambda x: x + 0.0, {"add": 1}),
    "moves that cancel": (lambda x: x.T.reshape(30, 4).T.reshape(4, 5, 6).transpose(0, 2, 1), {}),
    "unit axes": (lambda x: x[None, :, None].transpose(1, 0, 3, 2, 4), {"reshape": 1}),
    "exact converts": (lambda x: x.astype(jnp.float16).astype(jnp.float32).astype(jnp.float16), {"convert": 1}),
    "rounding converts": (lambda x: x.astype(jnp.float16).astype(jnp.float32), {"convert": 2}),
    "slices": (lambda x: x[1:, ::2][:2, 1:], {"slice": 1}),
    "split and join": (lambda x: jnp.concatenate(jnp.split(x, 3, axis=1), axis=1), {}),
    "slice of concatenate": (lambda x: jnp.concatenate([-x, x])[4:], {}),
    "slice of pad": (lambda x: jnp.pad(x, 2)[2:-2, 2:-2, 2:-2], {}),
    "constant starts": (lambda x: lax.dynamic_slice(x, (9, -1, 1), (2, 2, 2)), {"slice": 1}),
    "updates that fill": (fill_by_rows, {"slice": 1, "negate": 1, "concatenate": 1}),
    "evenly spaced gather": (lambda x: x[:, np.array([1, 3, 5])], {"slice": 1}),
    "uneven gather": (lambda x: x[:, np.array([1, 2, 5])], {"gather": 1}),
    "a reduction of one": (lambda x: x[..., None].max(-1), {}),
    "constant select": (lambda x: jnp.where(jnp.arange(5) < 9, x, -x), {}),
    "constant case": (lambda x: lax.switch(jnp.int32(3) - 2, [jnp.sin, jnp.cos, jnp.tan], x), {"cosine": 1}),
    "empty parts": (
        lambda x: (jnp.concatenate([x[:0], x]), x[:0].sum(0), jnp.pad(x[:0], 1), x[..., :0] @ x[0, :0]),
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_rule(name):
    f, ops = CASES[name]
    x = normal(4, 6, 5)
    x[0, 0, :4] = -0.0, 0.0, np.inf, -np.inf
    assert simplified(f, x).ops == ops


@pytest.mark.parametrize("position", [-7, -1, 0, 5, 6])
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_scatter_of_one_window_is_an_update_that_drops_what_is_out_of_bounds(position, frozen):
    def f(i, x):
        return x.at[:, i].set(-x[:, 0]), x.at[2, i, 1:3].add(x[0, 0, :2])

    outcome = simplified(f, position, normal(4, 6, 5), frozen=frozen)
    assert (outcome.ops["scatter"], outcome.ops["dynamic_update_slice"]) == (0, 0 if frozen else 2)


def test_work_on_broadcasts_happens_at_the_smallest_shape():
    outcome = simplified(lambda x: jnp.exp(jnp.broadcast_to(x[:, None], (7, 3, 9)) * 2), normal(3))
    assert "float32[3] = exponential" in outcome.text


def test_small_constants_fold_and_large_ones_wait():
    outcome = simplified(lambda w, b: (jnp.exp(w), jnp.sqrt(b * b)), normal(100, 100), normal(100), frozen=2)
    assert outcome.ops == {"exponential": 1}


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


def check_random_program(seed):
    simplified(RandomProgram(seed), 9 * normal(20, 18, 12), 9 * normal(4, 6, 1, 3), 9 * normal(6), frozen=1)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_keeps_every_bit(seed):
    check_random_program(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 300))
def test_more_random_programs_keep_every_bit(seed):
    check_random_program(seed)
