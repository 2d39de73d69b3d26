"""Ways to write a softmax or a norm, and things that only resemble one.

Run as a script, it prints the names that the installed jax_qnn gives to their layers and tensors.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

import jax_qnn
from support.on_npu import normal, weights

SHAPE = (2, 8, 8)
GAIN, BIAS = 1 + 0.1 * normal(1, 8), 0.1 * normal(2, 8)
CAUSAL = np.tri(8, dtype=bool)


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - mean(x)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * GAIN + BIAS


def multiplied_out(x):
    """As in Keras 3.15."""
    scale = lax.rsqrt(mean(x * x) - mean(x) ** 2 + 1e-5) * GAIN
    return x * scale + (-mean(x) * scale + BIAS)


def pooled(x):
    return jnp.stack([x, x * x]).mean(0)


# Each with the op that the compiler raises it to.
RAISED = {
    "layer norm": (layer_norm, "layer_norm"),
    "layer norm by moments": (lambda x: nn.standardize(x) * GAIN + BIAS, "layer_norm"),
    "layer norm in bfloat16": (lambda x: nn.standardize(x.astype(jnp.bfloat16)).astype(x.dtype), "layer_norm"),
    "layer norm multiplied out": (multiplied_out, "layer_norm"),
    "layer norm after a mean": (lambda x: layer_norm(pooled(x)), "layer_norm"),
    "layer norm with a computed gain": (
        lambda x: (x - mean(x)) * (lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * (x @ weights(5, 8, 8))),
        "layer_norm",
    ),
    "rms norm after a mean and a curve": (lambda x: (y := jnp.tanh(pooled(x))) * lax.rsqrt(mean(y * y)), "rms_norm"),
    "group norm": (lambda x: nn.standardize(x.reshape(2, 8, 2, 4), (1, 3)).reshape(x.shape) * GAIN, "layer_norm"),
    "rms norm": (lambda x: x * lax.rsqrt(mean(x * x) + 1e-6) * GAIN, "rms_norm"),
    "l2 norm": (lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True), "rms_norm"),
    "softmax": (nn.softmax, "softmax"),
    "softmax with a mask": (lambda x: nn.softmax(jnp.where(CAUSAL, (x @ x.mT) / 4, -1e9)), "softmax"),
    "softmax with a bias": (lambda x: nn.softmax((x @ x.mT) / 4 + BIAS), "softmax"),
    "softmax with where": (lambda x: nn.softmax(x / 2, where=CAUSAL), "softmax"),
    "softmax after a mean": (lambda x: nn.softmax(pooled(x)), "softmax"),
    "softmax with a mask after a mean": (lambda x: nn.softmax(jnp.where(CAUSAL, pooled(x), -1e9)), "softmax"),
    "log-softmax": (nn.log_softmax, "log_softmax"),
    "log-softmax after a mean": (lambda x: nn.log_softmax(pooled(x)), "log_softmax"),
}
LOOKALIKES = {
    "epsilon outside the root": lambda x: (x - mean(x)) / (x.std(-1, keepdims=True) + 1e-5) * GAIN + BIAS,
    "l2 norm with a floor": lambda x: x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-12),
    "deviation of what is not centred": lambda x: x * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),
    "softmax plus one": lambda x: (e := jnp.exp(x)) / (1 + total(e)),
    "softmax of one logit": lambda x: x * nn.softmax(x[..., :1]),
    "l1 norm": lambda x: x / total(jnp.abs(x)),
}
MIDDLES = {name: f for name, (f, _) in RAISED.items()} | LOOKALIKES


def model(middle):
    """Other layers follow, whose numbers would shift if the middle's changed."""

    def f(x):
        x = x @ weights(3, 8, 8)
        y = middle(x) @ weights(4, 8, 8)
        return mean(jax.nn.softmax(layer_norm(y * x + x)) - y, 1)

    return f


def names(g):
    return {"layers": " ".join(g.layers), "tensors": " ".join(g.calibration.ranges)}


if __name__ == "__main__":
    found = {name: names(jax_qnn.quantize(model(f), [normal(0, *SHAPE)])) for name, f in MIDDLES.items()}
    print(json.dumps(found, indent=2))
