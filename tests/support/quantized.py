"""Small models to quantize, and checks of what the NPU makes of them."""

import jax
import numpy as np
from jax import lax

import jax_qnn

from .on_npu import call, normal, weights

# How far the NPU may be from the simulation, by root mean square. In 8 bits it rounds some values to the next level.
NPU_ERROR = {8: 0.04, 16: 0.004, None: 0.002}


def error(got, want):
    pairs = zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True)
    floats = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in pairs]
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in floats)


def samples(*shape, count=8):
    return [normal(100 + i, *shape) for i in range(count)]


def conv(x, w, stride=1, padding="SAME", **keywords):
    return lax.conv_general_dilated(
        x, w, (stride,) * 2, padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), **keywords
    )


def mlp(x):
    with jax.named_scope("body"):
        x = jax.nn.relu(x @ weights(1, 16, 32) + normal(2, 32))
    with jax.named_scope("head"):
        return x @ weights(3, 32, 8)


def run_on_npu(npu, g, *args, limit, **options):
    """One launch gives the simulation's result, with nothing warned of. Returns what the meter saw."""
    compiled = jax_qnn.jit(g, **{"placement": "all", "verify": "off", "tune": "off"} | options)
    got, seen, warned = call(npu, compiled, *args)
    assert (seen.launches, warned) == (1, [])
    assert error(got, jax.jit(g)(*args)) < limit
    return seen


def assert_only_integers(seen):
    """Floats would take a Cast at the edge of the graph, or a Dequantize inside it."""
    assert not {"Cast", "Dequantize"} & set(seen.ops)
