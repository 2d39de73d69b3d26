"""A dense layer on the NPU, or on Qualcomm's simulator of it. Every element of the result is 512."""

import jax
import jax.numpy as jnp

import jax_qnn  # noqa: F401  (registers the platform)

print(jax.devices("qnn"))


@jax.jit
def model(x, w, b):
    return jax.nn.relu(jnp.matmul(x, w) + b)


y = jax.jit(model, backend="qnn")(jnp.ones((128, 512)), jnp.ones((512, 512)), jnp.zeros(512))
print(y.shape, y[0, 0])
