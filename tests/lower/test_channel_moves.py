"""Convolutions of sliced and shuffled channels, as in ShuffleNet and the CSP blocks of detectors."""

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jax_qnn
from support.on_npu import ON_HTP, check_on_npu, drawn, normal, qnn_ops, weights
from support.quantized import NPU_ERROR, conv, run_on_npu, samples

pytestmark = pytest.mark.skipif(not ON_HTP, reason="the other backends have no channel shuffle")


def layer(x, seed, window=1, channels=None):
    channels = channels or x.shape[-1]
    return jax.nn.relu(conv(x, weights(seed, window, window, x.shape[-1], channels)) + normal(seed, channels) / 4)


def shuffled(x, groups=2):
    return x.reshape(*x.shape[:-1], groups, -1).swapaxes(-1, -2).reshape(x.shape)


def units(x, groups=2, window=1, start=layer):
    x = start(x, 1)
    for seed in 2, 3:
        kept, taken = jnp.split(shuffled(x, groups), 2, -1)
        x = jnp.concatenate([kept, layer(taken, seed, window)], -1)
    return layer(shuffled(x, groups), 4)


@drawn(8)
@given(
    shape=st.tuples(st.sampled_from([1, 1, 2]), *[st.sampled_from([1, 4, 7, 14, 16])] * 2),
    channels=st.sampled_from([12, 24, 48, 60, 96, 120]),
    groups=st.sampled_from([2, 3, 4]),
    window=st.sampled_from([1, 1, 3]),
    start=st.sampled_from([layer, lambda x, _: x, lambda x, _: x * x / 2]),
    scheme=st.sampled_from(["float", "w8a16", "w8a8", "w4a8"]),
)
def test_units_of_any_size(npu, shape, channels, groups, window, start, scheme):
    def f(x):
        return units(x, groups, window, start)

    x = normal(0, *shape, channels)
    if scheme == "float":
        check_on_npu(npu, f, x, placement="all")
    else:
        g = jax_qnn.quantize(f, [x, *samples(*x.shape, count=2)], scheme)
        run_on_npu(npu, g, x, limit=NPU_ERROR[16 if scheme == "w8a16" else 8])


def test_only_the_channels_that_pass_by_are_moved(npu, tmp_path):
    check_on_npu(npu, units, normal(0, 1, 14, 14, 48), placement="all", dump=tmp_path)
    ops = qnn_ops(tmp_path)
    assert (ops.count("ChannelShuffle"), ops.count("StridedSlice")) == (2, 2)


def test_a_wide_image_is_sliced_as_written(npu, tmp_path):
    check_on_npu(
        npu,
        lambda x: layer(layer(x, 1, 1, 512)[..., 64:128], 2),
        normal(0, 1, 8, 8, 32),
        dump=tmp_path,
        placement="all",
    )
    assert "StridedSlice" in qnn_ops(tmp_path)
