"""A long KV cache as the state of a file: in the order that attention wants, and with masks to match."""

import json

import jax
import numpy as np
import pytest

import jax_qnn
from support import decoder
from support.decoder import WIDTH, random_cache
from support.on_npu import assert_close, normal, on_cpu


def export(f, path, rows, tokens=1, **options):
    cache = random_cache(f, rows)
    example = normal(0, 1, tokens, WIDTH), np.int32(5), cache
    return jax_qnn.export(f, *example, path=path, state_argnums=2, tune="off", frozen_argnums=(), **options), cache


def check_steps(f, path, manifest, cache, starts, tokens=1, tolerance=1e-2):
    model = jax_qnn.load(path)
    names = [state["name"] for state in manifest["functions"][0]["state"]]
    for _ in range(2):  # the second time over a state that has a mirror
        expected = cache
        for name, array in zip(names, jax.tree.leaves(cache), strict=True):
            model.state[name] = array
        for start in np.int32(starts):
            x = normal(start, 1, tokens, WIDTH)
            want, expected = on_cpu(f, x, start, expected)
            assert_close(model(x, start), [want], tolerance)
            assert (model.last_run.launches, model.last_run.host_runs) == (1, 0)
        assert_close([model.state[name] for name in names], jax.tree.leaves(expected), tolerance)


@pytest.mark.parametrize(
    ("f", "axes"),
    [
        (decoder.with_pairs, [[0, 2, 3, 1], [0, 2, 1, 3]] * 2),
        (decoder.heads_first, [[0, 1, 3, 2], None] * 2),
        (decoder.flat, [[0, 2, 1], None] * 2),
        (decoder.stacked, [[0, 1, 3, 4, 2], [0, 1, 3, 2, 4]]),
        (decoder.one_array, [[0, 1, 2, 4, 3, 5]]),
    ],
)
def test_a_context_binary_takes_its_cache_transposed(tmp_path, f, axes):
    manifest, cache = export(f, tmp_path / "m.bin", 512)
    assert [port.get("axes") for port in manifest["functions"][0]["inputs"][2:]] == axes
    assert manifest["version"] == 2
    check_steps(f, tmp_path / "m.bin", manifest, cache, [0, 1, 2, 511])


def test_a_bundle_keeps_a_stacked_cache(tmp_path):
    manifest, cache = export(decoder.one_array, tmp_path / "m.bundle", 512)
    check_steps(decoder.one_array, tmp_path / "m.bundle", manifest, cache, [0, 1, 2])


def test_exact_ports_keep_jax_s_order(tmp_path):
    manifest, _ = export(decoder.with_pairs, tmp_path / "m.bin", 512, ports="exact", verify="off")
    assert manifest["version"] == 1
    assert all(port["tensor"]["shape"] == port["shape"] for port in manifest["functions"][0]["inputs"][2:])


@pytest.mark.parametrize("tokens", [1, 32])
def test_a_mask_over_2048_rows_is_computed_and_not_looked_up(tmp_path, tokens):
    manifest, cache = export(decoder.with_pairs, tmp_path / "m.bin", 2048, tokens, verify="off")
    weights = 2 * (decoder.LAYERS * 3 * WIDTH * WIDTH + WIDTH * decoder.WORDS)
    assert manifest["bytes"] < weights + 2048 * 2048
    check_steps(decoder.with_pairs, tmp_path / "m.bin", manifest, cache, [3, 2048 - tokens], tokens)


def test_axes_that_are_no_permutation_are_refused(tmp_path):
    manifest, _ = export(decoder.flat, tmp_path / "m.bin", 256, verify="off")
    manifest["functions"][0]["inputs"][2]["axes"] = [0, 1, 1]
    (tmp_path / "m.bin.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="axes"):
        jax_qnn.load(tmp_path / "m.bin")


@pytest.mark.filterwarnings("ignore:.*In w8a16")  # of what the weights lose
def test_an_8_bit_cache_has_ports_of_bytes(tmp_path):
    cache = random_cache(decoder.with_pairs, 512)
    samples = [(normal(i, 1, 32, WIDTH), np.int32(32 * i), cache) for i in range(2)]
    f = jax_qnn.quantize(decoder.with_pairs, samples, "w8a16", cache_bits=8, progress=False)
    manifest = jax_qnn.export(f, normal(0, 1, 1, WIDTH), np.int32(5), cache, path=tmp_path / "m.bin", state_argnums=2)
    (function,) = manifest["functions"]
    assert {port["tensor"]["dtype"] for port in (*function["inputs"][2:], *function["outputs"][1:5])} == {"uint8"}
    check_steps(f, tmp_path / "m.bin", manifest, cache, [0, 1, 2], tolerance=0.05)  # a key may round to the next level
