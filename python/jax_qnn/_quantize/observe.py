"""Runs the float function on the samples, and records what its tensors hold."""

import dataclasses
import math
import random
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from jax_qnn._quantize.calibration import Calibration
from jax_qnn._quantize.dataflow import off_the_npu
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.model import Changes, Model, Point
from jax_qnn._quantize.ranges import Histogram
from jax_qnn._quantize.samples import Samples
from jax_qnn._quantize.weights import feature_axes

Leaves = list[Any]

_PROBED_TOKENS = 256
_MOST_PROBES = 64


def _observed(
    model: Model, constants: Leaves, leaves: Leaves, changes: Changes
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each named tensor, and the first two moments of the features that each layer with weights reads."""
    names = {point: name for name, point in model.tensors.items()}
    tensors, moments = {}, {}

    def record(point: Point, x: Any) -> Any:
        if point in names:
            tensors[names[point]] = x
        if not point.is_output and (axes := feature_axes(point.layer)) is not None:
            features = math.prod(x.shape[axis] for axis in axes)
            rows = jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, features).astype(jnp.float32)
            moments[point.layer.name] = rows.mean(0), (rows * rows).mean(0)
        return x

    model.run(leaves, dataclasses.replace(changes, activation=record), constants)
    return tensors, moments


class _Moments:
    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self._count = 0

    def add(self, moments: dict[str, Any]) -> None:
        self._sums = {name: self._sums.get(name, 0) + np.array(pair, np.float64) for name, pair in moments.items()}
        self._count += 1

    def features(self) -> dict[str, dict[str, list[float]]]:
        def short(numbers: Any) -> list[float]:
            return [float(f"{number:.4g}") for number in numbers]

        averages = {name: sums / self._count for name, sums in self._sums.items() if np.isfinite(sums).all()}
        return {
            name: {"mean": short(mean), "deviation": short(np.sqrt(np.maximum(square - mean**2, 0)))}
            for name, (mean, square) in averages.items()
        }


def probe(model: Model) -> Calibration:
    """Stands in for the samples of a language model, by having its embeddings look up random rows.

    A few features of such a model are far larger than the rest whatever it reads, and 4 bits must allow for them.
    """
    lookups = [layer.eqns[0] for layer in model.layers if layer.kind == "embedding"]
    avals = [var.aval for var in model.flow.jaxpr.invars]
    are_numbers = all(jnp.issubdtype(aval.dtype, jnp.number) or aval.dtype == bool for aval in avals)
    if not lookups or model.flow.jaxpr.effects or not are_numbers:
        return Calibration()
    counts = {eqn: eqn.outvars[0].aval.size // eqn.invars[0].aval.shape[1] for eqn in lookups}

    def observe(constants: Leaves, rows: Leaves) -> dict[str, Any]:
        tables: dict[Layer, Any] = {}

        def look_up(layer: Layer, y: Any) -> Any:
            eqn = layer.eqns[0]
            if layer.kind != "embedding" or tuple(eqn.params["dimension_numbers"].offset_dims) != (y.ndim - 1,):
                return y
            return jnp.asarray(tables[layer])[rows[lookups.index(eqn)]].reshape(y.shape)

        # Ones make a mask that hides nothing, and zeros an empty cache.
        leaves = [jnp.full(aval.shape, not jnp.issubdtype(aval.dtype, jnp.inexact), aval.dtype) for aval in avals]
        changes = Changes(weights=lambda layer, w: tables.setdefault(layer, w), product=look_up)
        return _observed(model, constants, leaves, changes)[1]

    def run() -> Calibration:
        moments, rng, jitted = _Moments(), np.random.default_rng(0), jax.jit(observe)
        with off_the_npu():
            constants = model.constants_on_device()
            for _ in range(min(math.ceil(_PROBED_TOKENS / max(*counts.values(), 1)), _MOST_PROBES)):
                rows = [rng.integers(eqn.invars[0].aval.shape[0], size=counts[eqn], dtype=np.int32) for eqn in lookups]
                moments.add(jitted(constants, rows))
        return Calibration(features=moments.features())

    with ThreadPoolExecutor(1) as pool:  # the caller may be tracing, which another thread is not
        return pool.submit(run).result()


def progress_bar(progress: bool | None, label: str, unit: str, **options: Any) -> Any:
    """With `progress` None, it shows only on a terminal."""
    return tqdm(desc=label, unit=unit, disable=None if progress is None else not progress, **options)


def calibrate(
    model: Model, samples: Samples, method: str, percentile: float, progress: bool | None, keeps: int
) -> tuple[Calibration, list[Leaves]]:
    """Also returns `keeps` of the samples, spread evenly over them."""
    histograms = {name: Histogram() for name in model.tensors}
    moments = _Moments()
    kept: list[Leaves] = []
    lottery = random.Random(0)
    observe = jax.jit(lambda constants, leaves: _observed(model, constants, leaves, Changes()))
    count = 0
    with off_the_npu(), progress_bar(progress, "Calibrating", "sample", iterable=samples, total=samples.count) as bar:
        constants = model.constants_on_device()
        for count, arguments in enumerate(bar, 1):
            leaves = jax.tree.leaves(arguments)
            tensors, sample_moments = observe(constants, leaves)
            for name, histogram in histograms.items():
                if not histogram.add(tensors[name]):
                    raise ValueError(f"calibration sample {count - 1} gives NaN or inf at {name}")
            moments.add(sample_moments)
            if (place := count - 1 if count <= keeps else lottery.randrange(count)) < keeps:
                kept[place : place + 1] = [[leaf.copy() for leaf in leaves]]
    ranges = {
        name: {bits: histogram.range(method, bits, percentile, model.is_result(name)) for bits in (8, 16)}
        for name, histogram in histograms.items()
    }
    return Calibration(method, count, ranges, moments.features()), kept
