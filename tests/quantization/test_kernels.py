"""Quantized functions become integer kernels that agree with the simulation."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from differential.layers import pool
from support.on_npu import call, check_on_npu, normal, weights
from support.quantized import NPU_ERROR, assert_only_integers, conv, error, mlp, run_on_npu, samples

GAIN, BIAS = 1 + normal(1, 32) / 4, normal(2, 32)
SIGNED_GAIN = GAIN * np.sign(BIAS)


def residual_net(x):
    x = jax.nn.relu((conv(x, weights(3, 7, 7, 3, 32), 2) - BIAS) * lax.rsqrt(GAIN**2 + 1e-5) * SIGNED_GAIN + BIAS)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = jax.nn.relu(
        x + conv(jax.nn.relu6(conv(x, weights(4, 3, 3, 1, 32), feature_group_count=32)), weights(5, 1, 1, 32, 32))
    )
    return x.mean((1, 2)) @ weights(6, 32, 10) + BIAS[:10]


def transformer(x, hide):
    h = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * GAIN + BIAS / 4
    q, k, v = (t.reshape(8, 2, 16).swapaxes(0, 1) for t in jnp.split(h @ weights(3, 32, 96), 3, -1))
    x = x + (jax.nn.softmax(hide(q @ k.swapaxes(1, 2) / 4)) @ v).swapaxes(0, 1).reshape(8, 32)
    h = x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * GAIN
    return x + (jax.nn.silu(h @ weights(4, 32, 48)) * jax.nn.gelu(h @ weights(5, 32, 48))) @ weights(6, 48, 32)


def recurrent(xs):
    def step(h, x):
        h = jnp.tanh(jnp.concatenate([h, x], -1) @ weights(1, 32, 16))
        return h, jax.nn.sigmoid(h @ weights(2, 16, 4))

    return lax.scan(step, xs[0], xs)[1]


def bits_of(scheme):
    return int(scheme.split("a")[1])


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16", "w4a8", pytest.param("w4a16", marks=pytest.mark.slow)])
def test_a_convolutional_net_has_no_floats_and_no_batch_norm(npu, scheme):
    g = jax_qnn.quantize(residual_net, samples(1, 24, 24, 3), scheme)
    seen = run_on_npu(npu, g, normal(0, 1, 24, 24, 3), limit=NPU_ERROR[bits_of(scheme)])
    assert_only_integers(seen)
    assert (seen.ops["ElementWiseMultiply"], seen.ops["ElementWiseAdd"], seen.ops["Relu"]) == (0, 1, 0)


MASKS = {
    "causal": lambda scores, _: jnp.where(np.tri(8, dtype=bool), scores, -jnp.inf),
    "padding": lambda scores, mask: jnp.where(mask > 0, scores, jnp.finfo(scores.dtype).min),
    "added": lambda scores, mask: scores + (1 - mask) * -1e9,
}


@pytest.mark.parametrize(("scheme", "mask"), [("w8a8", "causal"), ("w8a16", "padding"), ("w8a16", "added")])
def test_a_transformer_has_no_floats(npu, scheme, mask):
    def f(x, visible):
        return transformer(x, lambda scores: MASKS[mask](scores, visible))

    data = [(x, np.float32(np.arange(8) <= i)) for i, x in enumerate(samples(8, 32))]
    g = jax_qnn.quantize(f, data, scheme)
    seen = run_on_npu(npu, g, *data[4], limit=1.5 * NPU_ERROR[bits_of(scheme)])
    assert_only_integers(seen)
    assert all(seen.ops[op] == 1 for op in ("LayerNorm", "RmsNorm", "Softmax", "Gelu"))
    assert error(g(*data[4]), f(*data[4])) < {8: 0.08, 16: 0.02}[bits_of(scheme)]


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_a_scan_is_unrolled_and_its_tanh_keeps_its_rows(npu, scheme):
    g = jax_qnn.quantize(recurrent, samples(3, 16, 16), scheme)
    seen = run_on_npu(npu, g, normal(0, 3, 16, 16), limit=NPU_ERROR[bits_of(scheme)])
    assert (seen.ops["Tanh"], seen.ops["FullyConnected"]) == (3, 6)


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_images_that_are_cut_from_a_tall_one(npu, scheme):
    def f(x):
        return conv(conv(x, weights(1, 3, 3, 8, 8)).reshape(3, 5, 6, 8), weights(2, 3, 3, 8, 8), padding="VALID")

    g = jax_qnn.quantize(f, samples(1, 15, 6, 8), scheme)
    run_on_npu(npu, g, normal(0, 1, 15, 6, 8), limit=NPU_ERROR[bits_of(scheme)])


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
@pytest.mark.parametrize(("shape", "size", "stride"), [((1, 24, 24, 32), 4, 4), ((1, 64, 32), 4, 3)])
def test_an_average_with_a_long_stride_is_quick(npu, scheme, shape, size, stride):
    g = jax_qnn.quantize(lambda x: pool(x, size, stride), samples(*shape), scheme)
    seen = run_on_npu(npu, g, normal(0, *shape), limit=NPU_ERROR[bits_of(scheme)])
    assert seen.cycles < 30_000 and seen.uncosted == 0  # over a million as an 8-bit depthwise convolution


def test_an_op_without_an_integer_kernel_stays_in_floats_within_the_graph(npu):
    def f(x):
        return jnp.sqrt(jnp.abs(x @ weights(1, 16, 16)) + 1) @ weights(2, 16, 8)

    seen = run_on_npu(npu, jax_qnn.quantize(f, samples(4, 16)), normal(0, 4, 16), limit=NPU_ERROR[16])
    assert (seen.ops["Dequantize"], seen.ops["Quantize"]) == (1, 1)


def test_16_bits_become_floats_by_way_of_two_halves_and_lose_nothing(npu):
    g = jax_qnn.quantize(lambda x: jnp.sin(x @ weights(1, 16, 128)), samples(64, 16))
    seen = run_on_npu(npu, g, normal(0, 64, 16), limit=NPU_ERROR[None])
    assert seen.ops["Dequantize"] == 2


def test_a_long_cache_is_read_in_floats(npu):
    def f(x, keys, values):
        q = (x @ weights(1, 16, 32)).reshape(1, 1, 2, 16)
        return jax.nn.dot_product_attention(q, keys, values).reshape(1, 32) @ weights(2, 32, 16)

    args = normal(0, 1, 16), *normal(1, 2, 1, 512, 2, 16)
    seen = run_on_npu(npu, jax_qnn.quantize(f, [args]), *args, limit=NPU_ERROR[16])
    assert (seen.ops["Dequantize"], seen.ops["Quantize"]) == (1, 1)


def test_a_bias_far_larger_than_its_weights_still_fits(npu):
    w = weights(1, 16, 8) * np.float32([1, 1e-9, 0, 1, 1, 1, 1, 1])
    g = jax_qnn.quantize(lambda x: x @ w + 5, samples(4, 16))
    assert_only_integers(run_on_npu(npu, g, normal(0, 4, 16), limit=NPU_ERROR[16]))


@pytest.mark.parametrize(
    ("scheme", "columns", "bytes_each"),
    [("w8", 256, 1), ("w4", 256, 0.5), pytest.param("w4", 6100, 0.5, marks=pytest.mark.slow)],
)
def test_weights_alone_need_no_calibration_and_stay_small(npu, scheme, columns, bytes_each):
    w, b = weights(1, 256, columns), normal(2, columns)
    seen = run_on_npu(
        npu, jax_qnn.quantize(lambda x: x @ w + b, scheme=scheme), normal(0, 1, 256), limit=NPU_ERROR[None]
    )
    assert seen.read < 1.4 * bytes_each * w.size


def test_bfloat16_weights_stay_on_their_grid(npu):
    w = jnp.asarray(weights(1, 256, 256), jnp.bfloat16)
    x = jnp.asarray(normal(0, 2, 256), jnp.bfloat16)
    for scheme, data in ("w8", None), ("w8a16", [x]):
        g = jax_qnn.quantize(lambda x: jax.nn.relu(x @ w), data, scheme)
        assert run_on_npu(npu, g, x, limit=0.01).read < 1.4 * w.size
        assert g(x).dtype == jnp.bfloat16


def test_overrides_mix_widths_and_floats_in_one_graph(npu):
    for override, edge in ("w8a16", "Convert"), ("float", "Dequantize"):
        g = jax_qnn.quantize(
            lambda x: mlp(x @ weights(9, 16, 16)), samples(4, 16), "w8a8", overrides={"head": override}
        )
        assert run_on_npu(npu, g, normal(0, 4, 16), limit=NPU_ERROR[8]).ops[edge] == 1


def test_verification_accepts_rounding_and_catches_a_wrong_kernel(npu):
    g = jax_qnn.quantize(residual_net, samples(1, 24, 24, 3), "w8a8")
    run_on_npu(npu, g, normal(0, 1, 24, 24, 3), limit=NPU_ERROR[8], verify="always")
    g = jax_qnn.quantize(mlp, samples(4, 16), "w8a8", overrides={"head": "float"})
    with npu.fault("corrupt"):
        got, _, warned = call(npu, jax_qnn.jit(g, placement="all"), normal(0, 4, 16))
    assert "off the host's" in warned[0]
    assert error(got, g(normal(0, 4, 16))) < 1e-2


def test_nan_in_an_input_is_not_rounded_away(npu):
    x = normal(0, 4, 16)
    x[1, 2] = np.nan
    got, _, warned = call(npu, jax_qnn.jit(jax_qnn.quantize(mlp, samples(4, 16), "w8a8"), placement="all"), x)
    assert np.isnan(got).any(axis=1).tolist() == [False, True, False, False]
    assert "NaN" in warned[0]


# ---- A chip without floats


@pytest.mark.parametrize("scheme", ["w8a8", pytest.param("w8a16", marks=pytest.mark.slow)])
def test_a_chip_without_floats_runs_quantized_models(npu, scheme):
    models = {residual_net: (1, 24, 24, 3), lambda x: transformer(x, lambda s: MASKS["causal"](s, None)): (8, 32)}
    for f, shape in models.items():
        g = jax_qnn.quantize(f, samples(*shape), scheme)
        run_on_npu(npu, g, normal(0, *shape), limit=1.5 * NPU_ERROR[8], soc="QCM6490", placement="strict")


def test_floats_still_compile_for_another_chip_after_that_one(npu, run_python):
    code = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # so that one worker compiles them all
        import jax_qnn, numpy as np

        x, earlier = np.ones((4, 32), np.float32), []
        for width, soc in enumerate(["SA8255", "QCM6490", "SA8255", "QCM6490"], 8):
            f = lambda x, width=width: x @ np.ones((32, width), np.float32)
            f = jax_qnn.quantize(f, [x], "w8a8") if soc == "QCM6490" else f
            earlier.append(jax_qnn.jit(f, soc=soc, placement="strict"))
            for g in earlier:
                np.testing.assert_allclose(g(x), 32, rtol=0.01)
    """
    with npu.watch() as seen:
        assert not run_python(code).stderr
    assert seen.launches == 10


def test_a_float_model_on_that_chip_is_pointed_to_quantize(npu):
    got, seen, warned = call(npu, jax_qnn.jit(mlp, soc="QCM6490", placement="all"), normal(0, 4, 16))
    assert (seen.launches, len(warned)) == (0, 1)
    assert "jax_qnn.quantize" in warned[0]
    assert error(got, mlp(normal(0, 4, 16))) < 1e-5


def test_a_scheme_that_the_chip_lacks_is_refused_by_its_architecture():
    with pytest.raises(ValueError, match=r"w4 keeps activations in floats.*QCM6490 \(Hexagon v68\)"):
        jax_qnn.quantize(mlp, scheme="w4", soc="QCM6490")
    g = jax_qnn.quantize(mlp, scheme="w8", soc="8 Elite")
    with pytest.raises(jax.errors.JaxRuntimeError, match="Hexagon v68"):
        jax_qnn.jit(g, soc="QCM6490", placement="strict")(normal(0, 4, 16)).block_until_ready()


@pytest.mark.parametrize("centres", [True, False])
def test_the_logits_of_a_w4_model_come_from_an_integer_kernel_that_cannot_clip(npu, centres):
    w = weights(1, 64, 6016) * np.float32(np.repeat([[1], [0.4]], 32, 0))
    w[:32, 7], w[:, 8] = 0, 0
    gain, shift = 1 + normal(2, 64) / 4, normal(3, 64)

    def f(x):
        x = x - x.mean(-1, keepdims=True) if centres else x
        x = x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6) * gain
        return (x + shift if centres else x) @ w + normal(4, 6016)

    g = jax_qnn.quantize(f, scheme="w4")
    spike, parallel = 1000 * np.eye(64, dtype="f")[5], w[:, np.linalg.norm(w * gain[:, None], axis=0).argmax()] * gain
    seen = check_on_npu(npu, g, np.stack([normal(5, 64), spike, parallel]), placement="all", tolerance=2e-3)
    assert (seen.ops["Conv2d"], seen.ops["Quantize"], seen.ops["FullyConnected"]) == (1, 1, 0)


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_a_batch_norm_after_a_concatenation_is_one_depthwise_convolution(npu, scheme):
    gain = np.concatenate([SIGNED_GAIN, GAIN * (np.arange(32) > 3) + 1e-7])  # some channels are dead

    def dense_block(x):
        x = conv(x, weights(1, 1, 1, 8, 32))
        x = jnp.concatenate([x, conv(jax.nn.relu(x), weights(2, 3, 3, 32, 32))], -1)
        x = jax.nn.relu((x - normal(3, 64) / 4) * lax.rsqrt(1 + normal(4, 64) ** 2) * gain + normal(5, 64))
        return conv(x, weights(6, 1, 1, 64, 16))

    g = jax_qnn.quantize(dense_block, samples(1, 14, 14, 8), scheme)
    seen = run_on_npu(npu, g, normal(0, 1, 14, 14, 8), limit=NPU_ERROR[bits_of(scheme)])
    assert_only_integers(seen)
    assert (seen.ops["DepthWiseConv2d"], seen.ops["ElementWiseMultiply"]) == (1, 0)


@pytest.mark.parametrize(("window", "stride", "elementwise"), [(7, 2, 0), (8, 8, 1)])
def test_an_image_with_channels_first_is_normalised_after_its_pixels_have_become_channels(
    npu, window, stride, elementwise
):
    mean, deviation = np.float32([[0.4, 0.5, 0.6], [0.2, 0.25, 0.3]])[..., None, None]

    def stem(x):
        return lax.conv((x - mean) / deviation, weights(1, window, window, 3, 16).T, (stride, stride), "SAME")

    g = jax_qnn.quantize(stem, samples(1, 3, 32, 32), "w8a8")
    seen = run_on_npu(npu, g, normal(0, 1, 3, 32, 32), limit=NPU_ERROR[8])
    assert (seen.ops["SpaceToDepth"], seen.ops["ElementWiseMultiply"]) == (1, elementwise)


@pytest.mark.parametrize("bias", [None, np.where(np.tri(32), 0, -np.inf).astype(np.float32)])
def test_torch_s_safe_softmax_is_attention_when_quantized_too(npu, bias):
    def attend(x):
        q, k, v = jnp.split(x @ weights(1, 64, 192), 3, -1)
        scores = (q / 8) @ k.T if bias is None else (q / 8) @ k.T + bias
        return jnp.where(~(~(scores == -jnp.inf)).any(-1, keepdims=True), 0, jax.nn.softmax(scores)) @ v

    g, x = jax_qnn.quantize(attend, samples(32, 64), "w8a16"), normal(0, 32, 64)
    ops = [layer.op for layer in jax_qnn.explain(g, x, placement="strict", tune="off").layers]
    assert "attention" in ops
    run_on_npu(npu, g, x, limit=NPU_ERROR[16])


@pytest.mark.parametrize(("window", "stride", "padding"), [(3, 1, "SAME"), (2, 2, "VALID")])
def test_an_average_that_counts_its_window_as_torch_does_multiplies_nothing(npu, window, stride, padding):
    def f(x):
        x = jax.nn.relu(conv(x, weights(1, 1, 1, 8, 32)))
        sums = lax.reduce_window(x, 0.0, lax.add, (1, window, window, 1), (1, stride, stride, 1), padding)
        return conv(sums / jnp.full(sums.shape, window**2, np.float32), weights(2, 1, 1, 32, 16))

    g = jax_qnn.quantize(f, samples(1, 12, 12, 8), "w8a8")
    assert run_on_npu(npu, g, normal(0, 1, 12, 12, 8), limit=NPU_ERROR[8]).ops["ElementWiseMultiply"] == 0


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_a_mask_that_the_graph_turns_into_a_bias_leaves_the_softmax_in_integers(npu, scheme, tmp_path):
    def attend(x, mask):
        q, k, v = jnp.split(x @ weights(1, 64, 192), 3, -1)
        return jax.nn.softmax(q @ k.T / 8 + (1 - mask) * -1e4) @ v

    masks = [np.float32(np.arange(32) < 20 + i) for i in range(8)]
    g = jax_qnn.quantize(attend, list(zip(samples(32, 64), masks, strict=True)), scheme)
    args = normal(0, 32, 64), np.float32(np.arange(32) < 9)
    jax_qnn.export(g, *args, path=tmp_path / "m.bin", tune="off", verify="off", frozen_argnums=(), dump=tmp_path)
    [graph] = tmp_path.glob("*/*absorb_prelude.qnn")
    assert re.search(r"= Softmax %\d+: uint", graph.read_text())
    assert error(jax_qnn.load(tmp_path / "m.bin")(*args), jax.jit(g)(*args)) < NPU_ERROR[bits_of(scheme)]
