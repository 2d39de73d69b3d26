"""Softmax and attention are found in any axis order, with their scales, biases and masks."""

import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from support.passes import normal, run_passes

CAUSAL = np.tri(6, dtype=bool)


def by_hand(x, axis=-1):
    weights = jnp.exp(x - x.max(axis, keepdims=True))
    return (1 / weights.sum(axis, keepdims=True)) * weights


def unshifted(x):
    return jnp.exp(x) / jnp.exp(x).sum(-1)[..., None]


def hard_logits(dtype):
    x = normal(3, 6, 6)
    x[0, 0, 1], x[0, 1, 1], x[0, 2, 1], x[0, 3], x[0, 4, 0] = np.nan, np.inf, -np.inf, -np.inf, 100
    return x.astype(dtype)


SOFTMAXES = {
    "jax.nn": nn.softmax,
    "first axis": lambda x: nn.softmax(x, 0),
    "two axes": lambda x: nn.softmax(x, (1, 2)),
    "by hand": by_hand,
    "without the max": unshifted,
    "power of the sum": lambda x: (e := jnp.exp(x - x.max(-1, keepdims=True))) * e.sum(-1, keepdims=True) ** -1.0,
    "in float32": lambda x: nn.softmax(x.astype(jnp.float32)).astype(x.dtype),
    "temperature": lambda x: nn.softmax(x / 0.5),
    "mask": lambda x: nn.softmax(jnp.where(CAUSAL, x * 0.5, -jnp.inf)),
    "inverted mask": lambda x: nn.softmax(jnp.where(CAUSAL, jnp.finfo(x.dtype).min, x)),
    "scale after mask": lambda x: nn.softmax(jnp.where(CAUSAL, x, -3e4) * 2),
    "two masks": lambda x: nn.softmax(jnp.where(CAUSAL[3], jnp.where(CAUSAL, x, -3e4), -3e4)),
    "additive mask": lambda x: nn.softmax((np.where(CAUSAL, 0, -np.inf).astype(x.dtype) + x) / 4),
}


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", SOFTMAXES)
def test_softmax(name, dtype):
    outcome = run_passes(SOFTMAXES[name], hard_logits(dtype))
    assert outcome.work == {"softmax": 1}
    outcome.assert_close()


@pytest.mark.parametrize(("f", "op"), [(nn.softmax, "softmax"), (nn.log_softmax, "log_softmax")])
@pytest.mark.parametrize("where", [None, np.tri(6, k=-1, dtype=bool)])
def test_where_keeps_its_meaning_for_rows_that_are_all_masked(f, op, where):
    outcome = run_passes(lambda x: f(x, where=where), hard_logits(np.float32))
    assert outcome.work.keys() - {"select"} == {op}
    outcome.assert_close()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jnp.exp(x) / jnp.exp(x).sum(-1)[:, None, :],
        lambda x: jnp.exp(x) / (1 + jnp.exp(x).sum(-1, keepdims=True)),
        lambda x: jnp.exp(x) / jnp.exp(2 * x).sum(-1, keepdims=True),
        lambda x: jnp.exp(x) / jnp.exp(x).max(-1, keepdims=True),
        lambda x: jnp.exp(x) / lax.reduce(jnp.exp(x), 1.0, lax.add, (2,))[..., None],
        lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True, where=CAUSAL),
        lambda x: nn.softmax(x, (0, 2)),
    ],
)
def test_a_near_miss_is_no_softmax(f):
    outcome = run_passes(f, normal(3, 6, 6))
    assert "softmax" not in outcome.ops
    outcome.assert_exact()


@pytest.mark.parametrize(
    ("f", "kept"),
    [
        (lambda x: nn.softmax(jnp.where(CAUSAL, x, -5)), "select"),
        (lambda x: nn.softmax(jnp.where(CAUSAL, x, 3e4) * -1), "multiply"),
        (lambda x: by_hand(x - x.max(1, keepdims=True).sum(2, keepdims=True) * x), "subtract"),
        (lambda x: nn.softmax(x @ normal(6, 6) + normal(6)), "add"),
    ],
)
def test_what_is_no_mask_scale_or_bias_stays_outside(f, kept):
    outcome = run_passes(f, normal(3, 6, 6))
    assert (outcome.ops["softmax"], outcome.ops[kept]) == (1, 1)
    outcome.assert_close()


@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (lambda x: unshifted((x - x.max(-1, keepdims=True)) / 1e-10), jnp.float32),
        (lambda x: nn.softmax((x - x.max(-1, keepdims=True)) / 1e-3), jnp.float16),
        (lambda x: unshifted(x / 1e-3 - x.max(-1, keepdims=True) / 1e-3), jnp.bfloat16),
    ],
)
def test_a_shift_still_cancels_at_a_low_temperature(f, dtype):
    outcome = run_passes(f, (100 + 9 * normal(6, 6)).astype(dtype))
    assert outcome.ops["softmax"] == 1
    assert np.isfinite(outcome.before[0]).all()
    outcome.assert_close()


def test_log_softmax_that_subtracts_once():
    def f(x):
        peak = x.max(1, keepdims=True)
        return x - (jnp.log(jnp.exp(x - peak).sum(1, keepdims=True)) + peak)

    outcome = run_passes(f, hard_logits(np.float32))
    assert outcome.work == {"log_softmax": 1}
    outcome.assert_close()


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_a_fill_that_a_convert_makes_infinite_spoils_a_row_that_is_all_masked(dtype):
    def f(x):
        return nn.softmax(jnp.where(~CAUSAL, x, jnp.finfo(x.dtype).min).astype(dtype))

    outcome = run_passes(f, normal(6, 6))
    assert np.isnan(outcome.before[0][-1]).all()
    outcome.assert_close()


def einsums(scores, mix, axis=-1):
    return lambda q, k, v: jnp.einsum(mix, nn.softmax(jnp.einsum(scores, q, k) / 3, axis), v)


def repeated_heads(q, k, v):
    k, v = (jnp.repeat(x, 3, axis=2) for x in (k, v))
    return einsums("bqhd,bkhd->bhqk", "bhqk,bkhe->bqhe")(q, k, v)


def tiled_heads(q, k, v):
    k, v = (jnp.tile(x, (1, 1, 3, 1)) for x in (k, v))
    return einsums("bqhd,bkhd->bhqk", "bhqk,bkhe->bqhe")(q, k, v)


def biased_and_masked(q, k, v):
    bias = normal(1, 6, 5, 7, dtype=q.dtype)
    return nn.dot_product_attention(q, k, v, bias, mask=normal(4, 1, 1, 7) < 1, is_causal=True)


def two_biases(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) + normal(2, 5, 7, dtype=q.dtype) - normal(4, 1, 1, 7, dtype=q.dtype)
    return jnp.einsum("bhqk,bkhe->bqhe", nn.softmax(scores), v)


# The function, the shapes of q, k and v, and those of the canonical q and k.
ATTENTIONS = {
    "heads first": (einsums("bhqd,bhkd->bhqk", "bhqk,bhke->bhqe"), "4,2,5,8 4,2,7,8 4,2,7,3", "4,5,2,8 4,7,2,8"),
    "tokens first": (einsums("bqhd,bkhd->bhqk", "bhqk,bkhe->bqhe"), "4,5,2,8 4,7,2,8 4,7,2,3", "4,5,2,8 4,7,2,8"),
    "keys first": (einsums("qdhb,dkbh->kbhq", "kbhq,ehkb->eqbh", 0), "5,8,2,4 8,7,4,2 3,2,7,4", "2,5,4,8 2,7,4,8"),
    "no batch": (einsums("qhd,khd->hqk", "hqk,khe->qhe"), "5,2,8 7,2,8 7,2,3", "1,5,2,8 1,7,2,8"),
    "no heads": (einsums("bqd,bkd->bqk", "bqk,bke->bqe"), "4,5,8 4,7,8 4,7,3", "4,5,1,8 4,7,1,8"),
    "matrices": (lambda q, k, v: nn.softmax(q @ k.T) @ v, "5,8 7,8 7,3", "1,5,1,8 1,7,1,8"),
    "one query": (lambda q, k, v: v.T @ nn.softmax(k @ q), "8 7,8 7,3", "1,1,1,8 1,7,1,8"),
    "scaled inputs": (lambda q, k, v: by_hand((q * 0.5) @ (k / 2).T) @ v, "5,8 7,8 7,3", "1,5,1,8 1,7,1,8"),
    "one kv head": (einsums("bqhd,bkd->bhqk", "bhqk,bke->bqhe"), "4,5,2,8 4,7,8 4,7,3", "4,5,2,8 4,7,1,8"),
    "groups": (einsums("bqhgd,bkhd->bhgqk", "bhgqk,bkhe->bqhge"), "1,1,2,3,8 1,7,2,8 1,7,2,8", "1,1,6,8 1,7,2,8"),
    "repeated heads": (repeated_heads, "4,5,6,8 4,7,2,8 4,7,2,8", "4,5,6,8 4,7,2,8"),
    "tiled heads": (tiled_heads, "4,5,6,8 4,7,2,8 4,7,2,8", "4,5,6,8 4,7,2,8"),
    "jax.nn": (nn.dot_product_attention, "1,5,2,8 1,7,2,8 1,7,2,8", "1,5,2,8 1,7,2,8"),
    "jax.nn in full": (biased_and_masked, "4,5,6,8 4,7,2,8 4,7,2,8", "4,5,6,8 4,7,2,8"),
    "two biases": (two_biases, "4,5,2,8 4,7,2,8 4,7,2,8", "4,5,2,8 4,7,2,8"),
}


def operand_shapes(outcome):
    names = re.findall(r"%\d+", outcome.lines("attention")[0])[1:3]
    return " ".join(re.search(rf"{name}: \w+\[(.*?)\]", outcome.text)[1] for name in names)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name, dtype):
    f, shapes, canonical = ATTENTIONS[name]
    inputs = [normal(*map(int, shape.split(",")), dtype=dtype, seed=i) for i, shape in enumerate(shapes.split())]
    outcome = run_passes(f, *inputs)
    assert outcome.work == {"attention": 1}
    assert operand_shapes(outcome) == canonical
    outcome.assert_close()


@pytest.mark.parametrize("seed", range(40))
def test_attention_with_its_axes_in_any_order(seed):
    rng = random.Random(seed)
    sizes = {axis: rng.choice([1, 2, 2, 3]) for axis in "bhgqde"} | {"k": rng.choice([2, 3])}
    q, k, v, scores, out = (
        "".join(rng.sample(axes, len(axes))) for axes in ("bhgqd", "bhkd", "bhke", "bhgqk", "bhgqe")
    )
    bias, mask = (normal(*(rng.choice([1, sizes[axis]]) for axis in scores), seed=i) for i in (3, 4))

    def f(queries, keys, values, bias, mask):
        logits = jnp.where(mask < 1, jnp.einsum(f"{q},{k}->{scores}", queries, keys) / 2 + bias, -1e9)
        return jnp.einsum(f"{v},{scores}->{out}", values, nn.softmax(logits, scores.index("k")))

    inputs = (normal(*(sizes[axis] for axis in axes), seed=i) for i, axes in enumerate((q, k, v)))
    outcome = run_passes(f, *inputs, bias, mask)
    assert outcome.work == {"attention": 1, "compare": 1}
    outcome.assert_close()


def test_the_canonical_layout_needs_no_data_movement():
    outcome = run_passes(biased_and_masked, normal(4, 5, 6, 8), *normal(2, 4, 7, 2, 8))
    assert outcome.ops == {"attention": 1}


@pytest.mark.parametrize(
    "f",
    [
        lambda q, k, v: nn.softmax(q @ k.T, 0) @ v,
        lambda q, k, v: nn.softmax(jnp.tanh(q @ k.T)) @ v,
        lambda q, k, v: nn.softmax(jnp.matmul(q, k.T, precision="highest")) @ v,
        lambda q, k, v: nn.softmax(jnp.matmul(q, k.T, precision="high")) @ v,
        lambda q, k, v: jnp.matmul(nn.softmax(q @ k.T), v, precision="high"),
        lambda q, k, v: (nn.softmax(q @ k.T) @ v, q @ k.T),
        lambda q, k, v: (nn.softmax(q @ k.T) @ v, nn.softmax(q @ k.T)),
    ],
)
def test_a_near_miss_or_shared_scores_stay_two_dots(f):
    outcome = run_passes(f, *normal(3, 6, 6))
    assert (outcome.ops["softmax"], outcome.ops["dot_general"], outcome.ops["attention"]) == (1, 2, 0)
    outcome.assert_close()


def test_a_gradient_repeats_no_matmul():
    f = jax.value_and_grad(lambda *qkv: jnp.sin(ATTENTIONS["matrices"][0](*qkv)).sum(), (0, 1, 2))
    outcome = run_passes(f, *normal(3, 6, 6))
    assert (outcome.ops["softmax"], outcome.ops["dot_general"], outcome.ops["attention"]) == (1, 6, 0)
    outcome.assert_close()


def test_expanding_leaves_no_raised_op():
    outcome = run_passes(
        repeated_heads, normal(4, 5, 6, 8), *normal(2, 4, 7, 2, 8), passes=("simplify", "raise_ops", "expand_raised")
    )
    assert (outcome.ops["attention"], outcome.ops["dot_general"], outcome.ops["exponential"]) == (0, 2, 1)
    outcome.assert_close()
