"""Between convolutions, moves of pixels and norms over them become QNN's ops for images, with no transpose."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from support.on_npu import ON_HTP, check_on_npu, normal, weights

N, H, W, C = 2, 6, 10, 72


def conv(x):
    return lax.conv_general_dilated(
        x, weights(1, 3, 3, x.shape[-1], C), (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
    )


def normalized(x, groups):
    return jax.nn.standardize(x.reshape(N, H, W, groups, -1), (1, 2, 4)).reshape(x.shape) * normal(2, C) + normal(3, C)


def channels_first(f):
    return lambda x: f(x.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)


def shuffled(x, shape, order, tall, wide):
    return x.reshape(N, H, W, *shape).transpose(order).reshape(N, H * tall, W * wide, -1)


CASES = {
    "group norm": ("GroupNorm", lambda x: normalized(x, 8)),
    "group norm of large values": ("GroupNorm", lambda x: normalized(3000 * x, 8)),
    "one group": ("GroupNorm", lambda x: normalized(x, 1)),
    "instance norm": ("GroupNorm", channels_first(lambda x: jax.nn.standardize(x, (2, 3)))),
    "norm over rows": ("GroupNorm", lambda x: jax.nn.standardize(x, 1)),
    "norm over the batch": ("GroupNorm", lambda x: jax.nn.standardize(x, (0, 1, 2))),
    "nearest": ("ResizeNearestNeighbor", lambda x: jax.image.resize(x, (N, 2 * H, 2 * W, C), "nearest")),
    "repeat": ("ResizeNearestNeighbor", lambda x: x.repeat(4, 2).repeat(4, 1)),
    "oblong repeat": ("Tile", lambda x: x.repeat(2, 1).repeat(3, 2)),
    "tiled rows": ("Tile", lambda x: jnp.tile(x.repeat(2, 1), (1, 1, 2, 1))),
    "linear": ("ResizeBilinear", lambda x: jax.image.resize(x, (N, 13, 31, C), "linear")),
    "cubic": ("Transpose", lambda x: jax.image.resize(x, (N, 2 * H, W, C), "cubic")),
    "depth to space": ("DepthToSpace", lambda x: shuffled(x, (3, 3, -1), (0, 1, 3, 2, 4, 5), 3, 3)),
    "oblong blocks": ("DepthToSpace", lambda x: shuffled(x, (2, 4, -1), (0, 1, 3, 2, 4, 5), 2, 4)),
    "pixel shuffle": ("DepthToSpace", lambda x: shuffled(x, (-1, 2, 2), (0, 1, 4, 2, 5, 3), 2, 2)),
    "channel shuffle": ("ChannelShuffle", lambda x: x.reshape(N, H, W, 3, -1).swapaxes(3, 4).reshape(x.shape)),
    "leaky": ("Prelu", lambda x: jax.nn.leaky_relu(x, 0.2)),
    "slopes by channel": ("Prelu", lambda x: jnp.where(x >= 0, x, normal(2, C) * x)),
    "slopes by column": ("ElementWiseSelect", lambda x: jnp.where(x > 0, x, normal(2, W, 1) * x)),
    "elu": ("Elu", lambda x: jax.nn.elu(x, 0.5)),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_between_convolutions(npu, name):
    op, f = CASES[name]
    seen = check_on_npu(npu, lambda x: conv(f(conv(x))), normal(0, N, H, W, 8), placement="all")
    if ON_HTP:
        assert seen.ops[op] and (op == "Transpose" or not seen.ops["Transpose"])
