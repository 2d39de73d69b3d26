"""Random weights that stand in for trained ones."""

import math

import jax
import numpy as np

from bench.workloads import Workload


def with_random_weights(fn, shapes, input_shape, output_axis=-1):
    """A workload with weights of those `shapes`. No scale is 1 and no bias 0, which would hide a fault in folding."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        name = jax.tree_util.keystr(path[-2:])
        noise = rng.standard_normal(leaf.shape, np.float32)
        if "bias" in name or "mean" in name:
            return 0.1 * noise
        if leaf.ndim == 1:
            return np.exp(0.2 * noise)
        return noise / np.float32(math.sqrt(leaf.size / leaf.shape[output_axis]))

    params = jax.tree_util.tree_map_with_path(draw, shapes)
    return Workload(fn, params, (rng.standard_normal(input_shape, np.float32),))
