"""Data movement of any rank runs on the NPU alone."""

import jax.numpy as jnp
import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from jax import lax

from support.on_npu import check_on_npu, check_strict, drawn, normal

SHAPES = array_shapes(max_dims=6, max_side=4)


def check_moved(npu, move, x, *args, **options):
    """Ops on both sides keep the move from being an input or output of the graph."""
    check_strict(npu, lambda x, *args: jnp.abs(move(-x, *args)), x, *args, **options)


@drawn(20)
@given(SHAPES, st.data())
def test_transposes_and_reshapes(npu, shape, data):
    first, regrouped, second = (data.draw(st.permutations(range(len(shape)))) for _ in range(3))
    check_moved(
        npu, lambda x: x.transpose(first).reshape([shape[i] for i in regrouped]).transpose(second), normal(0, *shape)
    )


@drawn(12)
@given(SHAPES, st.data())
def test_broadcast(npu, shape, data):
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1))))
    x = normal(0, *[shape[axis] for axis in axes])
    check_strict(npu, lambda x: lax.broadcast_in_dim(-x, shape, axes), x)


@drawn(15)
@given(SHAPES, st.data())
def test_slices_with_any_step(npu, shape, data):
    x, index = normal(0, *shape), tuple(data.draw(st.slices(size)) for size in shape)
    assume(x[index].size)
    check_moved(npu, lambda x: x[index], x)


@drawn(12)
@given(SHAPES, st.data())
def test_concatenate(npu, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    others = [normal(i, *shape[:axis], i + 1, *shape[axis + 1 :]) for i in range(data.draw(st.integers(1, 3)))]
    check_moved(npu, lambda x, *others: jnp.concatenate([others[0], x, *others[1:]], axis), normal(0, *shape), *others)


@drawn(15)
@given(array_shapes(max_dims=5, min_side=3, max_side=4), st.data())
def test_padding_of_any_sign_and_between_elements(npu, shape, data):
    amount = st.integers(-1, 2)
    config = [data.draw(st.tuples(amount, amount, st.integers(0, 1))) for _ in shape]
    check_moved(npu, lambda x: lax.pad(x, 1.5, config), normal(0, *shape))


@drawn(10)
@given(SHAPES, st.data())
def test_dynamic_slices_and_updates_clamp_their_starts(npu, shape, data):
    sizes = [data.draw(st.integers(1, size)) for size in shape]
    starts = [np.int32(data.draw(st.integers(-6, 6))) for _ in shape]

    def f(x, update, starts):
        return jnp.abs(lax.dynamic_slice(-x, starts, sizes)), jnp.abs(lax.dynamic_update_slice(-x, -update, starts))

    check_on_npu(npu, f, normal(0, *shape), normal(1, *sizes), starts, placement="all")


@drawn(8)
@given(SHAPES, array_shapes(min_dims=0, max_dims=2, max_side=3), st.data())
def test_gather_clamps_its_indices(npu, shape, index_shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    indices = np.asarray(normal(1, *index_shape) * 4, np.int32)
    check_on_npu(
        npu, lambda x, i: jnp.abs(jnp.take(-x, i, axis, mode="clip")), normal(0, *shape), indices, placement="all"
    )
