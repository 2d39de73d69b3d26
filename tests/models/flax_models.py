"""A vision transformer, a MobileNet and an LSTM in Flax Linen, and a ConvNeXt in Flax NNX."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import nnx

from models.weights import with_random_weights

CLASSES = 10


def from_linen(module, input_shape):
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), jnp.zeros(input_shape)))
    return with_random_weights(module.apply, shapes, input_shape)


class VisionTransformer(nn.Module):
    width: int = 96

    @nn.compact
    def __call__(self, images):
        x = nn.Conv(self.width, (8, 8), strides=8)(images).reshape(len(images), -1, self.width)
        token = self.param("token", nn.initializers.zeros, (1, 1, self.width))
        x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], axis=1)
        x += self.param("positions", nn.initializers.zeros, (1, *x.shape[1:]))
        for _ in range(2):
            x += nn.MultiHeadDotProductAttention(num_heads=3)(nn.LayerNorm()(x))
            x += nn.Dense(self.width)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(CLASSES)(nn.LayerNorm()(x)[:, 0])


class MobileNet(nn.Module):
    """Inverted residual blocks with squeeze and excitation, as in version 3."""

    @nn.compact
    def __call__(self, images):
        def conv_norm(x, width, size=1, **options):
            return nn.BatchNorm(use_running_average=True)(nn.Conv(width, (size, size), use_bias=False, **options)(x))

        x = nn.hard_swish(conv_norm(images, 16, 3, strides=2))
        for width, size, stride, activate in ((24, 3, 2, nn.relu6), (24, 3, 1, nn.relu), (40, 5, 2, nn.hard_swish)):
            inner = 4 * x.shape[-1]
            y = activate(conv_norm(x, inner))
            y = activate(conv_norm(y, inner, size, strides=stride, feature_group_count=inner))
            squeezed = nn.relu(nn.Dense(inner // 4)(y.mean((1, 2), keepdims=True)))
            y = conv_norm(y * nn.hard_sigmoid(nn.Dense(inner)(squeezed)), width)
            x = x + y if x.shape == y.shape else y
        return nn.Dense(CLASSES)(nn.hard_swish(conv_norm(x, 128)).mean((1, 2)))


class Tagger(nn.Module):
    """A bidirectional LSTM that classifies every step."""

    @nn.compact
    def __call__(self, x):
        both = nn.Bidirectional(nn.RNN(nn.OptimizedLSTMCell(128)), nn.RNN(nn.LSTMCell(128)))
        return nn.log_softmax(nn.Dense(CLASSES)(both(x)))


class ConvNeXtBlock(nnx.Module):
    def __init__(self, width, rngs):
        self.mix = nnx.Conv(width, width, (7, 7), feature_group_count=width, rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)
        self.gamma = nnx.Param(jnp.ones(width))

    def __call__(self, x):
        return x + self.gamma[...] * self.down(nnx.gelu(self.up(self.norm(self.mix(x))), approximate=False))


def convnext_layers():
    rngs = nnx.Rngs(0)
    return nnx.Sequential(
        nnx.Conv(3, 32, (4, 4), strides=4, rngs=rngs),
        nnx.LayerNorm(32, rngs=rngs),
        ConvNeXtBlock(32, rngs),
        nnx.LayerNorm(32, rngs=rngs),
        nnx.Conv(32, 64, (2, 2), strides=2, rngs=rngs),
        ConvNeXtBlock(64, rngs),
        ConvNeXtBlock(64, rngs),
        lambda x: x.mean((1, 2)),
        nnx.LayerNorm(64, rngs=rngs),
        nnx.Linear(64, CLASSES, rngs=rngs),
    )


def vit():
    return from_linen(VisionTransformer(), (1, 64, 64, 3))


def mobilenet():
    return from_linen(MobileNet(), (1, 64, 64, 3))


def lstm():
    return from_linen(Tagger(), (2, 12, 64))


def convnext():
    graph, shapes = nnx.split(nnx.eval_shape(convnext_layers))
    return with_random_weights(lambda state, images: nnx.merge(graph, state)(images), shapes, (1, 64, 64, 3))
