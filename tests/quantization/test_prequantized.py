"""Programs that hold integers and scales of their own keep them on the NPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_qnn
from support.on_npu import call, normal, on_cpu
from support.quantized import assert_only_integers, conv, error, run_on_npu

SIZE = 256
SCALES = np.abs(normal(1, SIZE)) * 2e-4 + 2e-4


def levels(*shape, top=127, dtype=jnp.int8):
    return jnp.asarray(np.random.default_rng(0).integers(-top - 1, top + 1, shape), dtype)


W8, W4 = levels(SIZE, SIZE), levels(SIZE, SIZE, top=7, dtype=jnp.int4)
BLOCK_SCALES = np.abs(normal(2, 4, 1, SIZE)) * 0.01 + 0.005


def to_int8(x, scale):
    return jnp.clip(jnp.round(x / scale), -128, 127).astype(jnp.int8)


def int_dot(a, b):
    return lax.dot(a, b, preferred_element_type=jnp.int32)


def scaled_by_row(x):
    scale = jnp.maximum(jnp.abs(x).max(-1, keepdims=True), 1e-8) / 127
    return int_dot(to_int8(x, scale), W8) * (scale * SCALES)


def unsigned_blocks():
    """Levels from 0 to 15, eight to a word, as GPTQ stores them."""
    words = jnp.asarray(np.random.default_rng(0).integers(-(2**31), 2**31, (SIZE // 8, 1, SIZE), np.int32))
    return ((words >> np.arange(0, 32, 4, dtype=np.int32)[:, None]) & 15).reshape(4, -1, SIZE).astype(jnp.float32)


def in_blocks(dequantize):
    return lambda x: x @ dequantize(unsigned_blocks()).reshape(SIZE, SIZE)


def as_keras_does(x):
    scale = 127 / (jnp.abs(x).max(-1, keepdims=True) + 1e-7)
    levels = jnp.clip(jnp.round(x * scale), -127, 127).astype(jnp.int8)
    return int_dot(levels, W8).astype(jnp.float32) / (scale * (1 / SCALES))


ZERO_POINTS = np.rint(8 + 2 * normal(3, 4, 1, SIZE))

WEIGHTS_ONLY = {
    "zero points": (in_blocks(lambda levels: (levels - ZERO_POINTS) * BLOCK_SCALES), 0.55),
    "signed scales": (in_blocks(lambda levels: (levels - 8) * (BLOCK_SCALES * np.sign(8.5 - ZERO_POINTS))), 0.55),
    "a minimum for each block": (in_blocks(lambda levels: levels * BLOCK_SCALES - 7.3 * BLOCK_SCALES[::-1]), 0.55),
    "uint8 with zero points": (
        lambda x: x @ ((W8.astype(jnp.uint8).astype(jnp.float32) - 9 * ZERO_POINTS[0]) * SCALES),
        1,
    ),
    "times a scale": (lambda x: x @ (W8 * SCALES), 1),
    "scaled afterwards": (lambda x: x @ W8.astype(jnp.float32) * SCALES + 1, 1),
    "from NumPy": (lambda x: x @ (jnp.asarray(np.asarray(W8), jnp.float32) * SCALES), 1),
    "transposed": (lambda x: x @ (W8 * SCALES[:, None]).T, 1),
    "on the left": (lambda x: ((W8 * SCALES[:, None]) @ x.T).T, 1),
    "reshaped": (lambda x: jnp.einsum("bd,dhk->bhk", x, (W8 * SCALES).reshape(SIZE, 4, -1)), 1),
    "int4": (lambda x: x @ (W4.astype(jnp.float32) * SCALES * 16), 0.5),
    "int4 in blocks": (
        lambda x: x @ (W4.astype(jnp.float32).reshape(4, -1, SIZE) * BLOCK_SCALES).reshape(SIZE, -1),
        0.5,
    ),
}


@pytest.mark.parametrize("name", WEIGHTS_ONLY)
def test_integer_weights_stay_integers(npu, name):
    f, bytes_each = WEIGHTS_ONLY[name]
    assert run_on_npu(npu, f, normal(0, 2, SIZE), limit=2e-3).read < 1.4 * bytes_each * SIZE**2


def test_weights_that_are_arguments_do_too(npu):
    seen = run_on_npu(npu, lambda p, x: x @ (p["w"] * p["s"]), {"w": W8, "s": SCALES}, normal(0, 2, SIZE), limit=2e-3)
    assert seen.read < 1.4 * SIZE**2


def two_layers(x):
    sums = int_dot(to_int8(x, 0.03).reshape(-1, SIZE), W8) + levels(SIZE, top=999, dtype=jnp.int32)
    return int_dot(to_int8(jax.nn.relu(sums * (0.03 * SCALES)), 0.02), W8.T).astype(jnp.float32) * 0.02 * SCALES


def integer_convolution(x):
    return conv(to_int8(x, 0.03), levels(3, 3, 8, 16), preferred_element_type=jnp.int32) * (0.03 * SCALES[:16])


def with_zero_point(x):
    stored = jnp.clip(jnp.round(x / 0.03) + 100, 0, 255).astype(jnp.uint8)
    return (stored.astype(jnp.float32) - 100) * 0.03 @ (W8 * SCALES)


@pytest.mark.parametrize(
    ("f", "shape", "limit"),
    [(two_layers, (2, 2, SIZE), 0.02), (integer_convolution, (1, 6, 6, 8), 2e-3), (with_zero_point, (2, SIZE), 4e-3)],
)
def test_products_of_integers_are_integer_kernels(npu, f, shape, limit):
    assert_only_integers(run_on_npu(npu, f, normal(0, *shape), limit=limit))


def test_an_input_may_be_int8_already(npu):
    assert_only_integers(run_on_npu(npu, lambda x: int_dot(x, W8) * (0.03 * SCALES), levels(2, SIZE), limit=4e-3))


@pytest.mark.parametrize("layer", [scaled_by_row, as_keras_does])
def test_activations_that_are_scaled_on_each_call_stay_in_the_graph(npu, layer):
    seen = run_on_npu(npu, lambda x: layer(jnp.tanh(layer(x))), normal(0, 2, SIZE), limit=0.02)
    assert seen.read < 1.4 * 2 * SIZE**2


def test_weights_that_cannot_stay_integers_are_reported():
    kernel = levels(3, 3, 8, 16)
    report = jax_qnn.explain(lambda x: conv(x, kernel * SCALES[:16]), normal(0, 1, 6, 6, 8), placement="all")
    assert "are stored as float16" in report.memory_findings[0].what


def test_integer_results_stay_exact(npu):
    got, seen, _ = call(npu, jax_qnn.jit(lambda x: int_dot(x, W8), placement="all"), levels(2, SIZE))
    assert seen.launches == 0
    np.testing.assert_array_equal(got, on_cpu(int_dot, levels(2, SIZE), W8))


def test_integers_that_wrap_are_not_taken_for_a_rounding(npu):
    def f(x):
        return jnp.round(jnp.clip(x * 100, -300, 300)).astype(jnp.int32).astype(jnp.int8).astype(jnp.float32) / 100

    x = np.arange(-200, 200, 7, dtype=np.float32) / 100
    np.testing.assert_allclose(call(npu, jax_qnn.jit(f, placement="all"), x)[0], on_cpu(f, x), atol=2e-3)


@pytest.mark.ecosystem
@pytest.mark.parametrize(
    ("rule", "bytes_each"),
    [
        ({"weight_qtype": "int8"}, 1),
        ({"weight_qtype": "int4", "tile_size": 32}, 0.5),
        ({"weight_qtype": "int8", "act_qtype": "int8"}, 1),
    ],
)
def test_qwix_models_stay_quantized(npu, rule, bytes_each):
    import flax.linen as nn
    import qwix

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(SIZE)(nn.relu(nn.Dense(SIZE)(x)))

    x, key = normal(0, 4, SIZE), jax.random.key(0)
    model = qwix.quantize_model(Model(), qwix.PtqProvider([qwix.QuantizationRule(**rule)]))
    params = qwix.quantize_params(Model().init(key, x)["params"], jax.eval_shape(model.init, key, x)["params"])
    seen = run_on_npu(npu, model.apply, {"params": params}, x, limit=0.02, verify="first")
    assert seen.read < 1.4 * bytes_each * 2 * SIZE**2
    assert error(model.apply({"params": params}, x), Model().apply(Model().init(key, x), x)) > 1e-3
