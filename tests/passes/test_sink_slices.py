"""Only the part of an array that is used gets computed."""

import jax.numpy as jnp
import pytest
from jax import lax, nn

from support.passes import normal, run_passes


def layer(w, x):
    q, k, v = (part.reshape(2, 7, 2, 4) for part in jnp.split(nn.standardize(x) @ w[0], 3, axis=-1))
    q = jnp.concatenate([-q[..., 2:], q[..., :2]], axis=-1)
    x += nn.dot_product_attention(q, k, v, normal(1, 2, 7, 7), is_causal=True).reshape(x.shape)
    return x + nn.gelu(nn.standardize(x) @ w[1] + w[0, 0]) @ w[2].T


def result_shapes(outcome, op):
    return [line.split("[")[1].split("]")[0] for line in outcome.lines(op)]


def test_the_last_layer_runs_on_the_last_row():
    outcome = run_passes(lambda w, x: layer(w, layer(w, x))[:, -1], normal(3, 8, 24), normal(2, 7, 8), frozen=1)
    assert result_shapes(outcome, "attention") == ["2,7,2,4", "2,1,2,4"]
    assert result_shapes(outcome, "dot_general")[3:] == ["2,7,24", "2,1,24", "2,1,8"]
    outcome.assert_close()


@pytest.mark.parametrize(
    ("take", "shape"),
    [
        (lambda y: y[1], "1,7,24"),
        (lambda y: y[:, 2:5, ::2], "2,3,24"),
        (lambda y: nn.softmax(y / 99).T[:, 3], "2,1,24"),
        (lambda y: nn.log_softmax(y, 1)[:, 3], "2,7,24"),
        (lambda y: y[..., :3], "2,7,24"),
        (lambda y: y[:, ::2], "2,7,24"),
        (lambda y: y.reshape(14, 8)[3], "2,7,24"),
        (lambda y: (y[:, 0], y[:, 1]), "2,7,24"),
        (lambda y: (y[:, 0], y.sum()), "2,7,24"),
    ],
)
def test_a_slice_sinks_only_through_ops_that_keep_its_axis_apart(take, shape):
    outcome = run_passes(lambda w, x: take(layer(w, x)), normal(3, 8, 24), normal(2, 7, 8), frozen=1)
    assert result_shapes(outcome, "gelu") == [shape]
    outcome.assert_close()


def test_slices_sink_inside_a_loop():
    def f(x):
        return lax.while_loop(lambda x: x[0, 0] < 9, lambda x: x + jnp.exp(x)[0], x)

    outcome = run_passes(f, normal(4, 6))
    assert "float32[1,6] = exponential" in outcome.text
    outcome.assert_close()
