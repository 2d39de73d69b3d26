"""Format 1 stays readable, and a file that is not whole, or not ours, is refused with its cause."""

import json
import struct
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import jax_qnn
from jax_qnn import _native
from library import sample
from support.on_npu import assert_close, on_cpu

SAMPLE = Path(__file__).with_name("format_1.bundle")
BYTES = SAMPLE.read_bytes()
INDEX_OFFSET = struct.unpack_from("<Q", BYTES, 24)[0]


@pytest.mark.parametrize("npu_use", ["required", "off"])
def test_the_sample_of_format_1_gives_its_results(npu_use):
    model = jax_qnn.load(SAMPLE, npu=npu_use)
    assert_close(model(sample.X, function="rank")[0], on_cpu(sample.rank, sample.X))
    assert (model.last_run.launches, model.last_run.host_runs) == ((2, 0) if npu_use == "required" else (0, 2))
    total, cache = on_cpu(sample.remember, *sample.ARGUMENTS[sample.remember])
    assert_close([*model(sample.X[0], np.int32(2)), model.state["cache"]], [total, cache])
    arguments = sample.ARGUMENTS[sample.variety]
    wanted = jax.tree.leaves(on_cpu(sample.variety, *arguments))
    for got, leaf in zip(model(*arguments, function="variety"), wanted, strict=True):
        assert got.dtype == leaf.dtype
        np.testing.assert_allclose(got.astype(float), leaf.astype(float), rtol=1e-9 if got.dtype.kind in "iu" else 1e-3)


def test_every_name_that_format_1_may_hold_is_still_known():
    for paragraph in SAMPLE.with_name("format_1_names.txt").read_text().split("\n\n"):
        table, *names = paragraph.split()
        text = (Path(__file__).parents[2] / "src" / "ir" / table).read_text()
        assert len(names) > 30 and [name for name in names if f'"{name}"' not in text] == []


@pytest.fixture
def refusal(tmp_path):
    def refusal(data, **options):
        path = tmp_path / "modèle.bundle"
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        with pytest.raises((ValueError, RuntimeError)) as raised:
            jax_qnn.load(path, **options)
        assert str(path) in str(raised.value)
        return str(raised.value)

    return refusal


def with_index(change):
    """Its checksums are then wrong, so it opens only without them."""
    index = json.loads(BYTES[INDEX_OFFSET:])
    change(index)
    data = bytearray(BYTES[:INDEX_OFFSET] + json.dumps(index, indent=1).encode())
    struct.pack_into("<Q", data, 16, len(data))
    return data


def test_a_file_that_is_cut_short_or_foreign(refusal, tmp_path):
    for length in (3, 40, 64, INDEX_OFFSET, len(BYTES) - 1):
        assert "is cut short" in refusal(BYTES[:length])
    assert "is empty" in refusal(b"")
    assert "is too long" in refusal(BYTES + b"\n")
    assert "is not a bundle, and a context binary needs its manifest" in refusal(b"PK\3\4" + BYTES)
    with pytest.raises(FileNotFoundError, match="No such file"):
        jax_qnn.load(tmp_path / "absent.bundle")
    with pytest.raises(ValueError, match="Is a directory"):
        jax_qnn.load(tmp_path)


def test_any_damaged_byte_is_found(refusal):
    for position in (*range(24, 200, 3), *range(200, len(BYTES), 997)):
        data = bytearray(BYTES)
        data[position] ^= 0x10
        assert "is damaged" in refusal(data), position


def graph(index):
    return index["manifest"]["functions"][0]["plans"][0]["graphs"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda i: i.update(requires=["weight store"]), 'from a newer jax_qnn: it has the feature "weight store"'),
        (lambda i: i["regions"][0]["nodes"][0].update(op="teleport"), 'newer jax_qnn: regions[0]: it has the op "tele'),
        (lambda i: i["types"][0].update(dtype="float3"), 'newer jax_qnn: it has the type "float3"'),
        (lambda i: graph(i)["outputs"][0]["tensor"].update(shape=[1]), 'does not fit its "tensor"'),
        (lambda i: i["manifest"]["functions"][0]["plans"][0]["graphs"].pop(), "a launch does not fit its graph"),
        (
            lambda i: i["manifest"]["functions"][1]["state"][0]["updates"][0].update(starts=[8, 0]),
            '"starts" is missing',
        ),
    ],
)
def test_an_index_that_is_newer_or_makes_no_sense(refusal, change, words):
    assert words in refusal(with_index(change), checksums="off")


def test_a_newer_format_is_refused_and_a_new_member_is_not(refusal, tmp_path):
    assert "is a bundle of format 2, and this library reads up to 1" in refusal(BYTES[:8] + b"\2" + BYTES[9:])
    (tmp_path / "m").write_bytes(with_index(lambda index: graph(index).update(a_later_hint={"x": [1]})))
    assert len(jax_qnn.load(tmp_path / "m", checksums="off").functions) == 3


def test_the_runner_takes_a_bundle_and_carries_its_state(tmp_path):
    def run(*words):
        runner = _native.PLUGIN_PATH.with_name("jax-qnn-run")
        done = subprocess.run([runner, SAMPLE, *words], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert not done.stderr
        return done.stdout

    cache = np.ones((8, 16), np.float32)
    for name, array in {"row": sample.X[0], "position": 5, "cache": cache, "x": sample.X, "key": [1, 2]}.items():
        np.save(tmp_path / name, array)
    assert "  output output_0: float32 [16]\nvariety\n" in run("--info")
    words = ["row.npy", "position.npy", "cache=cache.npy", "--function", "remember", "--output", "out"]
    assert "graphs in the last run: 1 on the NPU, 0 on the host" in run(*words)
    got = [np.load(tmp_path / f"out/{name}.npy") for name in ("output_0", "cache")]
    assert_close(got, list(on_cpu(sample.remember, sample.X[0], 5, cache)))
    assert "rank on the host" in run("x.npy", "--function", "rank", "--npu", "off")
