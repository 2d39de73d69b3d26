"""What no grid could hold is not rounded: masks, angles, spectra, and results that mix units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_qnn import quantize
from support.on_npu import normal, weights
from support.quantized import NPU_ERROR, error, run_on_npu, samples

pytestmark = pytest.mark.filterwarnings("error::jax_qnn.QnnWarning")

X = normal(0, 8, 16)
HIDDEN = np.arange(8) >= 5


def with_sink(scores, values):
    return jax.nn.softmax(jnp.concatenate([scores, jnp.ones((8, 1))], -1))[:, :-1] @ values


MASKED = {
    "selected": lambda x, hidden: with_sink(jnp.where(hidden, -1e9, x @ weights(1, 16, 8)), x),
    "added": lambda x, hidden: with_sink(x @ weights(1, 16, 8) + hidden * -1e4, x),
    "pooled": lambda x, hidden: jnp.where(hidden[:, None], -jnp.inf, x @ weights(1, 16, 8)).max(0) @ weights(2, 8, 8),
}


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_works_though_the_samples_hid_nothing(name):
    g = quantize(MASKED[name], [(x, np.zeros(8, bool)) for x in samples(8, 16)])
    assert error(g(X, HIDDEN), MASKED[name](X, HIDDEN)) < 0.02
    assert "softmax_0:input0" in g.calibration.float_points or name == "pooled"


def test_a_mask_that_comes_as_an_argument():
    def f(x, bias):
        return with_sink(x @ weights(1, 16, 8) + bias, x)

    bias = np.where(HIDDEN, -np.inf, 0).astype(np.float32)
    assert error(quantize(f, [(x, bias) for x in samples(8, 16)])(X, bias), f(X, bias)) < 0.02


def attend_within(x, is_valid, softmax):
    """A row of padding sees no key."""
    q, k, v = jnp.split(x @ weights(1, 16, 48), 3, -1)
    return softmax(q @ k.T / 4, is_valid & is_valid[:, None]) @ v @ weights(2, 16, 8)


def plain_softmax(scores, mask):
    return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))


def torch_softmax(scores, mask):
    scores = scores + jnp.where(mask, 0, -jnp.inf)
    return jnp.where((scores == -jnp.inf).all(-1, keepdims=True), 0, jax.nn.softmax(scores))


HIDES_ROWS = {
    "where": lambda x, is_valid: attend_within(x, is_valid, lambda scores, mask: jax.nn.softmax(scores, where=mask)),
    "torch": lambda x, is_valid: attend_within(x, is_valid, torch_softmax),
    "later": lambda x, is_valid: jnp.where(is_valid[:, None], attend_within(x, is_valid, plain_softmax), 0),
}


@pytest.mark.parametrize("name", HIDES_ROWS)
def test_a_row_that_is_hidden_whole_does_not_spoil_the_calibration(name):
    g = quantize(HIDES_ROWS[name], [(x, ~HIDDEN) for x in samples(8, 16)])
    assert error(g(X, ~HIDDEN), HIDES_ROWS[name](X, ~HIDDEN)) < 0.02


def test_the_npu_gives_zeros_for_torch_s_hidden_rows(npu):
    g = quantize(lambda x: attend_within(x, ~HIDDEN, torch_softmax), samples(8, 16))
    run_on_npu(npu, g, X, limit=NPU_ERROR[16])


def test_a_hidden_row_whose_nan_reaches_the_result_is_an_error():
    with pytest.raises(ValueError, match="sample 0 gives NaN or inf at softmax_0"):
        quantize(lambda x: attend_within(x, ~HIDDEN, plain_softmax), samples(8, 16))


@pytest.mark.parametrize("scheme", ["w8a16", "w4"])
def test_rotary_angles_hold_at_positions_that_the_samples_never_had(scheme):
    def f(x, positions):
        angles = jnp.einsum("t,f->tf", positions.astype(jnp.float32), np.geomspace(1, 1e-3, 16, dtype=np.float32))
        return (x @ np.eye(16, dtype=np.float32)) * jnp.cos(angles) + x * jnp.sin(angles)

    g = quantize(f, None if scheme == "w4" else [(x, np.arange(8) % 2) for x in samples(8, 16)], scheme)
    late = np.arange(8) + 500
    assert error(g(X, late), f(X, late)) < 0.01
    assert [each for name, each in g.layers.items() if "dense" in name] == ["float", scheme]


def test_a_spectrum_keeps_its_quiet_bands():
    phases = np.outer(np.arange(32), np.arange(16)) * np.pi / 16
    cos, sin = np.float32([np.cos(phases), np.sin(phases)])

    def f(frames):
        power = (frames @ cos) ** 2 + (frames @ sin) ** 2
        return jnp.log(power @ np.kron(np.eye(8), [[1], [0.5]]).astype(np.float32) + 1e-9) @ weights(1, 8, 8)

    *data, x = [cos[:, 3] + 1e-3 * noise for noise in samples(8, 32)]
    g = quantize(f, data)
    assert error(g(x), f(x)) < 0.01
    assert [scheme for name, scheme in g.layers.items() if "dense" in name] == ["float"] * 3 + ["w8a16"]


def test_scores_beside_pixels_get_more_bits_and_an_error_of_their_own():
    def f(x):
        return {"found": jax.nn.sigmoid(x @ weights(1, 16, 10)) * np.float32([640] * 4 + [1] * 6)}

    g = quantize(f, samples(8, 16), "w8a8")
    assert list(g.errors) == ["output['found'][..., 0:4]", "output['found'][..., 4:10]"]
    assert error(g(X)["found"][:, 4:], f(X)["found"][:, 4:]) < 0.02
    assert 0 < g.error < 0.02
