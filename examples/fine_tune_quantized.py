"""Trains a small classifier of digits, rounds it to w4a8, and fine-tunes it through the rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import jax_qnn

digits = load_digits()


def model(params, x):
    for w, b in params[:-1]:
        x = jax.nn.relu(x @ w + b)
    return x @ params[-1][0] + params[-1][1]


def fit(f, params, inputs, loss, rate, steps):
    """Returns the best weights that it met. Rounded ones keep flipping between two levels, so the last may be poor."""
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps))

    @jax.jit
    def step(params, state):
        value, gradients = jax.value_and_grad(lambda p: loss(f(p, inputs)).mean())(params)
        updates, state = optimizer.update(gradients, state)
        return value, optax.apply_updates(params, updates), state

    state, least, best = optimizer.init(params), np.inf, params
    for _ in range(steps):
        value, updated, state = step(params, state)
        if value < least:
            least, best = value, params
        params = updated
    return best


def cross_entropy(logits, labels):
    return optax.softmax_cross_entropy(logits, optax.smooth_labels(jax.nn.one_hot(labels, 10), 0.1))


def test_loss(name, logits, labels):
    loss = float(cross_entropy(logits, labels).mean())
    print(f"{name}: test loss {loss:.4f}, {np.mean(logits.argmax(-1) == labels):.1%} right")
    return loss


def trial(seed):
    """The test losses in floats, rounded, and fine-tuned."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(digits.data))
    train, test = np.split(digits.data[order].astype(np.float32) / 16, [1400])
    train_labels, test_labels = np.split(digits.target[order], [1400])
    sizes = [(64, 24), (24, 12), (12, 10)]
    params = [(jnp.asarray(rng.normal(0, (2 / m) ** 0.5, (m, n)), jnp.float32), jnp.zeros(n)) for m, n in sizes]
    params = fit(model, params, train, lambda logits: cross_entropy(logits, train_labels), 1e-2, 400)
    floats = test_loss("float", model(params, test), test_labels)

    # The weights stay an argument, so each call rounds the current ones, and gradients reach them.
    quantized = jax_qnn.quantize(model, [(params, batch) for batch in np.split(train, 14)], "w4a8", frozen_argnums=0)
    rounded = test_loss("w4a8", quantized(params, test), test_labels)

    taught = jax.nn.softmax(model(params, train))
    tuned_params = fit(quantized, params, train, lambda logits: optax.softmax_cross_entropy(logits, taught), 1e-3, 1000)
    tuned = test_loss(
        "w4a8, fine-tuned, on the NPU", jax_qnn.jit(quantized, placement="all")(tuned_params, test), test_labels
    )
    return floats, rounded, tuned


# On a test set this small, one model's figure is anywhere from a third to nearly all.
floats, rounded, tuned = np.mean([trial(seed) for seed in range(4)], 0)
print(f"Over four models, fine-tuning regained {(rounded - tuned) / (rounded - floats):.0%} of what rounding lost.")
