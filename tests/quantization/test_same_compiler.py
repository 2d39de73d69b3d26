"""Quantized programs get the patterns, the layouts, the tuning and the workarounds that float ones do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from faults.programs import PROGRAMS
from support.on_npu import normal, weights
from support.quantized import NPU_ERROR, assert_only_integers, conv, run_on_npu, samples

IMAGE = (1, 16, 16, 16)


def layer(x, seed, channels=16, **keywords):
    return conv(x, weights(seed, 3, 3, x.shape[-1], channels), **keywords)


def attention(x):
    q, k, v = ((x @ weights(seed, 128, 128)).reshape(1, -1, 4, 32) for seed in (1, 2, 3))
    return jax.nn.dot_product_attention(q, k, v).reshape(x.shape) @ weights(4, 128, 128)


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
def test_the_heads_of_attention_are_tuned(scheme):
    x = normal(0, 1, 128, 128)
    (graph,) = jax_qnn.explain(jax_qnn.quantize(attention, [x], scheme), x, verify="off").graph_details
    assert "heads" in graph.spelling


@pytest.mark.parametrize("bits", [8, 16])
def test_a_pad_is_folded_into_its_convolution(npu, bits):
    def f(x):
        return layer(jnp.pad(jax.nn.relu(layer(x, 1)), ((0, 0), (0, 1), (0, 1), (0, 0))), 2, stride=2, padding="VALID")

    seen = run_on_npu(npu, jax_qnn.quantize(f, samples(*IMAGE), f"w8a{bits}"), normal(0, *IMAGE), limit=NPU_ERROR[bits])
    assert seen.ops == {"Conv2d": 2}


@pytest.mark.parametrize("ports", ["exact", "quick"])
def test_a_camera_s_bytes_are_normalised_in_integers(npu, tmp_path, ports):
    def f(frame):
        return layer((frame.astype(np.float32) / 255 - np.float32([0.5, 0.4, 0.45])) / 0.23, 1, stride=2)

    frame = np.random.default_rng(0).integers(0, 256, (1, 16, 16, 3), np.uint8)
    with npu.watch() as seen:  # an export fails unless it gives the host's result
        jax_qnn.export(jax_qnn.quantize(f, [frame], "w8a8"), frame, path=tmp_path / "model.bin", ports=ports)
    assert (seen.ops["Conv2d"], seen.ops["Quantize"]) == (2, ports == "quick")


def group_norm(x):
    return jax.nn.standardize(x.reshape(1, -1, 4, 4), (1, 3)).reshape(x.shape) * (1 + normal(3, 16) / 4)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("between", "kernel"),
    [
        (lambda x: jax.image.resize(x, (1, 32, 32, 16), "linear"), "ResizeBilinear"),
        (lambda x: jax.image.resize(x, (1, 32, 32, 16), "nearest"), "ResizeNearestNeighbor"),
        (lambda x: x.reshape(1, 16, 16, 2, 8).swapaxes(3, 4).reshape(IMAGE), "ChannelShuffle"),
        (group_norm, "GroupNorm"),
    ],
)
def test_a_pattern_gets_its_integer_kernel(npu, between, kernel, bits):
    g = jax_qnn.quantize(lambda x: layer(between(layer(x, 1)), 2), samples(*IMAGE), f"w8a{bits}")
    seen = run_on_npu(npu, g, normal(0, *IMAGE), limit=NPU_ERROR[bits], placement="strict")
    assert seen.ops[kernel]
    assert_only_integers(seen)


def test_a_rounded_product_needs_no_high_precision(npu):
    def f(x):
        with jax.default_matmul_precision("highest"):
            return attention(x)

    g = jax_qnn.quantize(f, samples(1, 16, 128), "w8a16")
    run_on_npu(npu, g, normal(0, 1, 16, 128), limit=NPU_ERROR[16], placement="strict")


@pytest.mark.parametrize("scheme", ["w8", "w4"])
def test_a_small_tanh_beside_quantized_weights_is_as_accurate_as_in_floats(npu, scheme):
    g = jax_qnn.quantize(lambda x: jnp.tanh(x @ (weights(1, 64, 64) / 50)), samples(32, 64), scheme)
    run_on_npu(npu, g, normal(0, 32, 64), limit=0.02)


def test_four_bit_weights_are_held_two_to_a_byte(npu):
    w, x = weights(1, 127, 129), normal(0, 3, 127)
    g = jax_qnn.quantize(lambda x: x @ w, [x], "w4")
    assert max(np.asarray(constant).nbytes for constant in jax.make_jaxpr(g)(x).consts) == (w.size + 1) // 2
    assert 0.01 < np.linalg.norm(g(x) - x @ w) / np.linalg.norm(x @ w) < 0.15
    run_on_npu(npu, g, x, limit=NPU_ERROR[None])


@pytest.mark.parametrize("scheme", ["w8", "w4"])
@pytest.mark.parametrize(("rows", "depth", "channels"), [(1, 1, 64), (3, 30, 33), (1, 300, 128), (64, 127, 6016)])
def test_weights_that_fill_no_whole_words(npu, rows, depth, channels, scheme):
    w, x = weights(1, depth, channels), normal(0, rows, depth)
    run_on_npu(npu, jax_qnn.quantize(lambda x: x @ w + 0.1, [x], scheme), x, limit=NPU_ERROR[None])


@pytest.mark.parametrize(
    "fault", ["requantized_input", "single_tap", "gather_last_row", "clamp_after_product", "sliced_rows"]
)
def test_a_fault_of_16_bit_kernels_is_avoided(npu, fault):
    [program] = [program for program in PROGRAMS if program.fault == fault]
    g = program.f if program.is_quantized else jax_qnn.quantize(program.f, [program.args], program.scheme)
    assert_only_integers(run_on_npu(npu, g, *program.args, limit=NPU_ERROR[16]))


def test_the_grid_after_a_relu6_ends_at_6_and_so_needs_no_clamp(npu):
    g = jax_qnn.quantize(lambda x: jax.nn.relu6(3 * layer(x, 1)), samples(*IMAGE), "w8a16")
    assert run_on_npu(npu, g, 2 * normal(0, *IMAGE), limit=NPU_ERROR[16]).ops == {"Conv2d": 1}


# ---- Encodings that the program spells itself

SIZE = 256
LEVELS = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE), np.uint8)
SCALES = np.abs(normal(1, SIZE)) * 2e-4 + 2e-4


def signed():
    return jnp.asarray(LEVELS.view(np.int8)) * SCALES


def nibbles():
    """[2 * SIZE, SIZE], in blocks of 64 rows."""
    packed = jnp.asarray(LEVELS)
    levels = jnp.stack([packed & 15, packed >> 4], 1).reshape(-1, 64, SIZE)
    return ((levels.astype(jnp.float32) - 8) * (np.abs(normal(2, 8, 1, SIZE)) * 0.01 + 0.005)).reshape(-1, SIZE)


ENCODED = {
    "a zero point": (lambda x: x @ ((jnp.asarray(LEVELS, jnp.float32) - 128) * SCALES), SIZE**2),
    "a slice": (lambda x: x[:, 64:] @ signed()[64:, :192], 192**2),
    "a pad": (lambda x: x @ jnp.pad(signed()[:200], ((0, 56), (0, 32))), SIZE * 288),
    "two joined": (lambda x: x @ jnp.concatenate([signed(), 2 * signed()[::-1]], 1), 2 * SIZE**2),
    "a folded scale": (lambda x: (x @ signed()) * lax.rsqrt(1 + SCALES * 1e3) + 1, SIZE**2),
    "unpacked nibbles": (lambda x: jnp.tile(x, 2) @ nibbles(), SIZE**2),
}


@pytest.mark.parametrize("name", ENCODED)
def test_an_encoding_reaches_the_npu(npu, name):
    f, stored_bytes = ENCODED[name]
    assert run_on_npu(npu, f, normal(0, 2, SIZE), limit=2e-3).read < 1.4 * stored_bytes
