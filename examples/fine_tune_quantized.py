"""Trains a small classifier of digits, rounds it to w4a8, and fine-tunes it through the rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jax_qnn

digits, rng = load_digits(), np.random.default_rng(0)
order = rng.permutation(len(digits.data))
train, test = np.split(digits.data[order].astype(np.float32) / 16, [1400])
train_labels, test_labels = np.split(digits.target[order], [1400])


def model(params, x):
    for w, b in params[:-1]:
        x = jax.nn.relu(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def fit(f, params, loss, rate, steps):
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps))

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(jax.grad(lambda p: loss(f(p, train)).mean())(params), state)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(steps):
        params, state = step(params, state)
    return params


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(jax.nn.one_hot(labels, 10), 0.1))


def test_loss(name, logits):
    loss = float(cross_entropy(logits, test_labels).mean())
    print(f"{name}: test loss {loss:.4f}, {np.mean(logits.argmax(-1) == test_labels):.1%} right")
    return loss


sizes = [(64, 24), (24, 12), (12, 10)]
params = [(jnp.asarray(rng.normal(0, (2 / m) ** 0.5, (m, n)), jnp.float32), jnp.zeros(n)) for m, n in sizes]
params = fit(model, params, lambda logits: cross_entropy(logits, train_labels), 1e-2, 400)
floats = test_loss("float", model(params, test))

# The weights stay an argument, so each call rounds the current ones, and gradients reach them.
quantized = jax_qnn.quantize(model, [(params, batch) for batch in np.split(train, 14)], "w4a8", frozen_argnums=0)
rounded = test_loss("w4a8", quantized(params, test))

taught = jax.nn.softmax(model(params, train))
tuned_params = fit(quantized, params, lambda logits: optax.softmax_cross_entropy(logits, taught), 2e-3, 300)
tuned = test_loss("w4a8, fine-tuned, on the NPU", jax_qnn.jit(quantized, placement="all")(tuned_params, test))
print(f"Fine-tuning regained {(rounded - tuned) / (rounded - floats):.0%} of what rounding lost.")
