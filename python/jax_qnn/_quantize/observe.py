"""Runs the float function on the samples, and makes a calibration of what its tensors hold."""

import collections
import dataclasses
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jax_qnn._quantize.calibration import RECIPE, Calibration, Range, packed_loadings, short
from jax_qnn._quantize.correlations import Sketch, can_correlate, feature_rows
from jax_qnn._quantize.dataflow import Var, kind
from jax_qnn._quantize.equalize import Channels, Extremes, Gains, Reader, choose_gains, find_channels
from jax_qnn._quantize.exact import MASK, Exact, find_exact, is_fill, is_sinusoid, looks_like_a_mask
from jax_qnn._quantize.flatten import PRODUCTS, is_float
from jax_qnn._quantize.layers import Layer
from jax_qnn._quantize.model import Leaves, Model
from jax_qnn._quantize.ranges import Histogram
from jax_qnn._quantize.rounding import finite_weights
from jax_qnn._quantize.samples import Arguments, Samples, types_of
from jax_qnn._quantize.simulate import Run, Simulator
from jax_qnn._quantize.units import find_groups

MIXED_UNITS = "its channels differ in scale"

_FEWEST_KEPT, _WORK_ON_KEPT = 4, 2e11
_FEWEST_ROWS_TO_EQUALIZE = 256
_EQUALIZED_HEADROOM = 2  # in 16 bits, for the small channels, which had plenty before
_WIDEST_MIX_IN_16_BITS = 1024


class Kept(NamedTuple):
    """A sample to measure errors on."""

    simulator: Simulator
    leaves: Leaves
    results: Leaves


def progress_bar(progress: bool | None, label: str, unit: str, **options: Any) -> Any:
    """With `progress` None, it shows only on a terminal."""
    return tqdm(desc=label, unit=unit, disable=None if progress is None else not progress, **options)


class Moments:
    """Of the features that each layer with weights reads."""

    def __init__(self) -> None:
        self._sums: dict[str, Any] = {}
        self.rows: collections.Counter[str] = collections.Counter()

    def add(self, layer: Layer, x: Any) -> None:
        rows = feature_rows(layer, x)
        sums = np.array([np.ones(len(rows), np.float32) @ rows, np.einsum("ij,ij->j", rows, rows)], np.float64)
        total = self._sums.setdefault(layer.name, np.zeros_like(sums))
        total += sums if total.shape == sums.shape else np.nan  # if not, its weights depend on the sample's shape
        self.rows[layer.name] += len(rows)

    def features(self) -> dict[str, dict[str, list[float]]]:
        averages = {name: sums / self.rows[name] for name, sums in self._sums.items() if np.isfinite(sums).all()}
        return {
            name: {"mean": short(mean), "deviation": short(np.sqrt(np.maximum(square - mean**2, 0)))}
            for name, (mean, square) in averages.items()
        }


class _Watcher:
    """What to record of each variable, for one set of shapes."""

    def __init__(self, model: Model) -> None:
        self.simulator, self.model = Simulator(model), model
        self.tensors = {point.var: name for name, point in model.tensors.items()}
        self.readers: dict[Var, list[Layer]] = collections.defaultdict(list)
        for layer in model.first_with_input_of:
            self.readers[layer.inputs[0]].append(layer)
        self.channels = find_channels(model)
        self.channels_of = {var: channels for channels in self.channels for var in channels.axes}
        self.masks: set[int] = set()
        self.exact = find_exact(model)

    def note_masks(self, leaves: Leaves) -> None:
        floats = (i for i, var in enumerate(self.model.flow.jaxpr.invars) if is_float(var) and i not in self.masks)
        if masks := {i for i in floats if looks_like_a_mask(leaves[i])}:
            self.masks |= masks
            self.exact = find_exact(self.model, self.masks)

    def without_fills(self, tensor: str, x: Any) -> Any:
        return x[~is_fill(x)] if self.exact.points.get(self.model.tensors[tensor].name) == MASK else x

    def near_results(self) -> set[Var]:
        """What the results are made of, back to the last products."""
        flow, found = self.model.flow, set()
        pending = list(flow.results)
        while pending:
            if (var := pending.pop()) not in found:
                found.add(var)
                eqn = flow.maker(var)
                pending += flow.varying(eqn) if eqn and kind(eqn) not in PRODUCTS else []
        return found


class _Observer:
    def __init__(self, method: str, percentile: float) -> None:
        self._method, self._percentile = method, percentile
        self.watchers: dict[Any, _Watcher] = {}
        self._histograms: dict[str, Histogram] = collections.defaultdict(Histogram)
        self._moments = Moments()
        self._sketches: dict[str, Sketch] = collections.defaultdict(Sketch)
        self._extremes: dict[str, Extremes] = {}

    # ---- On every sample

    def _add_extremes(self, name: str, x: Any, axis: int) -> None:
        rows = np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
        low, high = self._extremes.get(name, np.zeros((2, 1), np.float32))
        self._extremes[name] = np.array([np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))], np.float32)

    def add(self, index: int, watcher: _Watcher, run: Run) -> None:
        for var, x in run.seen:
            if (name := watcher.tensors.get(var)) is not None:
                if not self._histograms[name].add(watcher.without_fills(name, x)):
                    raise ValueError(f"calibration sample {index} gives NaN or inf at {name}")
                if var in watcher.channels_of:
                    self._add_extremes(name, x, watcher.channels_of[var].axes[var])
            for layer in watcher.readers.get(var, ()):
                self._moments.add(layer, x)
                if watcher.model.first_with_input_of[layer] is layer and can_correlate(layer):
                    self._sketches[layer.name].add(layer, x)

    # ---- At the end

    def _ranges(self, model: Model, tensor: str, histogram: Histogram) -> dict[int, Range]:
        point = model.tensors[tensor]
        if is_sinusoid(point.layer.flow, point.var):
            return dict.fromkeys((8, 16), (-1.0, 1.0))
        return {
            bits: histogram.range(self._method, bits, self._percentile, model.is_result(tensor)) for bits in (8, 16)
        }

    def plain_calibration(self, count: int) -> Calibration:
        ranges: dict[str, dict[int, Range]] = {}
        exact = Exact({}, {})
        for watcher in self.watchers.values():
            tensors = [name for name in watcher.model.tensors if name in self._histograms and name not in ranges]
            ranges |= {name: self._ranges(watcher.model, name, self._histograms[name]) for name in tensors}
            exact = Exact(exact.layers | watcher.exact.layers, exact.points | watcher.exact.points)
        loadings = ((name, sketch.loadings()) for name, sketch in self._sketches.items())
        return Calibration(
            self._method,
            count,
            ranges,
            self._moments.features(),
            recipe=RECIPE,
            has_blocks=True,
            float_layers=exact.layers,
            float_points=exact.points,
            correlations={name: packed_loadings(each) for name, each in loadings if each is not None},
        )

    def _gains(self, calibration: Calibration, watcher: _Watcher, channels: Channels) -> Any:
        names = [name for var, name in watcher.tensors.items() if var in channels.axes and name in self._extremes]
        extremes = {name: self._extremes[name].clip(*calibration.ranges[name][16]) for name in names}
        readers = []
        for layer in channels.readers:
            features, own = calibration.features_of(layer.name), extremes.get(watcher.model.tensor_of[layer.inputs[0]])
            is_exact = layer.name in calibration.float_layers
            if not features or own is None or is_exact or self._moments.rows[layer.name] < _FEWEST_ROWS_TO_EQUALIZE:
                return None
            readers.append(Reader.of(layer, finite_weights(layer), features, own))
        return choose_gains(channels, readers, list(extremes.values()))

    def find_gains(self, calibration: Calibration) -> dict[str, Gains]:
        """Only for the channels that are alike at all shapes, so that each tensor has one range."""

        def described(watcher: _Watcher, channels: Channels) -> tuple[Any, ...]:
            tensors = sorted(name for var, name in watcher.tensors.items() if var in channels.axes)
            return channels.name, channels.count, *tensors

        first, *others = self.watchers.values()
        elsewhere = [{described(watcher, channels) for channels in watcher.channels} for watcher in others]
        alike = [channels for channels in first.channels if all(described(first, channels) in x for x in elsewhere)]
        found = ((channels.name, self._gains(calibration, first, channels)) for channels in alike)
        return {name: gains for name, gains in found if gains is not None}

    def equalized_ranges(self, gains: dict[str, list[float]], kept: list[tuple[_Watcher, Kept]]) -> dict[str, Any]:
        """The extremes are those of all samples, and the distributions those of the kept ones."""
        histograms: dict[str, Histogram] = collections.defaultdict(Histogram)
        for watcher, sample in kept if gains else []:
            for var, x in watcher.simulator.observe(sample.leaves).seen:
                if (channels := watcher.channels_of.get(var)) and channels.name in gains and var in watcher.tensors:
                    histograms[watcher.tensors[var]].add(x / channels.along(var, np.float32(gains[channels.name])))
        first, ranges = next(iter(self.watchers.values())), {}
        for var, name in first.tensors.items():
            if (channels := first.channels_of.get(var)) and channels.name in gains:
                histograms[name].add(self._extremes[name] / np.float32(gains[channels.name]))
                ranges[name] = self._ranges(first.model, name, histograms[name])
                if self._method == "mse":
                    low, high = ranges[name][16]
                    ranges[name][16] = low * _EQUALIZED_HEADROOM, high * _EQUALIZED_HEADROOM
        return ranges


def _with_mixed_units(calibration: Calibration, kept: list[tuple[_Watcher, Kept]]) -> Calibration:
    """Gives more bits to a result whose channels differ in scale, and to what it is made of."""
    watcher = kept[0][0]
    samples = [sample for other, sample in kept if other is watcher]
    results = zip(watcher.model.flow.jaxpr.outvars, *(sample.results for sample in samples), strict=True)
    if not any(is_float(var) and find_groups(arrays) for var, *arrays in results):
        return calibration
    near, seen = watcher.near_results(), collections.defaultdict(list)
    for sample in samples:
        for var, x in watcher.simulator.observe(sample.leaves).seen:
            if var in near and var in watcher.tensors:
                seen[watcher.tensors[var]].append(x)
    spans = {name: groups[0].peak / groups[-1].peak for name, xs in seen.items() if (groups := find_groups(xs))}
    too_wide = [
        p for p in watcher.model.points if spans.get(watcher.model.tensor_of[p.var], 0) > _WIDEST_MIX_IN_16_BITS
    ]
    points = dict.fromkeys((point.name for point in too_wide), MIXED_UNITS) | calibration.float_points
    return dataclasses.replace(calibration, wide_tensors=dict.fromkeys(spans, MIXED_UNITS), float_points=points)


def calibrate(
    trace: Callable[[Arguments], Model],
    samples: Samples,
    method: str,
    percentile: float,
    progress: bool | None,
    most_kept: int,
) -> tuple[Calibration, list[Kept], list[Model]]:
    """Also returns some of the samples, spread evenly over them, and a model for each shape that they had."""
    observer, lottery = _Observer(method, percentile), random.Random(0)
    kept: list[tuple[_Watcher, Kept]] = []
    count = 0
    with progress_bar(progress, "Calibrating", "sample", iterable=samples, total=samples.count) as bar:
        for count, arguments in enumerate(bar, 1):
            leaves = jax.tree.leaves(arguments)
            if (types := types_of(leaves)) not in observer.watchers:
                observer.watchers[types] = _Watcher(trace(arguments))
            watcher = observer.watchers[types]
            watcher.note_masks(leaves)
            run = watcher.simulator.observe(leaves)
            observer.add(count - 1, watcher, run)
            if count == 1:
                most_kept = min(most_kept, max(int(_WORK_ON_KEPT / watcher.simulator.work), _FEWEST_KEPT))
            if (place := count - 1 if count <= most_kept else lottery.randrange(count)) < most_kept:
                sample = Kept(watcher.simulator, [leaf.copy() for leaf in leaves], run.results)
                kept[place : place + 1] = [(watcher, sample)]
    calibration = _with_mixed_units(observer.plain_calibration(count), kept)
    found = observer.find_gains(calibration)
    gains = {name: short(each.values) for name, each in found.items()}
    benefits = {name: round(each.benefit, 1) for name, each in found.items()}
    ranges = observer.equalized_ranges(gains, kept)
    calibration = dataclasses.replace(calibration, gains=gains, benefits=benefits, equalized_ranges=ranges)
    return calibration, [sample for _, sample in kept], [watcher.model for watcher in observer.watchers.values()]
