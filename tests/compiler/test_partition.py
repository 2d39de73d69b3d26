"""A graph with more weights than `context_mb` is cut into several, which give the uncut one's results."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from bench.workloads.llama import Llama
from support.on_npu import assert_close, call, check_on_npu, normal, on_cpu, weights
from support.quantized import assert_only_integers, conv, error, samples

MODEL = Llama(layers=3, words=256, width=256, hidden=768, heads=4, kv_heads=2)  # 1.6 MB of float16 a layer
IDS = np.arange(8, dtype=np.int32).reshape(1, 8)
OPTIONS = {"tune": "off"}


@functools.cache
def step_of(scheme):
    step = functools.partial(MODEL.step, MODEL.random_params())
    return step if scheme == "float" else jax_qnn.quantize(step, [(IDS, np.int32(0), MODEL.empty_cache(8))], scheme)


def two_steps(npu, step):
    """The logits of a prompt and of a further one that reads its cache, and the launches of each."""
    cache, results = MODEL.empty_cache(32), []
    for start in np.int32([0, 8]):
        (logits, cache), seen, warned = call(npu, step, IDS + start, start, cache)
        assert not warned
        results.append(logits)
    return results, seen.launches


@pytest.mark.parametrize(("scheme", "context_mb"), [("float", 2), ("w4a16", 1)])
def test_a_decoder_in_several_contexts_gives_the_uncut_results(npu, scheme, context_mb):
    whole, launches = two_steps(npu, jax_qnn.jit(step_of(scheme), **OPTIONS))
    assert launches == 1
    cut, launches = two_steps(npu, jax_qnn.jit(step_of(scheme), context_mb=context_mb, **OPTIONS))
    assert launches == 3
    assert error(cut, whole) < 2e-3


def test_a_bundle_has_a_context_for_each_part_and_keeps_its_state(npu, tmp_path):
    step, path = step_of("float"), tmp_path / "cut.bundle"
    example = IDS, np.int32(0), MODEL.empty_cache(32)
    manifest = jax_qnn.export(step, *example, path=path, state_argnums=2, context_mb=2, **OPTIONS)
    assert len({graph["context"] for graph in manifest["functions"][0]["plans"][0]["graphs"]}) == 3
    model, cache = jax_qnn.load(path), example[2]
    for start in np.int32([0, 8]):
        want, cache = on_cpu(step, IDS + start, start, cache)
        assert_close(model(IDS + start, start)[0], want)
        assert (model.last_run.launches, model.last_run.host_runs) == (3, 0)


def test_only_the_residual_stream_crosses_a_cut(npu):
    def blocks(x):
        for i in range(6):
            x = x + jnp.tanh(x @ weights(i, 256, 512)) @ weights(10 + i, 512, 256)
        return x

    x = normal(0, 32, 256)
    check_on_npu(npu, blocks, x, launches=2, context_mb=2)
    report = jax_qnn.explain(blocks, x, context_mb=2, tune="off", verify="off")
    assert [layer.graph for layer in report.layers if layer.op == "dot_general"] == [0] * 6 + [1] * 6
    assert not report.host_ops
    assert "context_mb" in report.splits[0].advice


def test_a_quantized_activation_crosses_as_levels(npu):
    def cnn(x):
        for i in range(4):
            x = jax.nn.relu(conv(x, weights(i, 3, 3, 224, 224)) + normal(i, 224))
        return x

    g, x = jax_qnn.quantize(cnn, samples(1, 4, 4, 224, count=2), "w8a8"), normal(0, 1, 4, 4, 224)
    whole, _, _ = call(npu, jax_qnn.jit(g, tune="off"), x)
    cut, seen, warned = call(npu, jax_qnn.jit(g, tune="off", context_mb=1), x)
    assert (seen.launches, warned) == (2, [])
    assert_only_integers(seen)
    np.testing.assert_array_equal(cut, whole)


def test_a_product_beyond_the_budget_gets_a_graph_to_itself(npu):
    def f(x):
        return jnp.tanh(jnp.tanh(x @ weights(0, 64, 1024)) @ weights(1, 1024, 1024)) @ weights(2, 1024, 64)

    check_on_npu(npu, f, normal(0, 8, 64), launches=3, context_mb=1)


def test_weights_that_steps_share_count_once(npu):
    w = weights(0, 512, 512)
    check_on_npu(npu, lambda x: lax.fori_loop(0, 6, lambda _, h: jnp.tanh(h @ w), x), normal(0, 8, 512), context_mb=1)


def test_a_context_binary_stays_one_graph(tmp_path):
    small = dataclasses.replace(MODEL, layers=2)
    step = functools.partial(small.step, small.random_params())
    example = IDS, np.int32(0), small.empty_cache(8)
    manifest = jax_qnn.export(step, *example, path=tmp_path / "model.bin", context_mb=1, tune="off")
    assert manifest["functions"][0]["verified_error"] < 0.01


def test_a_budget_must_be_a_whole_number():
    with pytest.raises(ValueError, match="context_mb: unknown value '1 GB'"):
        jax_qnn.jit(jnp.tanh, context_mb="1 GB")


@pytest.mark.parametrize("kind", ["levels", "bfloat16"])
def test_a_bundle_holds_an_embedding_table_as_it_is_stored(tmp_path, kind):
    levels, scales = np.random.default_rng(0).integers(-127, 128, (4096, 64), np.int8), normal(1, 4096, 1)
    stored = levels if kind == "levels" else (levels * scales).astype(jnp.bfloat16)

    def f(stored, ids):
        table = stored.astype(jnp.float32)
        return (table * scales if kind == "levels" else table)[ids] @ weights(2, 64, 8)

    ids = np.int32([[5, 4095, -1], [0, 77, 5]])
    manifest = jax_qnn.export(f, stored, ids, path=tmp_path / "table.bundle", frozen_argnums=0, placement="auto")
    assert manifest["bytes"] < 1.3 * stored.nbytes
    assert_close(jax_qnn.load(tmp_path / "table.bundle")(ids)[0], on_cpu(f, stored, ids), 1e-5)
