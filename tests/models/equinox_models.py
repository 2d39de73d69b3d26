"""A U-Net and an audio encoder in Equinox, whose layers put channels first and are batched by vmap."""

import equinox as eqx
import jax
import jax.numpy as jnp

from models.weights import with_random_weights


def from_equinox(make, input_shape):
    module = eqx.filter_eval_shape(make, jax.random.key(0))
    shapes, rest = eqx.partition(module, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    return with_random_weights(lambda params, x: jax.vmap(eqx.combine(params, rest))(x), shapes, input_shape, 0)


class ConvBlock(eqx.Module):
    conv: eqx.nn.Conv2d
    norm: eqx.nn.GroupNorm

    def __init__(self, inputs, outputs, key):
        self.conv = eqx.nn.Conv2d(inputs, outputs, 3, padding=1, key=key)
        self.norm = eqx.nn.GroupNorm(4, outputs)

    def __call__(self, x):
        return jax.nn.silu(self.norm(self.conv(x)))


class UNet(eqx.Module):
    """It goes down by max and by average pooling, and up by a transposed convolution and by resizing."""

    blocks: list
    widen: eqx.nn.ConvTranspose2d
    head: eqx.nn.Conv2d

    def __init__(self, key):
        self.blocks = [ConvBlock(*widths, key) for widths in ((3, 16), (16, 32), (32, 64), (64, 32), (48, 16))]
        self.widen = eqx.nn.ConvTranspose2d(64, 32, 2, stride=2, key=key)
        self.head = eqx.nn.Conv2d(16, 2, 1, key=key)

    def __call__(self, image):
        top = self.blocks[0](image)
        middle = self.blocks[1](eqx.nn.MaxPool2d(2, 2)(top))
        bottom = self.blocks[2](eqx.nn.AvgPool2d(2, 2)(middle))
        x = self.blocks[3](jnp.concatenate([middle, self.widen(bottom)]))
        x = jax.image.resize(x, (len(x), *top.shape[1:]), "nearest")
        return jax.nn.sigmoid(self.head(self.blocks[4](jnp.concatenate([top, x]))))


class AudioEncoder(eqx.Module):
    """1-D convolutions over a spectrogram, then a transformer layer, as in Whisper."""

    convs: list
    norms: list
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP

    def __init__(self, key, width=96):
        self.convs = [
            eqx.nn.Conv1d(40, width, 3, padding=1, key=key),
            eqx.nn.Conv1d(width, width, 3, padding=2, dilation=2, key=key),
            eqx.nn.Conv1d(width, width, 3, stride=2, padding=1, key=key),
        ]
        self.norms = [eqx.nn.LayerNorm(width), eqx.nn.LayerNorm(width), eqx.nn.RMSNorm(width)]
        self.attention = eqx.nn.MultiheadAttention(3, width, use_query_bias=True, use_output_bias=True, key=key)
        self.mlp = eqx.nn.MLP(width, width, 4 * width, 1, jax.nn.gelu, key=key)

    def __call__(self, spectrogram):
        x = jax.nn.gelu(self.convs[0](spectrogram), approximate=False)
        x = jax.nn.leaky_relu(self.convs[2](jax.nn.elu(self.convs[1](x)))).T
        x += jnp.sin(jnp.arange(len(x))[:, None] * 0.9 ** jnp.arange(x.shape[1]))
        y = jax.vmap(self.norms[0])(x)
        x += self.attention(y, y, y)
        x += jax.vmap(self.mlp)(jax.vmap(self.norms[1])(x))
        return jax.vmap(self.norms[2])(x)


def unet():
    return from_equinox(UNet, (1, 3, 32, 32))


def audio_encoder():
    return from_equinox(AudioEncoder, (1, 40, 128))
