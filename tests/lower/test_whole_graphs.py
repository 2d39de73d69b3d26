"""Ops that sit between two products leave them in one graph, and those that end a model can be exported."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import check_on_npu, check_strict, normal, qnn_ops, weights

X = normal(0, 32, 64)
SEGMENTS = np.random.default_rng(0).integers(-1, 13, 32)
KEEP = np.tri(32, 64, 8, dtype=bool)


def between_products(op):
    def f(x, *rest):
        y = op(x @ weights(1, 64, 64), *rest)
        return y @ weights(2, y.shape[-1], 16)

    return f


def filtered(y):
    return jnp.fft.irfft2(jnp.fft.rfft2(y) * (normal(3, 32, 33) + 1j * normal(4, 32, 33)), y.shape)


def with_sink(y):
    return jax.nn.softmax(jnp.concatenate([jnp.where(KEEP, y, -1e9), jnp.ones((32, 1))], 1))[:, :-1]


def pooled(op, initial, window, strides, padding):
    return lambda y: lax.reduce_window(y.reshape(1, 4, 8, 8, 8), initial, op, window, strides, padding)


SMOOTH = {
    "cumsum": lambda y: y.cumsum(0),
    "reverse_cumsum": lambda y: lax.cumsum(y, 1, reverse=True),
    "segment_sum": lambda y: jax.ops.segment_sum(y, SEGMENTS, 12),
    "scatter_add": lambda y: y.at[:, np.arange(64) % 5].add(y),
    "spectrum": lambda y: jnp.abs(jnp.fft.rfft(y)),
    "fourier_mixing": lambda y: jnp.fft.fft2(y).real,
    "fourier_filter": filtered,
    "hypot": lambda y: jnp.hypot(300 * y, 200 * y[::-1]) / 300,
    "arctan": lambda y: jnp.arctan(3 * y),
    "arctan2": lambda y: jnp.arctan2(jnp.abs(y) + 0.1, y[::-1]),
    "masked_exp": lambda y: jnp.exp(jnp.where(KEEP, y, -jnp.inf)),
    "masked_max": lambda y: jnp.where(KEEP.T[:32, :, None], y, -jnp.inf)[:8].max(1),
    "sink": with_sink,
    "top_20": lambda y: lax.top_k(y, 20)[0],
    "max_pool_3d": pooled(lax.max, -np.inf, (1, 3, 3, 3, 1), (1, 2, 2, 2, 1), "SAME"),
    "sum_pool_3d": pooled(lax.add, 0.0, (1, 3, 2, 2, 1), (1, 1, 2, 2, 1), "SAME"),
    "map": lambda y: lax.map(jax.nn.standardize, y.reshape(2, 16, 64)),
}


@pytest.mark.parametrize("op", SMOOTH.values(), ids=SMOOTH)
def test_an_op_between_products_stays_in_their_graph(npu, op):
    check_on_npu(npu, between_products(op), X, placement="all")


def test_segments_may_change_between_calls(npu):
    f = between_products(lambda y, segments: jax.ops.segment_sum(y, segments, 12))
    check_on_npu(npu, f, X, SEGMENTS, placement="all")


@pytest.mark.parametrize("rounding", [jnp.round, lax.round])
def test_rounding_takes_ties_as_jax_does(npu, rounding):
    x = np.float32([*np.arange(-12, 12) / 4, 0.4997, 511.5, -1022.5, 1023]).astype(np.float16).astype(np.float32)
    check_strict(npu, rounding, x, tolerance=1e-6)


def test_a_maximum_of_nothing_but_the_fill_is_the_fill():
    f = jax_qnn.jit(lambda x, keep: jnp.where(keep, x @ weights(1, 64, 64), -1e9).max(0), placement="all", tune="off")
    with pytest.warns(jax_qnn.QnnWarning):
        got = np.asarray(f(X, np.tri(32, 64, dtype=bool)))
        jax_qnn.sync()
    assert (got[32:] == np.float32(-1e9)).all() and (got[:32] > -10).all()


@pytest.mark.parametrize("mode", ["nearest", "constant"])
def test_bilinear_sampling_stays_in_the_graph(npu, mode):
    def warp(y):
        places = np.mgrid[:4, :8].astype(np.float32) + y[:, :2].T.reshape(2, 4, 8)

        def sample(plane):
            return jax.scipy.ndimage.map_coordinates(plane, list(places), order=1, mode=mode)

        return jax.vmap(sample, 2, 2)(y.reshape(4, 8, 64))

    check_on_npu(npu, between_products(warp), X, placement="all", tolerance=1e-2)


def test_a_small_cell_is_unrolled_beyond_64_steps(npu):
    def f(x):
        return lax.scan(lambda h, x: (jnp.tanh(h @ weights(1, 64, 64) / 2 + x), None), x[0], x)[0]

    check_on_npu(npu, f, normal(0, 80, 2, 64), placement="all")


def test_a_flattened_image_meets_its_weights_as_it_is_stored(npu, tmp_path):
    def f(x):
        return lax.conv(x, normal(1, 16, 8, 1, 1), (1, 1), "SAME").reshape(2, -1) @ weights(2, 16 * 6 * 5, 10)

    check_strict(npu, f, normal(0, 2, 8, 6, 5), dump=tmp_path)
    assert qnn_ops(tmp_path).count("Transpose") == 1  # of the input


def test_a_code_is_looked_up_among_thousands(npu):
    codes = normal(3, 5000, 64)
    check_on_npu(
        npu, lambda x: jnp.asarray(codes)[(x @ codes.T).argmax(-1)] @ weights(2, 64, 16), codes[4990:], placement="all"
    )


def safe_softmax(x):
    """As torch's attention has it."""
    return jnp.where(~(~(x == -jnp.inf)).any(-1, keepdims=True), 0, jax.nn.softmax(x))


def test_a_softmax_that_zeroes_hidden_rows_is_a_softmax(npu):
    def attend(x, bias=0):
        q, k, v = jnp.split(x @ weights(1, 64, 2304), 3, -1)
        return safe_softmax(q @ k.T / 28 + bias) @ v

    assert "attention" in [layer.op for layer in jax_qnn.explain(attend, X, placement="strict", tune="off").layers]
    check_on_npu(npu, attend, X, np.where(np.tri(32, k=-2), 0, -np.inf).astype(np.float32))


def test_a_group_norm_with_channels_first_is_one_op(npu):
    def f(x):
        y = lax.conv(x, normal(1, 16, 8, 1, 1), (1, 1), "SAME")
        return lax.conv(
            jax.nn.standardize(y.reshape(2, 4, -1)).reshape(y.shape), normal(2, 8, 16, 1, 1), (1, 1), "SAME"
        )

    check_strict(npu, f, normal(0, 2, 8, 6, 10))


@pytest.mark.parametrize("shape", [(1, 16, 24, 3), (1, 60, 50, 3), (2, 16, 24, 3)])
def test_a_frame_is_resized_without_a_transpose(npu, shape, tmp_path):
    check_strict(npu, lambda x: jax.image.resize(x, shape, "bilinear"), normal(0, shape[0], 48, 40, 3), dump=tmp_path)
    assert shape[0] > 1 or "Transpose" not in qnn_ops(tmp_path)


ENDINGS = {
    "argmax": lambda y: y.argmax(-1),
    "argmin_in_bytes": lambda y: y.reshape(32, 8, 8).argmin(1).astype(jnp.uint8),
    "long_argmax": lambda y: (y @ weights(2, 64, 3000)).argmax(-1),
    "top_k": lambda y: lax.top_k(y, 3),
    "long_top_k": lambda y: lax.top_k(y[:2] @ weights(2, 64, 3000), 10),
    "bytes": lambda y: (100 * y + 128).astype(jnp.uint8),
    "integers": lambda y: (5 * y).astype(jnp.int32),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_an_export_may_end_in_integers(ending, tmp_path):
    """The export is verified against the host before it is written."""
    manifest = jax_qnn.export(lambda x: ending(x @ weights(1, 64, 64)), X, path=tmp_path / "model.bin", tune="off")
    assert manifest["functions"][0]["estimated_cycles"] > 0


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16"])
@pytest.mark.parametrize("activation", [jax.nn.elu, lambda y: jnp.where(y >= 0, y, np.abs(normal(3, 64)) / 4 * y)])
def test_leaky_activations_have_integer_kernels(npu, scheme, activation):
    model = jax_qnn.quantize(between_products(activation), [X], scheme, progress=False)
    check_on_npu(npu, model, X, placement="all", tolerance=3e-2 if scheme == "w8a8" else 5e-3)
    assert jax_qnn.explain(model, X, soc="QCM6490", placement="all", tune="off").graphs == 1


def masked_attention(x, mask, hide):
    q, k, v = (y.reshape(32, 2, 16) for y in jnp.split(x @ weights(1, 64, 96), 3, -1))
    return jnp.einsum("hts,shd->thd", jax.nn.softmax(hide(jnp.einsum("thd,shd->hts", q, k) / 4, mask)), v)


@pytest.mark.parametrize("visible", [20, 0])
def test_a_mask_that_the_graph_computes_hides_its_logits(npu, visible):
    def f(x, mask):
        return masked_attention(x, mask, lambda scores, mask: jnp.where(mask == 0, -1e9, scores))

    check_on_npu(npu, f, X, np.float32(np.arange(32) < visible)[None], placement="all")


def test_a_float_mask_is_an_input_of_its_export(tmp_path):
    def f(x, mask):
        return masked_attention(x, mask, lambda scores, mask: scores + (1 - mask) * jnp.finfo(np.float32).min)

    manifest = jax_qnn.export(f, X, np.float32(np.arange(32) < 20)[None], path=tmp_path / "model.bin", tune="off")
    assert [port["name"] for port in manifest["functions"][0]["inputs"]] == ["x", "mask"]
