"""Random programs for the accuracy fuzzer. Each is written once, for an `Arithmetic` that is JAX's or NumPy's."""

import dataclasses
import random
from collections.abc import Callable
from types import ModuleType

import jax.numpy as jnp
import numpy as np

from support.on_npu import normal, on_cpu, weights

ROWS, WIDTH = 64, 256  # the smallest dense layer that placement=auto gives to the NPU


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    xp: ModuleType
    matmul: Callable


def softmax(m, x):
    exp = m.xp.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def sigmoid(m, x):
    y = 1 / (1 + m.xp.exp(-x))
    return np.where(y < np.finfo(np.float32).tiny, 0, y) if m.xp is np else y  # XLA and a TPU have no subnormals


def tanh(m, x):
    """XLA's is exactly 1 from 8 on, and NumPy's from 9 or 10. Which elements tie decides an argmax."""
    return on_cpu(jnp.tanh, x) if m.xp is np else jnp.tanh(x)


def log_softmax(m, x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - m.xp.log(m.xp.exp(shifted).sum(-1, keepdims=True))


def layer_norm(m, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / m.xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def unit_length(m, x, epsilon):
    return 16 * x / m.xp.maximum(m.xp.sqrt((x * x).sum(-1, keepdims=True)), epsilon)


def attention(m, x, heads, slope, is_causal):
    q = x.reshape(ROWS, heads, -1).swapaxes(0, 1)
    scores = m.matmul(q, q[..., ::-1].swapaxes(1, 2)) / (WIDTH // heads) ** 0.5
    if slope:
        scores = scores + slope * np.arange(ROWS, dtype=np.float32)
    if is_causal:
        scores = m.xp.where(np.tri(ROWS, dtype=bool), scores, -1e9)
    return m.matmul(softmax(m, scores), q).swapaxes(0, 1).reshape(x.shape)


BINARY = {
    "multiply": lambda m, a, b: a * b,
    "add": lambda m, a, b: a + b,
    "subtract": lambda m, a, b: a - b,
    "maximum": lambda m, a, b: m.xp.maximum(a, b),
    "minimum": lambda m, a, b: m.xp.minimum(a, b),
    "divide": lambda m, a, b: a / (1 + abs(b)),
}


def draw_broadcast(rng):
    """Two shapes of any ranks up to 5 that broadcast to the size of a layer's result. Their sizes are often equal."""
    sizes = [0]
    while np.prod(sizes) != ROWS * WIDTH:
        sizes = rng.choices([1, 2, 4, 8, 16, 16, 32, 32, 64, 64, 128, 256], k=rng.randint(2, 5))
    owners = rng.choices(["a", "b", "ab"], k=len(sizes))

    def shape_of(name):
        shape = [size if name in owner else 1 for size, owner in zip(sizes, owners, strict=True)]
        while shape and shape[0] == 1 and rng.random() < 0.5:
            shape.pop(0)
        return tuple(shape)

    return shape_of("a"), shape_of("b")


def broadcast(m, x, op, shapes):
    first, second = (int(np.prod(shape)) for shape in shapes)
    a, b = x.ravel()[:first].reshape(shapes[0]), x.ravel()[-second:].reshape(shapes[1])
    return BINARY[op](m, a, b).reshape(x.shape)


WEIGHTS = {seed: weights(seed, WIDTH, WIDTH) for seed in range(0, 8, 2)}


def dense(m, x, seed, gain, bias):
    y = m.matmul(x, gain * WEIGHTS[seed])
    return y + bias * normal(seed + 1, WIDTH) if bias else y


def solve(m, x, jitter):
    gram = m.matmul(x.T, x) / ROWS + (1 + jitter) * np.eye(WIDTH, dtype=np.float32)
    return m.xp.linalg.solve(gram, x.T)


MASK = normal(9, ROWS, WIDTH) > 1
UNITS = np.logspace(-2, 3, WIDTH, dtype=np.float32)

# Each takes the arithmetic, an array of [ROWS, WIDTH], and what `draw` gives under the names of its other parameters.
HEADS = {
    "as it is": lambda m, x: x,
    "standardize": layer_norm,
    "power": lambda m, x: x * x,
    "scale": lambda m, x, gain: gain * x,
}
MIDDLES = {
    "relu": lambda m, x: m.xp.maximum(x, 0),
    "relu squared": lambda m, x: m.xp.maximum(x, 0) ** 2,
    "relu6": lambda m, x: m.xp.clip(x, 0, 6),
    "gelu": lambda m, x: x * sigmoid(m, 1.5957691216 * (x + 0.044715 * x**3)),
    "silu": lambda m, x: x * sigmoid(m, x),
    "tanh": tanh,
    "gated": lambda m, x: x * sigmoid(m, x) * x[:, ::-1],
    "band": lambda m, x, offset: m.xp.where(abs(x - offset) < 0.5, offset, x),
    "layer norm": layer_norm,
    "rms norm": lambda m, x, tiny: x / m.xp.sqrt((x * x).mean(-1, keepdims=True) + tiny),
    "unit length": lambda m, x, tiny: unit_length(m, x, tiny),
    "softmax": lambda m, x: 16 * softmax(m, x),
    "log": lambda m, x, tiny: m.xp.log(abs(x) + tiny),
    "attention": attention,
    "broadcast": broadcast,
}
TAILS = {
    "as it is": lambda m, x: x,
    "log": lambda m, x, tiny: m.xp.log(m.xp.maximum(x, 0) + tiny),
    "log of power": lambda m, x, tiny: m.xp.log(x * x + tiny),
    "divide": lambda m, x, tiny: x / (abs(x[:, ::-1]) + tiny),
    "exp": lambda m, x: m.xp.exp(x),
    "solve": lambda m, x, tiny: solve(m, x, tiny),
    "cast": lambda m, x, gain: m.xp.clip(gain * x, -1e4, 1e4).astype(np.int32),
    "threshold": lambda m, x: x > 0.1,
    "argmax": lambda m, x: x.argmax(-1).astype(np.int32),
    "rare labels": lambda m, x: sigmoid(m, x - 7),
    "softmax": softmax,
    "log softmax": lambda m, x, gain: log_softmax(m, gain * x),
    "mask": lambda m, x: m.xp.where(MASK, x, -1e4),
    "units": lambda m, x: x * UNITS,
    "offset": lambda m, x, offset: 0.02 * x + offset,
    "sum": lambda m, x: x.sum(0),
}


def draw(rng, name):
    choices = {
        "gain": (1, 1, 1, 1, 0.05, 8, 40),
        "bias": (0, 0, 1, 1, 1e-6, 10),
        "tiny": (1e-3, 1e-6, 1e-8, 1e-12),
        "offset": (1.0, 37.77, 900.0),
        "heads": (1, 2, 4, 8),
        "slope": (0, 0, 0.5, 16),
        "is_causal": (True, False),
        "op": tuple(BINARY),
        "seed": tuple(WEIGHTS),
    }
    return draw_broadcast(rng) if name == "shapes" else rng.choice(choices[name])


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    f: Callable = dataclasses.field(repr=False)
    settings: dict

    @classmethod
    def drawn(cls, rng, name, f):
        names = f.__code__.co_varnames[2 : f.__code__.co_argcount]
        return cls(name, f, {name: draw(rng, name) for name in names})


def draw_stages(rng: random.Random):
    def one_of(stages, *favourites):
        name = rng.choice([*stages, *favourites])
        return Stage.drawn(rng, name, stages[name])

    stages = [one_of(HEADS, *["as it is"] * 4), Stage.drawn(rng, "dense", dense)]
    for _ in range(rng.choice((0, 1, 1, 1, 2))):
        stages.append(one_of(MIDDLES, *["broadcast"] * 6))
        if rng.random() < 0.6:
            stages.append(Stage.drawn(rng, "dense", dense))
    return [*stages, one_of(TAILS, *["as it is"] * 3)]


def run_stages(stages, m, x):
    for stage in stages:
        x = stage.f(m, x, **stage.settings)
    return x
