"""An export is planned as a call is: it gets the same graph, the same repairs, the cache and the retry."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import assert_close, call, normal, on_cpu, weights
from support.quantized import conv

X, W = normal(0, 64, 256), weights(1, 256, 256)


def attention(x, mask):
    q, k, v = ((x @ weights(seed, 64, 64)).reshape(1, -1, 2, 32) for seed in (1, 2, 3))
    return jax.nn.dot_product_attention(q, k, v, mask=mask[None, None, None])


def sequence(x):
    return lax.conv_general_dilated(x, weights(1, 3, 12, 24), (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))


WHOLE_PROGRAMS = {
    "many rows": (lambda x: jax.nn.relu(x @ W), normal(0, 4, 128, 256)),
    "rank 5": (lambda x: x @ W, normal(0, 2, 2, 2, 8, 256)),
    "channels first": (lambda x: lax.conv(x, weights(1, 32, 3, 3, 3), (2, 2), "SAME"), normal(0, 1, 3, 32, 32)),
    "a sequence": (sequence, normal(0, 2, 50, 12)),
    "a flattened image": (lambda x: conv(x, weights(1, 3, 3, 8, 16)).reshape(2, -1), normal(0, 2, 16, 16, 8)),
    "a mask": (attention, normal(0, 1, 48, 64), np.arange(48) < 40),
    "chosen rows": (lambda x, rows: jnp.where(rows[:, None], x @ W, 0), X, np.arange(64) % 3 > 0),
}


@pytest.mark.parametrize("scheme", ["float", "w8a16"])
@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_explain_and_export_agree_on_the_cycles(tmp_path, name, scheme):
    f, *args = WHOLE_PROGRAMS[name]
    f = f if scheme == "float" else jax_qnn.quantize(f, [tuple(args)], scheme, progress=False)
    options = {"placement": "all", "verify": "off", "frozen_argnums": ()}
    report = jax_qnn.explain(f, *args, **options)
    (function,) = jax_qnn.export(f, *args, path=tmp_path / "model.bin", **options)["functions"]
    assert (report.host_ops, report.cycles) == ([], function["estimated_cycles"])


def rms_norm(h):
    return h * lax.rsqrt(jnp.square(h).mean(-1, keepdims=True) + 1e-6)


def large_stream(x):
    h = x @ (4e4 * W) + x @ (4e4 * W.T)
    return rms_norm(h + jax.nn.relu(rms_norm(h) @ weights(2, 256, 256)) @ (4e4 * W))


def tiny_gradient(x, target):
    return jax.grad(lambda w: jnp.square(x @ w - target).sum() / 128)(jnp.asarray(W))


@pytest.mark.parametrize(
    ("f", "args", "version"),
    [
        (large_stream, (X,), 1),
        (tiny_gradient, (1e-4 * X, 1e-4 * X[::-1]), 2),
        (lambda x: x @ W, (1e-7 * X,), 2),
        (lambda x: jax.nn.relu(x @ (200 * W)) @ (200 * W), (10 * X,), 2),
    ],
    ids=["large inside", "a tiny gradient", "a tiny input", "a large result"],
)
def test_a_model_that_a_call_rescales_exports(npu, run_exported, tmp_path, f, args, version):
    """Only factors that the client must apply raise the manifest's version."""
    options = {"tune": "off", "frozen_argnums": ()}
    called, _, warned = call(npu, jax_qnn.jit(f, **options), *args)
    assert len(warned) == 1 and "rescaled" in warned[0]
    with pytest.warns(jax_qnn.QnnWarning, match="rescaled"):
        manifest = jax_qnn.export(f, *args, path=tmp_path / "model.bin", **options)
    assert manifest["version"] == version
    (exported,) = run_exported(tmp_path / "model.bin", manifest["functions"][0], *args)
    assert_close(exported, called)
    assert_close(exported, on_cpu(f, *args))


def test_a_second_export_compiles_nothing(npu, tmp_path):
    def export(name):
        with npu.watch() as seen:
            jax_qnn.export(lambda x: jnp.tanh(x @ W[:, :200]), X, path=tmp_path / name, verify="off")
        return seen.compiles

    assert (export("first.bin") > 0, export("second.bin")) == (True, 0)
    assert (tmp_path / "first.bin").read_bytes() == (tmp_path / "second.bin").read_bytes()


def test_a_tuned_graph_that_is_refused_gives_way_to_the_first_guess(npu, check_export):
    def f(x):
        return x @ weights(2, 256, 512)

    assert call(npu, jax_qnn.jit(f, verify="off"), X)[1].ops["Conv2d"]  # and the cache holds that answer
    with npu.fault("refuse Conv2d"):
        check_export(f, (X,), tune="quick")
