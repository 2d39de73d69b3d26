"""Loops over layers and short recurrences unroll; others stay loops."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from support.passes import normal, run_passes

EXACT = ("simplify", "unroll", "simplify")


def layers(weights, x, **options):
    return lax.scan(lambda x, w: (x + jnp.tanh(x @ w), x), x, weights, **options)


def recurrence(w, xs):
    return lax.scan(lambda h, x: (h + jnp.tanh(h @ w + x), h), xs[0], xs)


@pytest.mark.parametrize(("count", "options"), [(3, {}), (30, {"reverse": True}), (120, {})])
def test_stacked_layers_unroll_into_one_concatenate(count, options):
    outcome = run_passes(
        lambda w, x: layers(w, x, **options), normal(count, 8, 8), normal(2, 8), frozen=1, passes=EXACT
    )
    assert outcome.work == {"dot_general": count, "tanh": count, "add": count, "concatenate": 1}
    outcome.assert_exact()


def test_large_weights_are_sliced_before_they_are_converted():
    weights = normal(5, 80, 80, dtype=np.float16)
    outcome = run_passes(
        lambda w, x: layers(w.astype(np.float32).mT, x, unroll=2), weights, normal(2, 80), frozen=1, passes=EXACT
    )
    assert not re.search(r"float32\[[\d,]*[2-9],80,80\]", outcome.text)
    outcome.assert_exact()


@pytest.mark.parametrize(("steps", "loops"), [(256, 0), (257, 1)])
def test_only_a_short_recurrence_unrolls(steps, loops):
    outcome = run_passes(recurrence, normal(8, 8), normal(steps, 8, 8), frozen=1, passes=EXACT)
    assert outcome.ops["while"] == loops
    outcome.assert_exact()


def test_a_large_cell_unrolls_for_64_steps_only():
    assert run_passes(recurrence, normal(768, 768), normal(65, 768), frozen=1, passes=EXACT).ops["while"] == 1


def test_a_loop_that_stays_holds_its_constants_and_carries_only_what_changes():
    outcome = run_passes(recurrence, normal(8, 8), normal(300, 8), frozen=1, passes=EXACT)
    carried, operands = outcome.lines("while")[0].split(" = ")[:2]
    assert (carried.count("%"), operands.count("%")) == (3, 4)
    assert "dynamic_update_slice" in outcome.text
    outcome.assert_exact()


@pytest.mark.parametrize(
    ("keep_going", "start", "step", "steps"),
    [(lambda i: i < 7, 1, 2, 3), (lambda i: i >= 0, 3, -1, 4), (lambda i: i != 2, 0, 1, 2), (lambda i: i > 5, 0, 1, 0)],
)
def test_any_counter_is_counted(keep_going, start, step, steps):
    def f(w, x):
        return lax.while_loop(lambda s: keep_going(s[0]), lambda s: (s[0] + step, s[1] @ w), (start, x))

    outcome = run_passes(f, normal(8, 8), normal(2, 8), passes=EXACT)
    assert (outcome.ops["while"], outcome.ops["dot_general"]) == (0, steps)
    outcome.assert_exact()


def test_nested_loops_and_branches_on_the_counter_unroll():
    def f(w, x):
        def step(i, x):
            return lax.cond(i % 2 == 0, lambda: layers(w, x)[0], lambda: -x)

        return lax.fori_loop(0, 4, step, x)

    outcome = run_passes(f, normal(3, 8, 8), normal(2, 8), frozen=1, passes=EXACT)
    assert (outcome.ops["while"], outcome.ops["case"], outcome.ops["dot_general"]) == (0, 0, 6)
    outcome.assert_exact()


def descend(predict):
    def loss(w, x):
        return jnp.square(predict(w, x) - 1).mean()

    return lambda w, x: lax.fori_loop(0, 5, lambda _, w: w - 0.01 * jax.grad(loss)(w, x), w)


STAYING = {
    "no matmul": lambda w, x: lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x), x),
    "a bound from the data": lambda w, x: lax.fori_loop(0, jnp.argmax(w[0]), lambda _, x: x @ w, x),
    "training": descend(lambda w, x: x @ w),
    "training with weights first": descend(lambda w, x: jnp.tanh(w @ x.T)),
    "training a convolution": descend(lambda w, x: lax.conv(x[..., None], w[..., None], (1,), "SAME")),
}


@pytest.mark.parametrize("name", STAYING)
def test_other_loops_stay(name):
    outcome = run_passes(STAYING[name], normal(8, 8), normal(2, 8), passes=EXACT)
    assert outcome.ops["while"] == 1
    outcome.assert_exact()


def test_a_branch_holds_its_constants():
    def f(w, x):
        return lax.cond(x.sum() > 0, lambda: x @ w, lambda: x @ w.T)

    outcome = run_passes(f, normal(8, 8), normal(2, 8), frozen=1, passes=EXACT)
    assert outcome.lines("case")[0].split(" = ")[1].count("%") == 2
    outcome.assert_exact()
