"""jax_qnn.quantize as an ordinary JAX function: calibration, its file, mixed precision and bad input."""

import json
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from jax_qnn import Calibration, quantize
from support.on_npu import normal, weights
from support.quantized import error, mlp, samples

X = normal(0, 4, 16)
DATA = samples(4, 16, count=16)
STORED = Path(__file__).with_name("mlp_v1.json")


@pytest.fixture(scope="module")
def calibration():
    return quantize(mlp, DATA).calibration


def test_fewer_bits_lose_more(calibration):
    errors = [error(quantize(mlp, calibration, scheme)(X), mlp(X)) for scheme in ("w8a16", "w8a8", "w4a8")]
    assert 1e-3 < errors[0] < errors[1] < 0.03 < errors[2] < 0.2


def test_an_array_a_list_and_a_generator_agree(calibration):
    for data in np.stack(DATA), jnp.stack(DATA), ((x.astype(np.float64),) for x in DATA):
        assert quantize(mlp, data).calibration == calibration


def test_the_rows_of_an_array_get_a_batch_axis_if_they_need_one():
    assert quantize(lambda x: jnp.einsum("bi,io->bo", x, weights(1, 16, 4)), X).calibration.samples == 4


def test_it_takes_other_shapes_and_transformations(calibration):
    g = quantize(mlp, calibration, "w8a8")
    assert error(jax.vmap(g)(X), g(X)) < 1e-5
    assert error(jax.jit(g)(X[:1]), g(X)[:1]) < 1e-5
    assert error(jax.grad(lambda x: g(x).sum())(X), jax.grad(lambda x: mlp(x).sum())(X)) < 0.2


def test_arguments_and_results_are_pytrees_and_integers_pass_untouched():
    def f(batch, step):
        return {"y": mlp(batch["x"]), "next": step + 1, "x": batch["x"]}

    got = quantize(f, [({"x": x}, 3) for x in DATA], "w8a8")({"x": X}, step=7)
    assert (got["next"], got["x"].tobytes()) == (8, X.tobytes())
    assert error(got["y"], mlp(X)) < 0.03


@pytest.mark.filterwarnings("ignore:In w8a8, output is")
def test_a_percentile_resists_an_outlier_that_min_max_does_not():
    data = samples(64, 16, count=32)
    data[5][0, 0] = 500
    errors = {
        m: error(quantize(mlp, data, "w8a8", method=m, percentile=99.9)(X), mlp(X)) for m in ("minmax", "percentile")
    }
    assert errors["percentile"] < 0.05 < 0.3 < errors["minmax"]


def test_calibration_keeps_no_samples_and_shows_its_progress(capsys):
    def stream(count):
        for i in range(count):
            if i in (8, count - 1):
                held.append(tracemalloc.get_traced_memory()[0])
            yield normal(i, 256, 16)

    held = []
    tracemalloc.start()
    try:
        quantize(mlp, stream(128), progress=True)
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 20 * normal(0, 256, 16).nbytes
    assert "Calibrating: 128" in capsys.readouterr().err


def test_random_tokens_reveal_the_large_features_of_a_language_model():
    table = normal(1, 200, 64) * np.where(np.arange(64) % 32, 1, 30).astype(np.float32)
    w, ids = weights(2, 64, 64), np.arange(64)
    with_lookup = quantize(lambda ids: jnp.asarray(table)[ids] @ w, scheme="w4")(ids)
    without = quantize(lambda x: x @ w, scheme="w4")(table[ids])
    assert error(with_lookup, table[ids] @ w) < 0.7 * error(without, table[ids] @ w)


# ---- The file


def test_a_saved_calibration_gives_the_same_function(calibration, tmp_path):
    calibration.save(tmp_path / "mlp.json")
    assert Calibration.load(tmp_path / "mlp.json") == calibration
    assert list(json.loads((tmp_path / "mlp.json").read_text())["ranges"]) == [
        "body/dense_0:input",
        "body/dense_0",
        "head/dense_0",
    ]


def test_a_file_of_version_1_loads():
    assert error(quantize(mlp, STORED, "w8a8")(X), mlp(X)) < 0.03


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"ranges"', '"rangers"', "lacks 'ranges'"),
        ("{", "", "bad.json is not"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, old, new, message):
    (tmp_path / "bad.json").write_text(STORED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        Calibration.load(tmp_path / "bad.json")


def test_the_calibration_of_another_function_is_refused():
    with pytest.raises(ValueError, match="no range for dense_0:input: it was made for another function"):
        quantize(lambda x: x @ weights(1, 16, 4), STORED)(X)


# ---- Mixed precision


def test_overrides_go_by_name_scope():
    g = quantize(mlp, DATA, "w4a8", overrides={"*": "w8a8", "head": None})
    assert g.layers == {"body/dense_0": "w8a8", "head/dense_0": "float"}
    with pytest.raises(ValueError, match="'hed' matches no layer; the function has body, head"):
        quantize(mlp, DATA, overrides={"hed": "w8a16"})


def with_outliers(x):
    """One feature in the middle is huge, so 8 bits leave little for the rest. Reversing prevents equalization."""
    loud = np.where(np.arange(16), 1, 100).astype(np.float32)
    for name, w in (
        ("a", weights(1, 16, 16)),
        ("b", weights(2, 16, 16) * loud),
        ("c", weights(3, 16, 16) * (loud == 1)[::-1, None]),
    ):
        with jax.named_scope(name):
            x = x[:, ::-1] @ w
    return x @ weights(4, 16, 16)


def test_max_error_raises_only_the_sensitive_layers_and_the_file_remembers(tmp_path):
    with pytest.warns(jax_qnn.QnnWarning, match=r'output is \d\d% off.*activations of b/dense_0.*"b/dense_0": "w8a16"'):
        assert error(quantize(with_outliers, DATA, "w8a8")(X), with_outliers(X)) > 0.2
    g = quantize(with_outliers, DATA, "w8a8", max_error=0.04)
    raised = {name for name, scheme in g.layers.items() if scheme != "w8a8"}
    assert raised in ({"b/dense_0"}, {"c/dense_0"})
    everything = np.concatenate(DATA)
    assert g.error == pytest.approx(error(g(everything), with_outliers(everything)), rel=0.05)
    assert g.error <= 0.04
    g.calibration.save(tmp_path / "mixed.json")
    np.testing.assert_array_equal(quantize(with_outliers, tmp_path / "mixed.json", "w8a8")(X), g(X))


def test_a_target_that_the_overrides_forbid_is_an_error():
    with pytest.raises(ValueError, match=r"max_error=0\.001 cannot be met"):
        quantize(mlp, DATA, "w8a8", overrides={"head": "w4a8"}, max_error=1e-3)


# ---- Bad input


def spoiled(index, sample):
    return [*DATA[:index], sample, *DATA[index + 1 :]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "empty: there is no sample 0"),
        (iter(()), "empty"),
        (np.zeros((0, 4, 16)), "empty"),
        (spoiled(2, np.zeros((0, 16))), "sample 2: argument 0 is empty"),
        (spoiled(3, np.where(X.max() == X, np.nan, X)), r"sample 3: argument 0 holds NaN at index \("),
        (spoiled(4, np.where(X.max() == X, np.inf, X)), "sample 4 gives NaN or inf at body/dense_0:input"),
        (spoiled(5, X[:, :9]), r"sample 5: argument 0 has shape \(4, 9\), but in sample 0 it has shape \(4, 16\)"),
        (spoiled(0, X[:, :9]), r"sample 0, \(float32\[4, 9\],\), does not fit the function"),
        (spoiled(6, (X, X)), r"sample 6 is \(float32\[4, 16\], float32\[4, 16\]\), but sample 0"),
        (spoiled(7, "cat.png"), "sample 7: argument 0 is a str"),
        (3, "an array, a list or a generator"),
        (None, "w8a16 needs calibration"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quantize(mlp, data)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheme": "w3a5"}, "the valid ones are w8a8, w8a16"),
        ({"method": "best"}, "the valid ones are mse"),
        ({"percentile": 0.99}, "above 50"),
        ({"max_error": 0}, "above 0"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        quantize(mlp, DATA, **settings)


def test_what_stays_in_floats_is_warned_of():
    with pytest.warns(jax_qnn.QnnWarning, match="must close over its weights"):
        quantize(jnp.matmul, scheme="w8")(X, weights(1, 16, 4))
    with pytest.warns(jax_qnn.QnnWarning, match=r"quantized\.py:\d+.*cond_0/branch_1/body stay in floats"):
        quantize(lambda x: lax.cond(x[0, 0] > 99, mlp, lambda x: x[:, :8], x), DATA)
