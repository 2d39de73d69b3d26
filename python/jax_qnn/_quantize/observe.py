"""Runs the float function on the samples, and records what its tensors hold."""

import random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._quantize.model import Changes, Model, Point
from jax_qnn._quantize.ranges import Histogram
from jax_qnn._quantize.samples import Samples
from jax_qnn._quantize.weights import feature_axes

Leaves = list[Any]


def _observed(model: Model, constants: Leaves, leaves: Leaves) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each named tensor, and the means of the features that each layer with weights reads."""
    names = {point: name for name, point in model.tensors.items()}
    tensors, means = {}, {}

    def record(point: Point, x: Any) -> Any:
        if point in names:
            tensors[names[point]] = x
        if not point.is_output and (axes := feature_axes(point.layer)) is not None:
            features_last = jnp.moveaxis(x, axes, range(-len(axes), 0))
            means[point.layer.name] = features_last.mean(range(x.ndim - len(axes)), jnp.float32).reshape(-1)
        return x

    model.run(leaves, Changes(activation=record), constants)
    return tensors, means


def calibrate(
    model: Model, samples: Samples, method: str, percentile: float, progress: bool | None, keeps: int
) -> tuple[Calibration, list[Leaves]]:
    """Also returns `keeps` of the samples, spread evenly over them."""
    histograms = {name: Histogram() for name in model.tensors}
    sums: dict[str, Any] = {}
    kept: list[Leaves] = []
    lottery = random.Random(0)
    observe = jax.jit(lambda constants, leaves: _observed(model, constants, leaves))
    count = 0
    hides = None if progress is None else not progress
    with off_the_npu(), tqdm(samples, "Calibrating", samples.count, unit="sample", disable=hides) as bar:
        constants = model.constants_on_device()
        for count, arguments in enumerate(bar, 1):
            leaves = jax.tree.leaves(arguments)
            tensors, means = observe(constants, leaves)
            for name, histogram in histograms.items():
                if not histogram.add(tensors[name]):
                    raise ValueError(f"calibration sample {count - 1} gives NaN or inf at {name}")
            sums = {name: sums.get(name, 0) + np.asarray(mean, np.float64) for name, mean in means.items()}
            if (place := count - 1 if count <= keeps else lottery.randrange(count)) < keeps:
                kept[place : place + 1] = [[leaf.copy() for leaf in leaves]]
    ranges = {
        name: {bits: histogram.range(method, bits, percentile, model.is_result(name)) for bits in (8, 16)}
        for name, histogram in histograms.items()
    }
    averages = {name: [float(f"{mean:.4g}") for mean in total / count] for name, total in sums.items()}
    return Calibration(method, count, ranges, averages), kept
