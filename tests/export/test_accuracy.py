"""A file is held to the same reference as a call, carries the same guards, and says what it cannot vouch for."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import nn

import jax_qnn
from support.on_npu import normal, on_cpu, weights

X, W = normal(0, 64, 256), weights(1, 256, 256)


def export(tmp_path, f, *args):
    (function,) = jax_qnn.export(f, *args, path=tmp_path / "model.bin", tune="off")["functions"]
    jax_qnn.sync()
    return function


def refusal(run, tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    result = run(tmp_path / "model.bin", tmp_path / "x.npy", "--output", tmp_path)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_a_mask_with_a_few_flipped_pixels_exports(tmp_path, run_exported, dtype):
    def f(x):
        return (x @ W > 0.1).astype(dtype)

    function = export(tmp_path, f, X)
    flipped = run_exported(tmp_path / "model.bin", function, X)[0].round() != on_cpu(f, X)
    assert 0 < flipped.mean() < 0.002
    assert dtype is not bool or function["verified_error"] == pytest.approx(flipped.mean())


def test_an_overflow_that_a_division_would_hide_is_refused_at_run_time(tmp_path, run):
    export(tmp_path, lambda x: (h := x @ W) / (1 + jnp.linalg.norm(h, axis=-1, keepdims=True)), X)
    said = refusal(run, tmp_path, 100 * X)
    assert "test_accuracy.py" in said and "beyond 65504" in said


def test_integers_that_become_floats_are_held_to_float16(tmp_path, run):
    counts = np.abs(100 * X).astype(np.int32)
    function = export(tmp_path, lambda n: (n.astype(jnp.float32) / 1000) @ W, counts)
    assert function["inputs"][0]["range"] == [-65504, 65504]
    assert "65504" in refusal(run, tmp_path, 1000 * counts)


@pytest.mark.parametrize(("gain", "warns"), [(1e-3, True), (0.1, False), (10, False), (200, True)])
def test_an_input_unlike_the_example_is_warned_of(tmp_path, run, gain, warns):
    export(tmp_path, lambda x: x @ W, X)
    np.save(tmp_path / "x.npy", gain * X)
    result = run(tmp_path / "model.bin", tmp_path / "x.npy", "--output", tmp_path)
    assert (result.returncode, "vouches only for" in result.stderr) == (0, warns)


def test_an_example_of_one_number_verifies_nothing(tmp_path):
    with pytest.warns(jax_qnn.QnnWarning, match=r"test_accuracy.py:\d+.*verifies nothing"):
        function = export(tmp_path, lambda x: x @ W, np.ones_like(X))
    assert function["verified_error"] is None


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: x @ W * 0.02 + 122.4, "large offset"),
        (lambda x: x + 2e-4 * jnp.tanh(x @ W), "small steps"),
        (
            lambda x: jnp.where(np.arange(256) < 32, nn.relu(x @ W + 2000) - 2000, 1000 * x),
            "a TPU would get them right",
        ),
        (lambda x: nn.sigmoid(x @ W + np.linspace(-30, 3, 256)), "channels of result 0 are too small"),
        (lambda x: nn.softmax(16 * nn.softmax(40 * x @ W)), "a TPU would get them right"),
        (lambda x: nn.softmax(x @ W + 10 * normal(2, 256)).sum(0), "a TPU would get them right"),
        (lambda x: nn.log_softmax(8 * nn.relu(0.05 * x @ W + normal(5, 256)) ** 2), "a TPU would get them right"),
        (lambda x: x @ W + 1e-6 * normal(2, 256), "if the inputs are all 0"),
    ],
)
def test_what_float16_loses_is_warned_of(tmp_path, f, words):
    with pytest.warns(jax_qnn.QnnWarning, match=rf"test_accuracy.py:\d+.*{words}"):
        export(tmp_path, f, X)


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
@pytest.mark.parametrize(
    "f", [lambda x: nn.softmax(6 * x.mean(0, keepdims=True) @ W * 8), lambda x: nn.softmax(x @ W)], ids=["one", "many"]
)
def test_a_classifier_s_probabilities_are_not_warned_of(tmp_path, f):
    assert export(tmp_path, f, X)["verified_error"] < 2e-2


@pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")
def test_a_tiny_bias_beside_an_ordinary_one_is_not_warned_of(tmp_path):
    function = export(tmp_path, lambda x: nn.relu(x @ W + 1e-6 * normal(2, 256)) @ W + normal(3, 256), X)
    assert function["verified_error"] < 5e-3
