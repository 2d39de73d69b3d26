"""What one call taught the backend must not spoil the next."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cases.kit import current_device, normal, weights


def two_layers():
    return jax.jit(lambda x, w: jax.nn.relu(x @ w) @ w)


def case_nan_arrives_in_a_later_call():
    """Three clean calls, one with a NaN, and a clean one again."""
    f, w, xs = two_layers(), jnp.asarray(weights(0, 256, 256)), normal(1, 5, 64, 256)
    xs[3, 41, 200] = np.nan
    return [f(x, w) for x in xs]


def case_overflow_arrives_in_a_later_call():
    """Every input fits in float16, but the fourth makes the hidden layer overflow."""
    f = jax.jit(lambda x, up, down: jax.nn.relu(x @ up) @ down)
    up, down = jnp.asarray(30 * weights(0, 256, 256)), jnp.asarray(weights(1, 256, 256) / 30)
    return [f(gain * normal(2, 64, 256), up, down) for gain in (1, 1, 1, 8000, 1)]


def case_new_data_in_every_call():
    """No call returns, or overwrites, the result of another (ggml-org/llama.cpp#25876)."""
    f, w = jax.jit(lambda x, w, residual: x @ w + residual), jnp.asarray(weights(0, 256, 256))
    return [f(normal(1 + step % 5, 64, 256), w, normal(10 + step % 3, 64, 256)) for step in range(16)]


def case_weights_are_replaced():
    """Weights that stayed the same for several calls are swapped for others, and back."""
    f, x = two_layers(), normal(0, 64, 256)
    old, new = jnp.asarray(weights(1, 256, 256)), jnp.asarray(weights(2, 256, 256))
    return [f(x, w) for w in (old, old, old, old, new, old)]


def case_numpy_weights_change_in_place():
    """The same numpy array holds new weights after the third call."""
    f, x, w = two_layers(), normal(0, 64, 256), weights(1, 256, 256)
    results = [f(x, w).block_until_ready() for _ in range(3)]
    w[:] = weights(2, 256, 256)
    return results, f(x, w)


def case_donated_weights_are_trained():
    """Each step of gradient descent donates its weights and sees those of the step before."""

    def step(w, x, target):
        loss, gradient = jax.value_and_grad(lambda w: jnp.square(x @ w - target).sum() / 128)(w)
        return w - 0.1 * gradient, loss

    f, w, losses = jax.jit(step, donate_argnums=0), jnp.array(weights(0, 256, 256)), []
    for _ in range(4):
        w, loss = f(w, normal(1, 64, 256), normal(2, 64, 256))
        losses.append(loss)
    return w, losses


def case_threads_share_one_function():
    """Eight threads call one function, each with its own input (microsoft/onnxruntime#18981)."""
    f, device = two_layers(), current_device()
    w = jax.device_put(weights(0, 256, 256), device)
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda x: f(jax.device_put(x, device), w).block_until_ready(), normal(1, 8, 64, 256)))


def case_two_functions_with_one_name():
    """Functions that share a name and a signature keep their own bodies."""

    def build(activation):
        def layer(x, w):
            return activation(x @ w)

        return jax.jit(layer)

    first, second = build(jnp.tanh), build(jnp.abs)
    x, w = normal(0, 64, 256), weights(1, 256, 256)
    return first(x, w), second(x, w), first(x, w), first(x.astype(np.float16), w.astype(np.float16))


def case_decoding_with_a_cache():
    """Each step writes one slot of a cache and attends to the slots so far (pytorch/executorch#18812)."""

    @jax.jit
    def step(cache, x, w, position):
        q, new = jnp.split(x @ w, 2, axis=1)
        cache = lax.dynamic_update_slice(cache, new[:, None], (0, position, 0))
        scores = jnp.where(jnp.arange(8) <= position, jnp.einsum("bd,btd->bt", q, cache) / 16, -jnp.inf)
        return cache, jnp.einsum("bt,btd->bd", jax.nn.softmax(scores), cache)

    cache, w, outputs = jnp.zeros((32, 8, 256)), jnp.asarray(weights(0, 256, 512)), []
    for position, x in enumerate(normal(1, 8, 32, 256)):
        cache, output = step(cache, x, w, position)
        outputs.append(output)
    return cache, outputs
