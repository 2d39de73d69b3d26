"""Simplifying removes needless work, and changes no bit of any result."""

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


@pytest.mark.parametrize("layers", [3, 16, 17, 30, 33, 80])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_updates_of_any_number_of_stacked_layers_become_one(layers, axis):
    def f(cache, rows, position):
        parts = (lax.index_in_dim(cache, i, axis, keepdims=False) for i in range(layers))
        return jnp.stack([lax.dynamic_update_slice_in_dim(x, i * rows, position, 1) for i, x in enumerate(parts)], axis)

    cache = normal(layers, 2, 8, 4).swapaxes(0, axis).copy()
    outcome = run_passes(f, cache, normal(2, 1, 4), np.int32(5), passes=["all"])
    outcome.assert_exact()
    assert outcome.ops["dynamic_update_slice"] == 1
    assert not outcome.ops["slice"]
