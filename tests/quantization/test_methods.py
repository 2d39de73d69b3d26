"""Equalization, error-compensating rounding, blocks under integer activations, and the automatic scheme."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from jax_qnn import Calibration, quantize
from support.on_npu import normal, weights
from support.quantized import NPU_ERROR, assert_only_integers, conv, error, mlp, run_on_npu, samples

UNEVEN = np.geomspace(0.02, 8, 32, dtype=np.float32)


def separable(x, rectify=jax.nn.relu):
    x = rectify(conv(x, weights(1, 1, 1, 8, 32) * UNEVEN / 4))
    x = jax.nn.relu(conv(x, weights(2, 3, 3, 1, 32) / UNEVEN, feature_group_count=32))
    return conv(x, weights(3, 1, 1, 32, 8))


def normed(x):
    y = jax.nn.standardize(x) * UNEVEN + UNEVEN / 9
    return jax.nn.silu(y @ (weights(1, 32, 32) / UNEVEN[:, None])) * (y @ (weights(2, 32, 32) / UNEVEN[:, None]))


@pytest.mark.parametrize(
    ("f", "shape", "multiplies"),
    [(separable, (1, 8, 8, 8), 0), (lambda x: separable(x, jax.nn.relu6), (1, 8, 8, 8), 0), (normed, (64, 32), 2)],
)
def test_uneven_channels_are_evened_out_for_nothing(npu, f, shape, multiplies):
    g, x = quantize(f, samples(*shape), "w8a8"), normal(0, *shape)
    plain = quantize(f, dataclasses.replace(g.calibration, gains={}), "w8a8")
    assert error(g(x), f(x)) < 0.06 < 0.25 < error(plain(x), f(x))
    seen = run_on_npu(npu, g, x, limit=NPU_ERROR[8])
    assert_only_integers(seen)
    assert seen.ops["ElementWiseMultiply"] == multiplies


def with_huge_token(x, size):
    """As a language model has on its first token, in one channel."""
    x = x.copy()
    x[0, 0] = size
    return x


def test_a_channel_that_is_huge_on_one_token_does_not_coarsen_the_weights_for_the_others():
    def f(x):
        return jax.nn.relu(x @ np.eye(128, dtype=np.float32)) @ weights(1, 128, 16)

    *data, x = [with_huge_token(each, 3000) for each in samples(64, 128)]
    g = quantize(f, data, overrides={"dense_0": "float"})
    in_full = quantize(f, dataclasses.replace(g.calibration, recipe=2), overrides={"dense_0": "float"})
    assert 2 * error(g(x)[1:], f(x)[1:]) < error(in_full(x)[1:], f(x)[1:])


@pytest.mark.parametrize(("spread", "headroom"), [(1.05, 1.1), (8, 1.5)])
def test_a_huge_entry_gets_little_headroom_if_all_samples_have_it(spread, headroom):
    sizes = np.geomspace(2e4 / spread, 2e4, 8)
    g = quantize(lambda x: x @ weights(1, 16, 8), list(map(with_huge_token, samples(8, 16), sizes)))
    assert g.calibration.ranges["dense_0:input"][16][1] == pytest.approx(2e4 * headroom)


def test_channels_that_something_else_reads_are_left_as_they_are():
    def f(x):
        y = jax.nn.relu(x @ (weights(1, 16, 32) * UNEVEN))
        return y @ weights(2, 32, 8), jnp.tanh(y / 100)

    assert not quantize(f, samples(64, 16)).calibration.gains


def correlated(seed, *shape):
    return normal(seed, *shape[:-1], 6) @ normal(1, 6, shape[-1]) + normal(seed + 50, *shape) / 4


@pytest.mark.parametrize(
    ("f", "shape"),
    [(lambda x: x @ weights(2, 160, 32), (64, 160)), (lambda x: conv(x, weights(2, 3, 3, 24, 16), 2), (1, 16, 16, 24))],
)
def test_errors_are_made_up_for_where_features_vary_together(f, shape, tmp_path):
    g, x = quantize(f, [correlated(10 + i, *shape) for i in range(16)], "w4a16"), correlated(2, *shape)
    nearest = quantize(f, dataclasses.replace(g.calibration, correlations={}), "w4a16")
    assert error(g(x), f(x)) < 0.6 * error(nearest(x), f(x))
    g.calibration.save(tmp_path / "saved.json")
    assert Calibration.load(tmp_path / "saved.json") == g.calibration


def test_independent_features_are_not_taken_for_correlated_ones():
    assert not quantize(lambda x: x @ weights(1, 48, 8), samples(32, 48)).calibration.correlations


def in_blocks(x):
    return x @ (weights(1, 128, 256) * np.repeat(np.float32([1, 0.1, 0.3, 0.1]), 32)[:, None]) + normal(2, 256) / 9


@pytest.mark.parametrize(("soc", "kernel"), [("SA8255", "Conv2d"), ("QCM6490", "FullyConnected")])
def test_4_bit_blocks_have_an_integer_kernel(npu, soc, kernel):
    g, x = quantize(in_blocks, samples(4, 128), "w4a16"), normal(0, 4, 128)
    by_channel = quantize(in_blocks, dataclasses.replace(g.calibration, has_blocks=False), "w4a16")
    assert error(g(x), in_blocks(x)) < 0.7 * error(by_channel(x), in_blocks(x))
    seen = run_on_npu(npu, g, x, limit=NPU_ERROR[16], soc=soc)
    assert_only_integers(seen)
    assert seen.ops[kernel] == 1


def test_blocks_are_left_out_where_a_scale_for_each_channel_will_do():
    assert not quantize(in_blocks, samples(4, 128), "w4a16", max_error=0.3).calibration.has_blocks


def test_a_vocabulary_s_head_keeps_8_bits_where_it_is_a_small_part():
    def f(x, width):
        return jax.nn.relu(x @ weights(1, 64, width)) @ weights(2, width, 2) @ weights(3, 2, 6000)

    heads = [quantize(lambda x, n=n: f(x, n), samples(1, 64), "w4a8").layers["dense_2"] for n in (512, 32)]
    assert heads == ["w8a8", "w4a8"]


def sensitive(x):
    loud = np.where(np.arange(128), 1, 200).astype(np.float32)
    x = (x @ (weights(1, 128, 128) * loud))[:, ::-1] @ (weights(2, 128, 128) * (loud == 1)[::-1, None])
    for seed in 3, 4, 5:
        x = jax.nn.relu(x @ weights(seed, 128, 128) * 1.4)
    return x


def test_auto_spends_bits_only_where_they_are_needed(npu, tmp_path):
    g, x = quantize(sensitive, samples(512, 128, count=4), "auto", max_error=0.06), normal(0, 512, 128)
    assert (g.layers["dense_0"], g.layers["dense_4"]) == ("w8a16", "w8a8")
    assert g.error <= 0.06 and error(g(x), sensitive(x)) < 0.06
    assert_only_integers(run_on_npu(npu, g, x, limit=NPU_ERROR[8]))
    g.calibration.save(tmp_path / "auto.json")
    again = quantize(sensitive, tmp_path / "auto.json", "auto")
    np.testing.assert_array_equal(again(x), g(x))
    assert again.errors == g.errors


def test_auto_says_when_only_floats_will_do_and_needs_a_target():
    with pytest.warns(jax_qnn.QnnWarning, match="Nothing is quantized"):
        g = quantize(mlp, samples(4, 16), "auto", max_error=1e-6)
    assert g.error == 0
    with pytest.raises(ValueError, match="needs max_error"):
        quantize(mlp, samples(4, 16), "auto")
    with pytest.raises(ValueError, match="or a calibration that was made with those"):
        quantize(mlp, dataclasses.replace(g.calibration, raised={}), "auto")
