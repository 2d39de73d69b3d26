"""The legalized IR computes what the original does, on the host, under each answer to the tuner's questions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

import jax_qnn
from support.passes import normal, run_passes

NHWC = ("NHWC", "HWIO", "NHWC")
IMAGE, TOKENS = normal(2, 12, 10, 6), normal(1, 16, 32)


def conv(x, window, stride=1, padding="SAME", groups=1, channels=12, **keywords):
    kernel = normal(*window, x.shape[-1] // groups, channels) / 4
    return lax.conv_general_dilated(
        x, kernel, (stride,) * 2, padding, dimension_numbers=NHWC, feature_group_count=groups, **keywords
    )


def pool(x, op, size, stride, padding):
    return lax.reduce_window(
        x, 0.0 if op is lax.add else -np.inf, op, (1, size, size, 1), (1, stride, stride, 1), padding
    )


def attention(x, key_heads=4, **keywords):
    q = (x @ (normal(32, 32) / 6)).reshape(1, -1, 4, 8)
    k, v = ((x @ (normal(32, 8 * key_heads, seed=seed) / 6)).reshape(1, -1, key_heads, 8) for seed in (1, 2))
    return nn.dot_product_attention(q, k, v, **keywords).reshape(x.shape) @ normal(32, 8)


def decode(x, keys, values, position):
    q, k, v = ((x @ (normal(32, 32, seed=seed) / 6)).reshape(1, 1, 4, 8) for seed in range(3))
    keys, values = (lax.dynamic_update_slice_in_dim(old, new, position, 1) for old, new in ((keys, k), (values, v)))
    mask = (jnp.arange(keys.shape[1]) <= position)[None, None, None]
    return nn.dot_product_attention(q, keys, values, mask=mask), keys, values


def router(x):
    gates, experts = lax.top_k(x[0] @ normal(32, 4), 2)
    return (nn.one_hot(experts, 4) * gates[..., None]).sum(1) @ normal(4, 8)


def group_norm(x):
    return nn.standardize(conv(x, (1, 1)).reshape(2, -1, 3, 4), (1, 3)).reshape(2, 12, 10, 12)


PROGRAMS = {
    "a strided convolution of colours": (lambda x: conv(x[..., :3], (7, 7), 2), IMAGE),
    "a large window on few channels": (lambda x: conv(x[..., :2], (9, 9)), IMAGE),
    "a long stride": (lambda x: conv(x, (3, 3), 4), IMAGE),
    "a kernel of the image's size": (lambda x: conv(x, (12, 10)), IMAGE),
    "dilation": (lambda x: conv(x, (3, 3), rhs_dilation=(2, 3)), IMAGE),
    "groups": (lambda x: conv(x, (3, 3), groups=3), IMAGE),
    "a long depthwise window": (lambda x: conv(x, (9, 9), 2, groups=6, channels=6), IMAGE),
    "negative padding": (lambda x: conv(x, (3, 3), padding=((-1, 2), (3, -2))), IMAGE),
    "a transposed convolution": (lambda x: lax.conv_transpose(x, normal(3, 3, 6, 4), (2, 2), "VALID"), IMAGE),
    "a pad before a convolution": (lambda x: conv(jnp.pad(x, ((0, 0), (2, 1), (0, 1), (0, 0))), (3, 3)), IMAGE),
    "a sequence": (lambda x: lax.conv(x.swapaxes(1, 2), normal(8, 32, 7), (1,), "SAME"), TOKENS),
    "a volume": (lambda x: lax.conv(x[None], normal(4, 2, 3, 3, 3), (1, 1, 1), "SAME"), IMAGE),
    "padded averages": (lambda x: pool(x, lax.add, 3, 2, "SAME"), IMAGE),
    "long maxima": (lambda x: pool(x, lax.max, 5, 2, "SAME"), IMAGE),
    "padded maxima": (lambda x: pool(x, lax.max, 3, 3, "SAME"), IMAGE),
    "resizes": (lambda x: [jax.image.resize(x, (2, 24, 15, 6), how) for how in ("linear", "cubic", "nearest")], IMAGE),
    "a group norm": (group_norm, IMAGE),
    "activations": (lambda x: [f(x) for f in (nn.silu, nn.elu, nn.gelu, jnp.sign, jnp.exp2)], IMAGE),
    "slopes": (jax.grad(lambda x: (jnp.tanh(x) + nn.sigmoid(x)).sum()), IMAGE),
    "a running sum": (lambda x: jnp.cumsum(x, 1), IMAGE),
    "causal attention": (lambda x: attention(x, is_causal=True), TOKENS),
    "grouped attention with a bias": (lambda x: attention(x, 2, bias=normal(1, 4, 16, 16)), TOKENS),
    "a decode step": (decode, TOKENS[:, 0], normal(1, 64, 4, 8), normal(1, 64, 4, 8, seed=1), np.int32(20)),
    "a router": (router, TOKENS),
}


@pytest.mark.parametrize("answer", range(3))
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_keeps_its_results(name, answer):
    run_passes(*PROGRAMS[name], passes=["all", f"legalize={answer}"]).assert_close()


@pytest.mark.parametrize("answer", range(3))
@pytest.mark.parametrize("scheme", ["w8", "w4"])
@pytest.mark.parametrize("name", ["a strided convolution of colours", "groups", "causal attention"])
def test_encodings_survive(name, scheme, answer):
    f, x = PROGRAMS[name]
    outcome = run_passes(jax_qnn.quantize(f, [x], scheme), x, passes=["all", f"legalize={answer}"])
    outcome.assert_close()
    assert outcome.ops["dequantize"]


@pytest.mark.parametrize("f", [nn.softplus, nn.mish, lax.erf, lax.erfc])
def test_an_approximation_is_within_a_step_of_float16(f):
    outcome = run_passes(f, np.linspace(-12, 12, 4001, dtype=np.float32), passes=["all", "legalize=0"])
    np.testing.assert_allclose(outcome.after[0], outcome.before[0], rtol=0, atol=np.finfo(np.float16).eps)


def test_the_answers_lead_to_different_programs():
    programs = [run_passes(*PROGRAMS["causal attention"], passes=["all", f"legalize={n}"]) for n in range(2)]
    assert "attention" not in programs[0].ops
    assert programs[0].ops != programs[1].ops
