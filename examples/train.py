"""Trains a classifier of handwritten digits with Optax. Its matmuls run on the NPU, and the weights stay float32."""

import jax
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits

import jax_qnn

STEPS, BATCH, HELD_OUT = 30, 256, 300

pixels, labels = load_digits(return_X_y=True)
pixels = (pixels / 16).astype(np.float32)
model = nn.Sequential([nn.Dense(256), nn.relu, nn.Dense(10)])
optimizer = optax.adam(2e-2)


def loss_of(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, x), y).mean()


@jax_qnn.jit(donate_argnums=(0, 1), tune="off")
def step(params, state, x, y):
    loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


params = model.init(jax.random.key(0), pixels[:1])
state = optimizer.init(params)
rng = np.random.default_rng(0)
for number in range(STEPS):
    batch = rng.integers(HELD_OUT, len(pixels), BATCH)
    params, state, loss = step(params, state, pixels[batch], labels[batch])
    if number % 10 == 0:
        print(f"step {number}: loss {loss:.3f}")

accuracy = (np.argmax(model.apply(jax.device_get(params), pixels[:HELD_OUT]), axis=1) == labels[:HELD_OUT]).mean()
graphs = jax_qnn.explain(step, params, state, pixels[batch], labels[batch]).graphs
print(f"{accuracy:.0%} right on {HELD_OUT} unseen digits, from steps of {graphs} NPU launch")
assert accuracy > 0.85 and graphs == 1
