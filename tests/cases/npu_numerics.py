"""The NPU's floats have 16 bits and no NaN or infinity. None of that may show as a wrong answer."""

import jax
import jax.numpy as jnp
import numpy as np

from cases.kit import bits, choices, identity, normal, weights


def case_nan_and_infinity_in_the_input():
    """NaN and infinite inputs spoil their own rows and no others."""
    x = normal(0, 64, 256)
    x[3, 17], x[20, 0], x[63, 255] = np.nan, np.inf, -np.inf
    return jax.jit(jnp.matmul)(x, weights(1, 256, 256))


def case_product_beyond_float16():
    """Operands fit in float16, and their product is about a million."""
    return jax.jit(jnp.matmul)(500 * normal(0, 64, 256), 100 * normal(1, 256, 256))


def case_exp_of_very_negative_values():
    """exp is zero below -88."""
    x = choices(0, [0, -1, -20, -89, -100, -500, -30000], 64, 256)
    return jax.jit(lambda x, eye, w: jnp.exp(x @ eye) @ w)(x, identity(), weights(1, 256, 256))


def case_exp_of_large_values():
    """exp is finite at 20 and infinite from 89 on."""
    f = jax.jit(lambda x, eye: jnp.exp(x @ eye))
    return [f(choices(0, [0, 1, top], 64, 256), identity()) for top in (20, 1000)]


def case_log_of_zero_and_of_negatives():
    """log gives -inf at zero and NaN below it."""
    f = jax.jit(lambda x, eye: jnp.log(x @ eye))
    return [f(choices(0, [0.5, 3, bad], 64, 256), identity()) for bad in (0, -1)]


def case_sine_of_large_angles():
    """sin stays accurate at angles that float16 holds exactly."""
    f = jax.jit(lambda x, eye, w: jnp.sin(x @ eye) @ w)
    return [f(choices(0, [1, top, -top], 64, 256), identity(), weights(1, 256, 256)) for top in (511, 2048, 30000)]


def case_division_by_zero_and_by_tiny_values():
    """x / 0 is infinite, 0 / 0 is NaN, and 1e-3 / 1e-8 is 1e5."""
    f = jax.jit(lambda x, eye, divisor: (x @ eye) / divisor)
    x = choices(0, [1e-3, -2e-3, 0], 64, 256)
    return [f(x, identity(), choices(1, [1, divisor], 64, 256)) for divisor in (0, 1e-8)]


def case_tiny_gradients_survive():
    """Activations and errors near 1e-4 give a gradient near 1e-9, not zero."""

    def loss(w, x, target):
        return jnp.square(x @ w - target).sum() / 128

    return jax.jit(jax.grad(loss))(weights(0, 256, 256), 1e-4 * normal(1, 64, 256), 1e-4 * normal(2, 64, 256))


def case_layer_norm_with_an_outlier():
    """One activation of 3000 has a square that float16 cannot hold (pytorch/executorch#18989)."""

    def f(x, eye, w):
        h = x @ eye
        centred = h - h.mean(-1, keepdims=True)
        return (centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)) @ w

    x = normal(0, 64, 256)
    x[9, 40] = 3000
    return jax.jit(f)(x, identity(), weights(1, 256, 256))


def case_data_that_is_only_moved_keeps_its_bits():
    """A reshaped or transposed input is returned unrounded, though it also feeds a matmul."""

    def f(x, w):
        flat = x.reshape(64, 256)
        return flat @ w, flat, flat.T

    product, flat, transposed = jax.jit(f)(normal(0, 4, 16, 256), weights(1, 256, 256))
    return product, bits(flat), bits(transposed)


def case_silu_of_large_gates():
    """Gates reach past where exp overflows, in SiLU and in its formula (ggml-org/llama.cpp#16854)."""

    def f(gate, up, eye, w):
        g = gate @ eye
        return (jax.nn.silu(g) * up) @ w, (g / (1 + jnp.exp(-g)) * up) @ w

    gate = choices(0, [10, 12, 88, 89, 150], 64, 256) * choices(1, [-1, 1], 64, 256)
    return jax.jit(f)(gate, normal(2, 64, 256), identity(), weights(3, 256, 256))


def case_attention_masked_with_huge_constants():
    """A fully masked row is NaN under -inf and uniform under a finite constant."""

    def attend(fill):
        return jax.jit(lambda q, k, v, keep: jax.nn.softmax(jnp.where(keep, q @ k.T / 11, fill)) @ v)

    keep = np.tri(192, k=-1, dtype=bool)
    q, k, v = normal(0, 3, 192, 128)
    return [attend(fill)(q, k, v, keep) for fill in (-np.inf, -1e9, np.finfo(np.float32).min)]


def case_normalised_queries_and_keys_with_an_outlier():
    """Per-head RMS norm of a channel at 800, then attention (pytorch/executorch#20168)."""

    def f(x, eye):
        h = (x @ eye).reshape(64, 2, 128)
        h = h * jax.lax.rsqrt(jnp.mean(h * h, -1, keepdims=True) + 1e-6)
        return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.einsum("qhd,khd->hqk", h, h) / 32), h)

    x = normal(0, 64, 256)
    x[::5, 7] = 800
    return jax.jit(f)(x, identity())
