"""Small programs of the kinds that never go to the NPU, each as a workload."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bench.workloads import PyTree, Workload


def _program(fn: Callable[..., PyTree], *shapes: tuple[int, ...]) -> Callable[[], Workload]:
    def make() -> Workload:
        rng = np.random.default_rng(0)
        first, *rest = (rng.standard_normal(shape, np.float32) for shape in shapes)
        return Workload(fn, first, tuple(rest))

    return make


def _indices(x: Array, count: int) -> Array:
    return (jnp.abs(x) * 1e6).astype(jnp.int32) % count


def _pool(x: Array) -> Array:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def _convolve(x: Array, w: Array, groups: int = 1) -> Array:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layouts, feature_group_count=groups)


def _train_mlp(w1: Array, w2: Array, x: Array) -> PyTree:
    grads = jax.grad(lambda w: -jax.nn.log_softmax(jnp.tanh(x @ w[0]) @ w[1])[:, 0].mean())((w1, w2))
    return w1 - 0.1 * grads[0], w2 - 0.1 * grads[1]


def _train_cnn(w1: Array, w2: Array, x: Array) -> PyTree:
    return jax.grad(lambda w: jnp.square(_convolve(_pool(jax.nn.relu(_convolve(x, w[0]))), w[1])).mean())((w1, w2))


def _adam(p: Array, g: Array, m: Array, v: Array) -> PyTree:
    m, v = 0.9 * m + 0.1 * g, 0.999 * v * v + 0.001 * g * g
    return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


def _rnn(w: Array, xs: Array) -> PyTree:
    return lax.scan(lambda h, x: (jnp.tanh(h @ w * 0.1 + x), h), xs[0], xs)


PROGRAMS = {
    "train_mlp": _program(_train_mlp, (784, 512), (512, 10), (128, 784)),
    "train_cnn": _program(_train_cnn, (3, 3, 3, 32), (3, 3, 32, 64), (16, 32, 32, 3)),
    "adam": _program(_adam, *[(1 << 20,)] * 4),
    "depthwise": _program(lambda x, w: _convolve(x, w, 128), (1, 56, 56, 128), (3, 3, 1, 128)),
    "softmax": _program(jax.nn.softmax, (1024, 1024)),
    "gelu": _program(jax.nn.gelu, (1024, 1024)),
    "sine": _program(lambda x: jnp.sin(x) + jnp.cos(x), (1024, 1024)),
    "sum_of_squares": _program(lambda x: jnp.sum(x * x), (2048, 2048)),
    "distances": _program(lambda x: jnp.square(x[:, None] - x[None]).sum(-1), (512, 64)),
    "n_body": _program(lambda x: jnp.square(x[:, None] - x[None]).sum(-1), (1024, 3)),
    "transpose": _program(jnp.transpose, (2048, 2048)),
    "argmax": _program(lambda x: x.argmax(-1), (32, 50000)),
    "cumsum": _program(lambda x: x.cumsum(-1), (64, 16384)),
    "sort": _program(jnp.argsort, (1 << 17,)),
    "top_k": _program(lambda x: lax.top_k(x, 40), (8, 50000)),
    "gather": _program(lambda table, i: table[_indices(i, 10000)], (10000, 128), (8192,)),
    "scatter": _program(lambda x: jnp.zeros(1000).at[_indices(x, 1000)].add(x), (1 << 18,)),
    "random_normal": _program(lambda x: x + jax.random.normal(jax.random.key(0), x.shape), (1 << 20,)),
    "rnn": _program(_rnn, (64, 64), (1000, 64)),
    "scalar_loop": _program(lambda x: lax.fori_loop(0, 10000, lambda i, y: jnp.sin(y) * 0.5 + i, x), ()),
}
