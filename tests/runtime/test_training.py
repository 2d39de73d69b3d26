"""Training on scikit-learn's digits, with every matmul and convolution on the NPU, reaches the CPU's accuracy."""

import jax
import numpy as np
import pytest

import jax_qnn

pytestmark = pytest.mark.slow

STEPS, BATCH, TRAINING_SAMPLES = 200, 128, 1400


def build(name):
    from flax import linen as nn

    if name == "mlp":
        return nn.Sequential(
            [lambda x: x.reshape(len(x), -1), nn.Dense(128), nn.relu, nn.Dense(64), nn.relu, nn.Dense(10)]
        )
    return nn.Sequential(
        [
            nn.Conv(8, (3, 3)),
            nn.relu,
            nn.Conv(16, (3, 3), 2),
            nn.relu,
            lambda x: nn.max_pool(x, (2, 2), (2, 2)),
            lambda x: x.reshape(len(x), -1),
            nn.Dense(10),
        ]
    )


@pytest.mark.parametrize("name", ["mlp", "cnn"])
def test_training_reaches_the_accuracy_of_the_cpu(npu, name):
    import optax
    from sklearn.datasets import load_digits

    digits, model, optimizer = load_digits(), build(name), optax.adam(3e-3)
    images, labels = np.float32(digits.images[..., None] / 16), digits.target
    order = np.random.default_rng(0).permutation(len(images))
    batches = np.random.default_rng(1).choice(order[:TRAINING_SAMPLES], (STEPS, BATCH))
    held_out = order[TRAINING_SAMPLES:]

    def step(params, state, x, y):
        gradient = jax.grad(lambda p: optax.softmax_cross_entropy_with_integer_labels(model.apply(p, x), y).mean())(
            params
        )
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state

    def train(jitted):
        params = model.init(jax.random.key(0), images[:1])
        state = optimizer.init(params)
        for batch in batches:
            params, state = jitted(params, state, images[batch], labels[batch])
        predicted = model.apply(jax.device_get(params), images[held_out]).argmax(1)
        return 100 * float(np.mean(predicted == labels[held_out])), (params, state, images[batch], labels[batch])

    on_npu = jax_qnn.jit(step, tune="off")
    with npu.watch() as seen:
        accuracy, arguments = train(on_npu)
    reference, _ = train(jax.jit(step))
    print(f"{name}: {accuracy:.2f}% on the NPU, {reference:.2f}% on the CPU; {seen.launches} launches")
    assert seen.launches >= STEPS and reference > 90 and abs(accuracy - reference) <= 1
    assert not {op.op for op in jax_qnn.explain(on_npu, *arguments).host_ops} & {"dot_general", "convolution"}
