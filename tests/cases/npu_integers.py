"""Integers, indices and quantized weights next to NPU work stay exact."""

import jax
import jax.numpy as jnp
import numpy as np

from cases.kit import identity, integers, normal, weights


def through_matmul(then, small):
    """Pass small integers through an exact matmul, and apply `then` to them in the same jit."""
    return jax.jit(lambda x, eye: then((x @ eye).astype(jnp.int32)))(small.astype(np.float32), identity())


def case_int32_wraps_around():
    """Sums and products wrap instead of saturating."""
    return through_matmul(lambda n: (n + 2_147_483_000, n * 1_103_515_245), integers(0, -2000, 2000, 64, 256))


def case_int32_sums_above_two_to_the_24():
    """Totals and running totals keep their lowest bits."""

    def totals(n):
        n = n * 1001 + 1
        return n.sum(1), n.cumsum(1)

    return through_matmul(totals, integers(0, 1000, 2000, 64, 256))


def case_int32_clip():
    """Clipping does not pass through floats (microsoft/onnxruntime#20525)."""
    return through_matmul(lambda n: jnp.clip(n * 65537, -5, 2**26 + 1), integers(0, -500, 2000, 64, 256))


def case_uint8_input_cast_to_float():
    """Bytes become their values, not 0 and 1."""
    f = jax.jit(lambda pixels, w: (pixels.astype(jnp.float32) / 255) @ w)
    return f(integers(0, 0, 256, 64, 256, dtype=np.uint8), weights(1, 256, 256))


def case_argmax_of_scores_that_tie_in_float16():
    """Float32 scores that differ in the fifth digit choose the rows of a matmul."""

    def f(scores, table, w):
        best = scores.argmax(1)
        return best, table[best] @ w

    return jax.jit(f)(1 + 3e-5 * normal(0, 64, 40), normal(1, 40, 256), weights(2, 256, 256))


def case_gather_with_indices_out_of_range():
    """Negative indices count from the end, and those beyond it are clamped."""
    ids = integers(0, 0, 64, 64)
    ids[:5] = -1, -64, 64, 5000, -5000
    return jax.jit(lambda x, w, ids: (x @ w)[ids] @ w)(normal(1, 64, 256), weights(2, 256, 256), ids)


def case_one_negative_index_for_three_sizes():
    """The same -1 means a different place on each axis (onnxruntime/onnxruntime-qnn#66)."""

    def f(x, w):
        h, last = (x @ w).reshape(16, 8, 128), jnp.array([-1])
        return [jnp.take(h, last, axis) for axis in range(3)]

    return jax.jit(f)(normal(0, 64, 256), weights(1, 256, 256))


def case_int4_weights_with_channel_scales():
    """Every channel is accurate, with scales from 1e-3 to 1 (pytorch/executorch#2590)."""
    scale = np.geomspace(1e-3, 1, 256, dtype=np.float32)
    f = jax.jit(lambda x, q, scale: x @ (q.astype(jnp.float32) * scale))
    return f(normal(0, 64, 256), integers(1, -8, 8, 256, 256, dtype=jnp.int4), scale) / scale


def case_uint8_weights_transposed_after_scaling():
    """Float16 activations meet byte weights, as an argument and as a constant (qualcomm/aimet#4090)."""

    def f(x, q):
        return x @ ((q.astype(jnp.float16) - 128) * scale[:, None]).T

    scale = np.linspace(1e-3, 2e-3, 320, dtype=np.float16)
    x, q = normal(0, 64, 256).astype(np.float16), integers(1, 0, 256, 320, 256, dtype=np.uint8)
    return jax.jit(f)(x, q), jax.jit(lambda x: f(x, jnp.asarray(q)))(x)
