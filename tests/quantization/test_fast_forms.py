"""Forms that Qualcomm's compiler runs several times quicker than the obvious ones. Each must also be right."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_qnn
from support.on_npu import check_on_npu, normal, weights
from support.quantized import NPU_ERROR, conv, error, run_on_npu, samples


def final_graph(folder):
    """As text, without encodings."""
    [graph] = folder.glob("*/*absorb_prelude.qnn")
    return re.sub(r" \{[^}]*\}", "", graph.read_text())


def graph_on_npu(npu, folder, f, shape, scheme):
    g = jax_qnn.quantize(f, samples(*shape, count=4), scheme)
    run_on_npu(npu, g, normal(0, *shape), limit=NPU_ERROR[int(scheme.split("a")[1])], dump=folder)
    return final_graph(folder)


def attend(q, k, v):
    return jax.nn.softmax(q @ k.swapaxes(-1, -2) / 4) @ v


def block(x):
    """Every kind of op that keeps padded rows, and some that must not see them."""
    h = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
    x = x + attend(*jnp.split(h @ weights(1, 16, 48) + normal(2, 48) / 4, 3, -1)) @ weights(3, 16, 16)
    h = x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)
    h = jnp.concatenate([jax.nn.gelu(h @ weights(4, 16, 32)), x[::-1]], -1)
    return (h - h.mean(0)) @ weights(5, 48, 8)


@pytest.mark.parametrize(
    ("scheme", "rows", "width"),
    [("w8a8", 67, 9), pytest.param("w8a16", 257, 33, marks=pytest.mark.slow), ("float", 131, 17)],
)
def test_a_prime_count_of_rows_is_padded_to_an_image(npu, tmp_path, scheme, rows, width):
    if scheme == "float":
        check_on_npu(npu, block, normal(0, rows, 16), placement="all", tune="off", dump=tmp_path)
    graph = final_graph(tmp_path) if scheme == "float" else graph_on_npu(npu, tmp_path, block, (rows, 16), scheme)
    assert re.findall(r"\[(\d+,\d+,\d+),\d+\] = Conv2d", graph) == [f"1,8,{width}"] * 4
    assert re.search(rf"\[1,8,{width},32\] = Gelu", graph)


def test_uneven_rows_of_8_bits_become_an_image(npu, tmp_path):
    graph = graph_on_npu(npu, tmp_path, lambda x: x @ weights(1, 16, 16), (196, 16), "w8a8")
    assert "Conv2d" in graph


@pytest.mark.parametrize(("scheme", "finest"), [("w8a8", 1e-4), ("w8a16", 2**-18)])
def test_a_softmax_of_tiny_logits_gets_steps_that_its_quick_kernel_takes(npu, tmp_path, scheme, finest):
    def f(x):
        return attend(x @ weights(1, 16, 16) / 50, x @ weights(2, 16, 16) / 50, x)

    graph_on_npu(npu, tmp_path, f, (32, 16), scheme)
    [graph] = tmp_path.glob("*/*absorb_prelude.qnn")
    [(scale, beta)] = re.findall(r"= Softmax .*scale=(\S+) .* beta=(\S+)", graph.read_text())
    assert float(scale) * float(beta) == pytest.approx(finest, rel=1e-3)


def test_many_short_rows_of_an_8_bit_softmax_become_four_lines(npu, tmp_path):
    assert "[1,4,288,36] = Softmax" in graph_on_npu(npu, tmp_path, lambda x: attend(x, x, x), (8, 4, 36, 8), "w8a8")


def test_a_rounding_after_attention_does_not_make_it_move_its_heads_and_back(npu, tmp_path):
    def f(x):
        q, k, v = (x @ weights(1, 32, 96)).reshape(6, 36, 3, 2, 16).transpose(2, 0, 3, 1, 4)
        mixed = jax.nn.softmax(q @ k.mT / 4).reshape(12, 36, 36) @ v.reshape(12, 36, 16)
        return mixed.reshape(6, 2, 36, 16).swapaxes(1, 2).reshape(x.shape) @ weights(2, 32, 8)

    graph = graph_on_npu(npu, tmp_path, f, (6, 36, 32), "w8a16")
    assert graph.count("[1,6,36,36] = Softmax") == 2
    assert not re.search("Transpose|DepthToSpace", graph[graph.rindex("MatMul") :])


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")  # of a slowdown against floats with the argmax on the host
@pytest.mark.parametrize(("scheme", "words"), [("w8a16", 6002), ("float", 6001), ("float", 6002)])
def test_the_logits_of_a_vocabulary_are_folded_before_an_argmax(tmp_path, scheme, words):
    table = weights(1, 64, words)

    def f(x):
        return (x @ table).argmax(-1)

    inputs = [8 * table.T[word][None] for word in (0, 17, 3001, words - 1)]
    g = f if scheme == "float" else jax_qnn.quantize(f, inputs, scheme)
    jax_qnn.export(g, inputs[0], path=tmp_path / "m.bin", tune="off", verify="off", dump=tmp_path)
    loaded = jax_qnn.load(tmp_path / "m.bin")
    assert [loaded(x)[0].item() for x in inputs] == [0, 17, 3001, words - 1]
    assert ("[1,1,6001,1]" if words % 2 else "[1,2,1,3001]") in final_graph(tmp_path)


def test_a_crop_of_16_bits_is_kept_from_its_convolution_by_a_quick_copy(npu, tmp_path):
    def f(x):
        x = conv(x, weights(1, 1, 1, 8, 16))
        return conv((x * x)[:, 3:, 2:], weights(2, 3, 3, 16, 16))

    graph = graph_on_npu(npu, tmp_path, f, (1, 16, 16, 8), "w8a16")
    assert "Prelu" in graph and "Minimum" not in graph


def test_shifted_rows_that_become_channels_are_not_copied(npu, tmp_path):
    def trigrams(x):
        x = x @ weights(1, 16, 16)
        joined = jnp.concatenate([jnp.pad(x[1:], ((0, 1), (0, 0))), x, jnp.pad(x[:-1], ((1, 0), (0, 0)))], -1)
        return joined @ weights(2, 48, 8)

    assert "Minimum" not in graph_on_npu(npu, tmp_path, trigrams, (32, 16), "w8a16")


@pytest.mark.parametrize("scheme", ["w8a8", pytest.param("w8a16", marks=pytest.mark.slow)])
def test_layers_that_share_a_computed_bias_all_keep_integer_softmaxes(tmp_path, scheme):
    def f(x, mask):
        bias = (1 - mask) * -1e4
        for seed in 1, 2:
            q, k, v = jnp.split(x @ weights(seed, 16, 48), 3, -1)
            x = x + jax.nn.softmax(q @ k.T / 4 + bias) @ v
        return x

    masks = [np.float32(np.arange(32) < 20 + i) for i in range(8)]
    g = jax_qnn.quantize(f, list(zip(samples(32, 16), masks, strict=True)), scheme)
    args = normal(0, 32, 16), np.float32(np.arange(32) < 9)
    jax_qnn.export(g, *args, path=tmp_path / "m.bin", tune="off", verify="off", frozen_argnums=(), dump=tmp_path)
    assert len(re.findall(r"= Softmax %\d+: uint", final_graph(tmp_path))) == 2
    assert error(jax_qnn.load(tmp_path / "m.bin")(*args), jax.jit(g)(*args)) < NPU_ERROR[int(scheme[3:])]
